//! Token counts as chat completions reports them. Both the chat decoder and the passthrough read these.
//!
//! `Count` and `Object` are lenient field types: each reads a JSON value of the wrong type as if the field
//! were missing.

use serde::Deserialize;
use serde_json::Value;

use crate::model::Usage;
use crate::protocols::lenient::{Count, Object};

/// The `usage` object of a chat completion.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ChatUsage {
    prompt_tokens: Count,
    completion_tokens: Count,
    prompt_tokens_details: Object<TokenDetails>,
    completion_tokens_details: Object<TokenDetails>,
    /// DeepSeek's name for the cached tokens.
    prompt_cache_hit_tokens: Count,
}

/// The breakdown of an input or output count, in both of OpenAI's protocols.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenDetails {
    pub cached_tokens: Count,
    pub reasoning_tokens: Count,
}

impl ChatUsage {
    pub fn to_usage(&self) -> Usage {
        Usage {
            input_tokens: self.prompt_tokens.0,
            output_tokens: self.completion_tokens.0,
            cached_tokens: self.prompt_tokens_details.cached_tokens.0.or(self.prompt_cache_hit_tokens.0),
            reasoning_tokens: self.completion_tokens_details.reasoning_tokens.0,
        }
    }
}

/// Reads a chat completion's `usage` object. Any count that it lacks is unknown.
pub fn read_usage(usage: &Value) -> Usage {
    Object::<ChatUsage>::deserialize(usage).unwrap_or_default().to_usage()
}
