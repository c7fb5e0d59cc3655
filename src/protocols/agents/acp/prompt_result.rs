//! The response to `session/prompt`, which ends a turn: why it ended, and what it used.

use agent_client_protocol_schema::v1::StopReason;
use serde::Deserialize;

use crate::model::{Stop, Usage};
use crate::protocols::agents::AttemptError;
use crate::protocols::agents::decode::lenient;
use crate::protocols::error::ProviderError;

/// The result of `session/prompt`.
///
/// `PromptResponse` in ACP's own crate rejects a stop reason that it does not know, which would fail a
/// finished turn. It also drops all of the usage if one count is missing.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PromptResult {
    #[serde(deserialize_with = "lenient")]
    stop_reason: Option<StopReason>,
    #[serde(deserialize_with = "lenient")]
    usage: TokenCounts,
    #[serde(rename = "_meta", deserialize_with = "lenient")]
    gemini: GeminiMeta,
}

/// The turn's usage. In ACP `input_tokens` leaves out the cached tokens, whereas [`Usage`] includes them.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenCounts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cached_read_tokens: Option<u64>,
    cached_write_tokens: Option<u64>,
}

/// Gemini reports its counts only in `_meta.quota.token_count`.
#[derive(Default, Deserialize)]
struct GeminiMeta {
    quota: GeminiQuota,
}

#[derive(Default, Deserialize)]
struct GeminiQuota {
    token_count: GeminiCounts,
}

#[derive(Default, Deserialize)]
struct GeminiCounts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl PromptResult {
    pub fn usage(&self) -> Usage {
        let gemini = &self.gemini.quota.token_count;
        // The input is the sum of the counts that were reported, or Gemini's count if none was.
        let inputs = [self.usage.input_tokens, self.usage.cached_read_tokens, self.usage.cached_write_tokens];
        Usage {
            input_tokens: inputs.into_iter().flatten().reduce(u64::saturating_add).or(gemini.input_tokens),
            output_tokens: self.usage.output_tokens.or(gemini.output_tokens),
            cached_tokens: self.usage.cached_read_tokens,
            ..Usage::default()
        }
    }

    /// How the turn ended. An unknown reason counts as a normal end.
    pub fn stop(&self) -> Result<Stop, AttemptError> {
        match self.stop_reason {
            Some(StopReason::Cancelled) => Ok(Stop::Aborted),
            // `Length` means that the model reached its limit on output.
            Some(StopReason::MaxTokens) => Ok(Stop::Length),
            // The agent has reached its limit on requests to its model. `Length` would have greenroom ask for the
            // rest, which would get round that limit, so this is reported like a full context window.
            Some(StopReason::MaxTurnRequests) => Ok(Stop::Window),
            // A refusal by the model is reported like a stop by a content filter. `Reported` means that the
            // agent has ended the turn itself, and need not be stopped.
            Some(StopReason::Refusal) => Err(AttemptError::Reported(ProviderError::filtered())),
            _ => Ok(Stop::Done),
        }
    }
}

/// How a turn ended, given only ACP's `stopReason` as text. It is for other protocols that pass that text on.
pub fn ending(stop_reason: &str) -> Result<Stop, AttemptError> {
    let stop_reason = StopReason::deserialize(serde_json::Value::from(stop_reason)).ok();
    PromptResult { stop_reason, ..PromptResult::default() }.stop()
}
