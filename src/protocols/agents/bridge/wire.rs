//! The JSON that Agent Bridge sends and takes, in version 1 of its protocol. Fields that decide an approval
//! are strict; the others tolerate nulls and odd types.
//!
//! ACP is the Agent Client Protocol, which some of the agents behind a bridge speak.
//!
//! `lenient` reads a null or a value of the wrong type as the field's default. `readable_items` skips the
//! items of a list that cannot be read. `NonBlank` is a string that must hold more than white space.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::model::{Choice, Usage};
use crate::protocols::agents::decode::{NonBlank, lenient, readable_items};

/// The body of `POST /turns`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartTurn<'a> {
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<&'a Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
}

/// The body of `POST /approvals/ID`.
#[derive(Serialize)]
pub struct Decision {
    pub choice: Choice,
}

/// The body of `POST /threads/ID/title`.
#[derive(Serialize)]
pub struct SetTitle<'a> {
    pub title: &'a str,
}

/// The response of `GET /health`.
#[derive(Default, Deserialize)]
pub struct Health {
    /// The name of the agent behind the bridge.
    #[serde(default, deserialize_with = "lenient")]
    pub agent: String,
}

/// The response of `GET /sessions`.
#[derive(Default, Deserialize)]
pub struct Sessions {
    #[serde(default, deserialize_with = "readable_items")]
    pub sessions: Vec<ListedSession>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedSession {
    pub session_id: String,
    /// Whether a turn is in progress.
    pub busy: bool,
}

/// An event of a turn.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Event {
    Start {
        #[serde(default, deserialize_with = "lenient")]
        session_id: String,
    },
    Delta {
        #[serde(default, deserialize_with = "lenient")]
        text: String,
    },
    Tool(Tool),
    Approval(Approval),
    Usage(TokenCounts),
    Done(Done),
    Aborted,
    Error {
        /// Normally text.
        #[serde(default)]
        message: Value,
    },
    #[serde(other)]
    Other,
}

/// An id that the agent behind the bridge gave to a step or an approval, which may be a string or a number.
#[derive(Deserialize)]
#[serde(untagged, expecting = "an id must be a number, or text that is not blank")]
pub enum Id {
    Text(NonBlank),
    Number(Number),
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

/// A report on a step.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tool {
    #[serde(deserialize_with = "lenient")]
    pub id: Option<Id>,
    #[serde(deserialize_with = "lenient")]
    pub name: String,
    #[serde(deserialize_with = "lenient")]
    pub status: ToolState,
    /// The step's command, or its title.
    #[serde(deserialize_with = "lenient")]
    pub detail: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolState {
    #[default]
    Started,
    Completed,
    Failed,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub request_id: Id,
    #[serde(default, deserialize_with = "lenient")]
    pub tool: String,
    /// The command, which is empty if the agent names none. Only an approval with `options` may lack the
    /// field, since ACP agents rarely give the bridge a command.
    pub command: Option<String>,
    /// The folder in which the command would run.
    pub cwd: Option<String>,
    /// The options of an ACP agent, onto which the bridge maps a decision.
    pub options: Option<Vec<ApprovalOption>>,
}

#[derive(Deserialize)]
pub struct ApprovalOption {
    /// `allow_once`, `allow_always`, `reject_once` or `reject_always`.
    #[serde(default, deserialize_with = "lenient")]
    pub kind: String,
}

/// The event that ends a successful turn.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Done {
    /// The whole answer, with its reasoning inline.
    #[serde(deserialize_with = "lenient")]
    pub full: String,
    #[serde(deserialize_with = "lenient")]
    pub usage: TokenCounts,
    /// `length` if the answer reached the model's output limit.
    #[serde(deserialize_with = "lenient")]
    pub finish_reason: String,
    /// The stop reason of an ACP agent.
    #[serde(deserialize_with = "lenient")]
    pub stop_reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenCounts {
    #[serde(deserialize_with = "lenient")]
    prompt_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    completion_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    cached_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    prompt_tokens_details: PromptTokenDetails,
}

#[derive(Default, Deserialize)]
struct PromptTokenDetails {
    cached_tokens: Option<u64>,
}

impl From<TokenCounts> for Usage {
    fn from(counts: TokenCounts) -> Self {
        Self {
            input_tokens: counts.prompt_tokens,
            output_tokens: counts.completion_tokens,
            cached_tokens: counts.cached_tokens.or(counts.prompt_tokens_details.cached_tokens),
            ..Self::default()
        }
    }
}
