//! What happens in an OpenCode session, in one vocabulary for both versions.

use serde::Deserialize;
use serde_json::{Value, json};

use super::requests::{Call, CallId, Request};
use crate::model::{Channel, ToolStatus, TurnErrorKind, Usage};
use crate::protocols::error::ProviderError;

pub enum Event {
    /// The session has taken up the prompt with this id.
    PromptTaken(String),
    /// The message with this id sums up the history, and is no part of the answer.
    Summary(String),
    /// A part as it stands now.
    Part(Part),
    Delta {
        part: String,
        text: String,
    },
    Retrying(String),
    Asked(Request),
    /// The request with this id was answered or dropped, perhaps by another client.
    Settled(String),
    /// The run will not end well. Version 1 says so before it is idle.
    Failed(RunError),
    Idle,
}

pub struct Part {
    pub message: String,
    pub id: String,
    pub content: Content,
}

pub enum Content {
    Text(Channel, String),
    Tool(ToolReport),
    /// The end of one call of the model.
    StepEnd {
        usage: Usage,
        cut_short: bool,
    },
}

pub struct ToolReport {
    pub id: CallId,
    /// What is not reported this time is empty.
    pub call: Call,
    /// `None` while the model is still writing the call.
    pub status: Option<ToolStatus>,
}

pub enum RunError {
    Aborted,
    TooLong,
    Other(ProviderError),
}

impl RunError {
    /// `kind` is set where OpenCode's name for the error says more than its text.
    pub fn reported(message: &str, status: Option<u16>, kind: Option<TurnErrorKind>) -> Self {
        // The rest of a message may be a stack trace.
        let first_line = message.lines().next().unwrap_or_default();
        let fault = ProviderError::of_agent(&json!({"message": first_line, "code": status}));
        Self::Other(ProviderError { kind: kind.unwrap_or(fault.kind), ..fault })
    }
}

/// A turn as the server has stored it.
#[derive(Default)]
pub struct StoredTurn {
    pub parts: Vec<Part>,
    pub error: Option<RunError>,
    pub has_ended: bool,
}

/// Where an event belongs.
pub struct Address<'a> {
    pub session: &'a str,
    /// A subagent's session that the event announces, and then its parent.
    pub link: Option<[&'a str; 2]>,
    pub is_request: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tokens {
    input: Option<u64>,
    output: Option<u64>,
    reasoning: Option<u64>,
    cache: CachedTokens,
}

#[derive(Default, Deserialize)]
struct CachedTokens {
    read: Option<u64>,
    write: Option<u64>,
}

impl Content {
    /// OpenCode counts cached tokens apart from the input, and reasoning apart from the output.
    pub fn step_end(tokens: &Value, reason: &Value) -> Self {
        let tokens = Tokens::deserialize(tokens).unwrap_or_default();
        let sum = |counts: &[Option<u64>]| counts.iter().flatten().copied().reduce(u64::saturating_add);
        let usage = Usage {
            input_tokens: sum(&[tokens.input, tokens.cache.read, tokens.cache.write]),
            output_tokens: sum(&[tokens.output, tokens.reasoning]),
            cached_tokens: tokens.cache.read,
            ..Usage::default()
        };
        Self::StepEnd { usage, cut_short: reason == "length" }
    }
}
