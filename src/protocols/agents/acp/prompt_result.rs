//! The response to `session/prompt`, which ends a turn: why it ended, and what it used.

use agent_client_protocol_schema::v1::StopReason;
use serde::Deserialize;

use crate::model::{Stop, Usage};
use crate::protocols::agents::AttemptError;
use crate::protocols::agents::decode::lenient;
use crate::protocols::error::ProviderError;

/// The official `PromptResponse` rejects a stop reason that it does not know, which would fail a finished
/// turn. It also drops all of the usage if one count is missing.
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

/// ACP counts cached tokens apart from the input.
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
            Some(StopReason::MaxTokens) => Ok(Stop::Length),
            // Not `Length`: asking for the rest would get round a limit that the agent was given.
            Some(StopReason::MaxTurnRequests) => Ok(Stop::Window),
            Some(StopReason::Refusal) => Err(AttemptError::Reported(ProviderError::filtered())),
            _ => Ok(Stop::Done),
        }
    }
}

/// As [`PromptResult::stop`], for a `stopReason` that another protocol has passed on.
pub fn ending(stop_reason: &str) -> Result<Stop, AttemptError> {
    let stop_reason = StopReason::deserialize(serde_json::Value::from(stop_reason)).ok();
    PromptResult { stop_reason, ..PromptResult::default() }.stop()
}
