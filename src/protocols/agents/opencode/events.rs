//! What happens in an OpenCode session, in one vocabulary for both of its major versions.
//!
//! A *request* is OpenCode's word for an approval or a form that it waits on. greenroom shows it as a card.
//! A *subagent* is a helper that the agent starts, and that works in a session of its own.
//! A *message* and a *part* here are OpenCode's own, and not greenroom's.

use serde::Deserialize;
use serde_json::json;

use super::calls::ToolReport;
use super::requests::{CardRequestKind, Request};
use crate::model::{Channel, TurnErrorKind, Usage};
use crate::protocols::agents::decode::lenient;
use crate::protocols::error::ProviderError;

/// An event of one session. A **run** is OpenCode's work on a prompt, until the session is idle again.
pub enum Event {
    /// The session has started on the prompt with this message id.
    PromptTaken(String),
    /// The message with this id sums up the history, and is no part of the answer.
    Summary(String),
    /// The whole of a part, as it stands now.
    Part(Part),
    /// More text for the part with this id.
    Delta { part: String, text: String },
    /// OpenCode will call its model again, for this reason.
    Retrying(String),
    /// The session waits for an approval or a reply to a form.
    Asked(Request),
    /// The request with this id was settled or dropped, perhaps by another client.
    Settled(String),
    /// The run has failed or was aborted. `Idle` still follows.
    Failed(RunError),
    /// The run has ended.
    Idle,
}

/// A piece of one of the session's messages.
pub struct Part {
    /// The id of the message.
    pub message: String,
    pub id: String,
    pub content: Content,
}

/// What a [`Part`] holds.
pub enum Content {
    /// Text or reasoning, as the channel says.
    Text(Channel, String),
    /// An image, as a `data:` URL.
    Image(String),
    Tool(ToolReport),
    /// The end of one request to the model. OpenCode calls that a step.
    ModelCallEnd {
        usage: Usage,
        hit_length_limit: bool,
    },
}

/// Why a run ended without a complete answer.
pub enum RunError {
    Aborted,
    /// The model reached its limit on output.
    TooLong,
    Other(ProviderError),
}

impl RunError {
    /// An error that OpenCode reported. `kind`, if given, comes from OpenCode's name for the error, and
    /// overrides the kind that is inferred from `message` and `status`.
    pub fn reported(message: &str, status: Option<u16>, kind: Option<TurnErrorKind>) -> Self {
        // The rest of a message may be a stack trace.
        let first_line = message.lines().next().unwrap_or_default();
        let error = ProviderError::from_agent(&json!({"message": first_line, "code": status}));
        Self::Other(ProviderError { kind: kind.unwrap_or(error.kind), ..error })
    }
}

/// A turn as the server has stored it.
#[derive(Default)]
pub struct StoredTurn {
    pub parts: Vec<Part>,
    pub error: Option<RunError>,
    /// Whether the stored messages show that the run came to an end, with or without an error.
    pub has_ended: bool,
}

/// What is needed to pass an event to the turn that it belongs to.
#[derive(Default)]
pub struct Routing<'a> {
    /// `None` for an event of the server itself, such as a heartbeat.
    pub session: Option<&'a str>,
    /// Set if the event reveals a subagent's session.
    pub subagent: Option<SubagentLink<'a>>,
    /// Set if the event is a request, which holds up its run until it is settled.
    pub request: Option<CardRequestKind>,
}

/// The session of a subagent, and the session that started it.
pub struct SubagentLink<'a> {
    pub child: &'a str,
    pub parent: &'a str,
}

/// How one request to the model ended. Version 1 has `reason`, and version 2 `finish`.
#[derive(Deserialize)]
pub struct ModelCallEnd {
    #[serde(default, deserialize_with = "lenient")]
    pub tokens: Option<Tokens>,
    #[serde(default, alias = "finish", deserialize_with = "lenient")]
    reason: String,
}

/// The usage of one request to the model. `input` leaves out the cached tokens, and `output` the reasoning.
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

impl From<ModelCallEnd> for Content {
    fn from(end: ModelCallEnd) -> Self {
        let tokens = end.tokens.unwrap_or_default();
        let usage = Usage {
            input_tokens: sum(&[tokens.input, tokens.cache.read, tokens.cache.write]),
            output_tokens: sum(&[tokens.output, tokens.reasoning]),
            cached_tokens: tokens.cache.read,
            ..Usage::default()
        };
        Self::ModelCallEnd { usage, hit_length_limit: end.reason == "length" }
    }
}

/// The sum of the counts that were reported, or `None` if none was.
fn sum(counts: &[Option<u64>]) -> Option<u64> {
    counts.iter().flatten().copied().reduce(u64::saturating_add)
}
