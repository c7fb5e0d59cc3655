//! The events and stored messages of OpenCode 1.
//!
//! This module translates them into the types of `events`, which both major versions share. A type whose name
//! begins with `Wire` has the shape of OpenCode's JSON.
//! A *request* is OpenCode's word for an approval or a form that it waits on. greenroom shows it as a card.
//! A *subagent* is a helper that the agent starts, and that works in a session of its own.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::calls::{Call, CallState, ToolCallId, ToolMetadata, ToolReport};
use super::events::{Content, Event, ModelCallEnd, Part, Routing, RunError, StoredTurn, SubagentLink};
use super::requests::{CardRequestKind, Request};
use crate::model::{Channel, TurnErrorKind};
use crate::protocols::agents::decode::{decode, lenient, readable_items};
use crate::protocols::error::ProviderError;

/// Any event, with its properties read as `P`.
#[derive(Deserialize)]
struct Envelope<P> {
    properties: P,
}

#[derive(Deserialize)]
struct EventType<'a> {
    #[serde(rename = "type")]
    name: &'a str,
}

/// The property that every event of a session has.
#[derive(Deserialize)]
struct InSession<'a> {
    #[serde(rename = "sessionID")]
    session: &'a str,
}

/// The properties of `session.created` for a subagent's session.
#[derive(Deserialize)]
struct ChildCreated<'a> {
    #[serde(borrow)]
    info: ChildInfo<'a>,
}

#[derive(Deserialize)]
struct ChildInfo<'a> {
    id: &'a str,
    #[serde(rename = "parentID")]
    parent: &'a str,
}

/// The properties of `message.part.updated` for the tool `task`, which starts a subagent. The types below
/// lead to the id of that subagent's session.
#[derive(Deserialize)]
struct TaskUpdated<'a> {
    #[serde(borrow)]
    part: TaskPart<'a>,
}

#[derive(Deserialize)]
struct TaskPart<'a> {
    tool: &'a str,
    state: TaskState<'a>,
}

#[derive(Deserialize)]
struct TaskState<'a> {
    #[serde(borrow)]
    metadata: TaskMetadata<'a>,
}

#[derive(Deserialize)]
struct TaskMetadata<'a> {
    #[serde(rename = "sessionId")]
    session: &'a str,
}

fn event_type(event: &Value) -> Option<&str> {
    EventType::deserialize(event).ok().map(|event_type| event_type.name)
}

/// The properties of `event`, if they have the shape `P`.
fn properties<'a, P: Deserialize<'a>>(event: &'a Value) -> Option<P> {
    Envelope::deserialize(event).ok().map(|envelope| envelope.properties)
}

/// The kind of request that an event of this type carries, if it carries one.
fn request_kind(event_type: &str) -> Option<CardRequestKind> {
    match event_type {
        "permission.asked" => Some(CardRequestKind::Approval),
        "question.asked" => Some(CardRequestKind::Form),
        _ => None,
    }
}

/// Reads just enough of `event` to find the turn that it belongs to.
pub fn routing(event: &Value) -> Routing<'_> {
    let Some(event_type) = event_type(event) else { return Routing::default() };
    let session = properties(event).map(|InSession { session }| session);
    let subagent = match (event_type, session) {
        ("session.created", _) => properties(event)
            .map(|ChildCreated { info }| SubagentLink { child: info.id, parent: info.parent }),
        ("message.part.updated", Some(parent)) => match properties(event) {
            Some(TaskUpdated { part: TaskPart { tool: "task", state } }) => {
                Some(SubagentLink { child: state.metadata.session, parent })
            }
            _ => None,
        },
        _ => None,
    };
    Routing { session, subagent, request: request_kind(event_type) }
}

/// The events that matter to a turn, other than requests.
#[derive(Deserialize)]
#[serde(tag = "type", content = "properties")]
enum WireEvent {
    #[serde(rename = "message.updated")]
    MessageUpdated { info: MessageInfo },
    #[serde(rename = "message.part.updated")]
    PartUpdated { part: WirePart },
    #[serde(rename = "message.part.delta")]
    Delta {
        #[serde(rename = "partID")]
        part: String,
        delta: String,
    },
    #[serde(rename = "session.status")]
    Status { status: SessionStatus },
    #[serde(rename = "permission.replied", alias = "question.replied", alias = "question.rejected")]
    Settled {
        #[serde(rename = "requestID")]
        request: String,
    },
    #[serde(rename = "session.error")]
    Error {
        #[serde(default, deserialize_with = "lenient")]
        error: WireError,
    },
    #[serde(rename = "session.idle")]
    Idle {},
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum SessionStatus {
    Retry {
        #[serde(default)]
        message: String,
    },
    #[serde(other)]
    Other,
}

/// A message without its parts.
#[derive(Deserialize)]
struct MessageInfo {
    id: String,
    #[serde(default)]
    role: String,
    /// The prompt that an assistant's message answers.
    #[serde(rename = "parentID")]
    prompt: Option<String>,
    /// Whether the message sums up the history. On a user's message, `summary` is an unrelated object, which
    /// is read as `false`.
    #[serde(default, rename = "summary", deserialize_with = "lenient")]
    is_summary: bool,
    #[serde(default, deserialize_with = "lenient")]
    error: Option<WireError>,
    #[serde(default, deserialize_with = "lenient")]
    time: MessageTimes,
}

#[derive(Default, Deserialize)]
struct MessageTimes {
    /// Present once the message is finished. The time itself is not needed.
    completed: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct WireError {
    #[serde(default, deserialize_with = "lenient")]
    name: String,
    #[serde(default, deserialize_with = "lenient")]
    data: ErrorDetails,
}

#[derive(Default, Deserialize)]
struct ErrorDetails {
    message: Option<String>,
    #[serde(default, rename = "statusCode", deserialize_with = "lenient")]
    status: Option<u16>,
}

/// Translates an event, and skips any that is unknown. A request that cannot be read is an error.
pub fn translate(event: &Value) -> Result<Vec<Event>, ProviderError> {
    if let Some(kind) = event_type(event).and_then(request_kind) {
        let envelope: Envelope<Value> = decode("a request", event)?;
        return Ok(vec![Event::Asked(Request::parse(kind, &envelope.properties)?)]);
    }
    let Ok(known) = WireEvent::deserialize(event) else { return Ok(Vec::new()) };
    let decoded = match known {
        // A user's message appears when the session starts on that prompt.
        WireEvent::MessageUpdated { info } if info.role == "user" => Some(Event::PromptTaken(info.id)),
        WireEvent::MessageUpdated { info } if info.is_summary => Some(Event::Summary(info.id)),
        WireEvent::MessageUpdated { .. } | WireEvent::Status { status: SessionStatus::Other } => None,
        WireEvent::PartUpdated { part } => part.into_part().map(Event::Part),
        WireEvent::Delta { part, delta } => Some(Event::Delta { part, text: delta }),
        WireEvent::Status { status: SessionStatus::Retry { message } } => Some(Event::Retrying(message)),
        WireEvent::Settled { request } => Some(Event::Settled(request)),
        WireEvent::Error { error } => Some(Event::Failed(error.into())),
        WireEvent::Idle {} => Some(Event::Idle),
    };
    Ok(Vec::from_iter(decoded))
}

#[derive(Deserialize)]
struct StoredMessage {
    info: MessageInfo,
    #[serde(default, deserialize_with = "readable_items")]
    parts: Vec<WirePart>,
}

/// Finds the answer to the user message whose id is `prompt`, among `messages`, of which the oldest is first.
pub fn stored_turn(messages: &[Value], prompt: &str) -> StoredTurn {
    let mut turn = StoredTurn::default();
    for message in messages {
        let Ok(StoredMessage { info, parts }) = StoredMessage::deserialize(message) else { continue };
        if info.prompt.as_deref() != Some(prompt) {
            continue;
        }
        turn.parts.extend(parts.into_iter().filter_map(WirePart::into_part));
        turn.error = info.error.map(RunError::from);
        turn.has_ended = turn.error.is_some() || info.time.completed.is_some();
    }
    turn
}

/// The parts of one stored message. Empty if it cannot be read.
pub fn stored_parts(message: &Value) -> Vec<Part> {
    let Ok(message) = StoredMessage::deserialize(message) else { return Vec::new() };
    message.parts.into_iter().filter_map(WirePart::into_part).collect()
}

#[derive(Deserialize)]
struct WirePart {
    id: String,
    #[serde(rename = "messageID")]
    message: String,
    #[serde(flatten)]
    content: WireContent,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum WireContent {
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    File {
        url: String,
    },
    Tool {
        tool: String,
        #[serde(rename = "callID")]
        call: String,
        state: ToolState,
    },
    /// The end of one request to the model, which OpenCode calls a step.
    StepFinish(ModelCallEnd),
}

#[derive(Deserialize)]
struct ToolState {
    status: String,
    input: Option<Value>,
    #[serde(default, deserialize_with = "lenient")]
    output: String,
    #[serde(default, deserialize_with = "lenient")]
    error: String,
    #[serde(default, deserialize_with = "lenient")]
    metadata: ToolMetadata,
}

impl WirePart {
    /// `None` for a file that is not an embedded image.
    fn into_part(self) -> Option<Part> {
        let content = match self.content {
            WireContent::Text { text } => Content::Text(Channel::Text, text),
            WireContent::Reasoning { text } => Content::Text(Channel::Reasoning, text),
            WireContent::File { url } if url.starts_with("data:image/") => Content::Image(url),
            WireContent::File { .. } => return None,
            WireContent::StepFinish(end) => end.into(),
            WireContent::Tool { tool, call, state } => {
                let id = ToolCallId { message: self.message.clone(), id: call };
                Content::Tool(state.into_report(id, tool))
            }
        };
        Some(Part { message: self.message, id: self.id, content })
    }
}

impl ToolState {
    fn into_report(self, id: ToolCallId, tool: String) -> ToolReport {
        let state = match self.status.as_str() {
            "pending" => CallState::Pending,
            "completed" => CallState::Completed { output: self.output, metadata: self.metadata },
            "error" => CallState::Error { message: self.error },
            _ => CallState::Running { output: self.metadata.output },
        };
        // The input of a pending call is an empty placeholder.
        let arguments = if matches!(state, CallState::Pending) { None } else { self.input };
        ToolReport { id, call: Call { tool, arguments }, state }
    }
}

impl From<WireError> for RunError {
    fn from(error: WireError) -> Self {
        let kind = match error.name.as_str() {
            "MessageAbortedError" => return Self::Aborted,
            // The model reached its limit on output.
            "MessageOutputLengthError" => return Self::TooLong,
            "ProviderAuthError" => Some(TurnErrorKind::Auth),
            "ContextOverflowError" => Some(TurnErrorKind::ContextOverflow),
            "ContentFilterError" => Some(TurnErrorKind::ContentFilter),
            _ => None,
        };
        Self::reported(error.data.message.as_deref().unwrap_or(&error.name), error.data.status, kind)
    }
}
