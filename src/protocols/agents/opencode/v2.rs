//! The events and stored messages of OpenCode 2.
//!
//! This module translates them into the types of `events`, which both major versions share. A type whose name
//! begins with `Wire` has the shape of OpenCode's JSON.
//! A *request* is OpenCode's word for an approval or a form that it waits on. greenroom shows it as a card.
//! A *subagent* is a helper that the agent starts, and that works in a session of its own.

use serde::Deserialize;
use serde_json::Value;

use super::calls::{Call, CallState, ToolCallId, ToolMetadata, ToolReport};
use super::events::{Content, Event, ModelCallEnd, Part, Routing, RunError, StoredTurn, SubagentLink};
use super::requests::{CardRequestKind, Request};
use crate::model::{Channel, TurnErrorKind};
use crate::protocols::agents::decode::{decode, lenient, readable_items};
use crate::protocols::error::ProviderError;

/// Any event, with its data read as `D`.
#[derive(Deserialize)]
struct Envelope<D> {
    data: D,
}

#[derive(Deserialize)]
struct EventType<'a> {
    #[serde(rename = "type")]
    name: &'a str,
}

/// The field that every event of a session has.
#[derive(Deserialize)]
struct InSession<'a> {
    #[serde(rename = "sessionID")]
    session: &'a str,
}

/// The data of `form.created`, with the form read as `F`.
#[derive(Deserialize)]
struct FormCreated<F> {
    form: F,
}

/// The data of `session.created` for a subagent's session.
#[derive(Deserialize)]
struct ChildCreated<'a> {
    #[serde(rename = "parentID")]
    parent: &'a str,
}

/// The data of `session.tool.progress` for the tool that starts a subagent. It names that subagent's session.
#[derive(Deserialize)]
struct SubagentProgress<'a> {
    #[serde(borrow)]
    metadata: InSession<'a>,
}

fn event_type(event: &Value) -> Option<&str> {
    EventType::deserialize(event).ok().map(|event_type| event_type.name)
}

/// The data of `event`, if it has the shape `D`.
fn data<'a, D: Deserialize<'a>>(event: &'a Value) -> Option<D> {
    Envelope::deserialize(event).ok().map(|envelope| envelope.data)
}

/// The kind of request that an event of this type carries, if it carries one.
fn request_kind(event_type: &str) -> Option<CardRequestKind> {
    match event_type {
        "permission.asked" => Some(CardRequestKind::Approval),
        "form.created" => Some(CardRequestKind::Form),
        _ => None,
    }
}

/// Reads just enough of `event` to find the turn that it belongs to.
pub fn routing(event: &Value) -> Routing<'_> {
    let Some(event_type) = event_type(event) else { return Routing::default() };
    let request = request_kind(event_type);
    let session = if request == Some(CardRequestKind::Form) {
        data(event).map(|FormCreated { form: InSession { session } }| session)
    } else {
        data(event).map(|InSession { session }| session)
    };
    let subagent = match (event_type, session) {
        ("session.created", Some(child)) => {
            data(event).map(|ChildCreated { parent }| SubagentLink { child, parent })
        }
        ("session.tool.progress", Some(parent)) => {
            data(event).map(|SubagentProgress { metadata }| SubagentLink { child: metadata.session, parent })
        }
        _ => None,
    };
    Routing { session, subagent, request }
}

/// The events that matter to a turn, other than requests.
#[derive(Deserialize)]
#[serde(tag = "type", content = "data")]
enum WireEvent {
    /// A prompt has left the session's queue (its inbox), and the run on it has started.
    #[serde(rename = "session.inbox.delivered")]
    Delivered {
        #[serde(rename = "inboxID")]
        prompt: String,
    },
    #[serde(rename = "session.text.started", alias = "session.text.ended")]
    Text(TextEvent),
    #[serde(rename = "session.text.delta")]
    TextDelta(TextEvent),
    #[serde(rename = "session.reasoning.started", alias = "session.reasoning.ended")]
    Reasoning(TextEvent),
    #[serde(rename = "session.reasoning.delta")]
    ReasoningDelta(TextEvent),
    #[serde(rename = "session.tool.input.started")]
    ToolNamed(ToolEvent),
    #[serde(rename = "session.tool.called")]
    ToolCalled(ToolEvent),
    #[serde(rename = "session.tool.success")]
    ToolSucceeded(ToolEvent),
    #[serde(rename = "session.tool.failed")]
    ToolFailed(ToolEvent),
    /// One request to the model has ended. OpenCode calls that a step.
    #[serde(rename = "session.step.ended", alias = "session.step.failed")]
    ModelCallEnded {
        #[serde(rename = "assistantMessageID")]
        message: String,
        #[serde(flatten)]
        end: ModelCallEnd,
    },
    #[serde(rename = "session.retry.scheduled")]
    Retrying { error: WireError },
    #[serde(rename = "permission.replied", alias = "form.replied", alias = "form.cancelled")]
    Settled {
        #[serde(alias = "requestID")]
        id: String,
    },
    #[serde(rename = "session.execution.succeeded")]
    Succeeded {},
    #[serde(rename = "session.execution.interrupted")]
    Interrupted {},
    #[serde(rename = "session.execution.failed")]
    Failed {
        #[serde(default, deserialize_with = "lenient")]
        error: WireError,
    },
}

#[derive(Deserialize)]
struct TextEvent {
    #[serde(rename = "assistantMessageID")]
    message: String,
    /// The part's number among the message's parts of the same kind.
    ordinal: usize,
    #[serde(default, alias = "delta")]
    text: String,
}

#[derive(Deserialize)]
struct ToolEvent {
    #[serde(rename = "assistantMessageID")]
    message: String,
    id: String,
    /// Only a call's first event has the tool's name.
    #[serde(default)]
    name: String,
    #[serde(flatten)]
    details: ToolDetails,
}

/// A tool call's arguments and outcome. Each event has only those that are new.
#[derive(Deserialize)]
struct ToolDetails {
    input: Option<Value>,
    #[serde(default, deserialize_with = "readable_items")]
    content: Vec<ToolContent>,
    #[serde(default, deserialize_with = "lenient")]
    metadata: ToolMetadata,
    #[serde(default, deserialize_with = "lenient")]
    error: WireError,
}

/// A piece of a tool's output.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ToolContent {
    Text { text: String },
    File { mime: String },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WireStatus {
    Running,
    Completed,
    Error,
    /// The model is still writing the call.
    #[serde(other)]
    Pending,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireError {
    #[serde(rename = "type")]
    kind: String,
    message: String,
    status: Option<u16>,
}

/// Translates an event, and skips any that is unknown. A request that cannot be read is an error.
pub fn translate(event: &Value) -> Result<Vec<Event>, ProviderError> {
    if let Some(kind) = event_type(event).and_then(request_kind) {
        let request = match kind {
            CardRequestKind::Approval => decode::<Envelope<Value>>("a request", event)?.data,
            CardRequestKind::Form => decode::<Envelope<FormCreated<Value>>>("a request", event)?.data.form,
        };
        return Ok(vec![Event::Asked(Request::parse(kind, &request)?)]);
    }
    let Ok(known) = WireEvent::deserialize(event) else { return Ok(Vec::new()) };
    let decoded = match known {
        WireEvent::Delivered { prompt } => Event::PromptTaken(prompt),
        WireEvent::Text(text) => Event::Part(text.into_part(Channel::Text)),
        WireEvent::TextDelta(text) => text.into_delta(Channel::Text),
        WireEvent::Reasoning(text) => Event::Part(text.into_part(Channel::Reasoning)),
        WireEvent::ReasoningDelta(text) => text.into_delta(Channel::Reasoning),
        WireEvent::ToolNamed(tool) => Event::Part(tool.into_part(WireStatus::Pending)),
        WireEvent::ToolCalled(tool) => Event::Part(tool.into_part(WireStatus::Running)),
        WireEvent::ToolSucceeded(tool) => Event::Part(tool.into_part(WireStatus::Completed)),
        WireEvent::ToolFailed(tool) => Event::Part(tool.into_part(WireStatus::Error)),
        // With no token counts, there is no usage to report.
        WireEvent::ModelCallEnded { end, .. } if end.tokens.is_none() => return Ok(Vec::new()),
        WireEvent::ModelCallEnded { message, end } => Event::Part(model_call_end(message, end)),
        WireEvent::Retrying { error } => Event::Retrying(error.message),
        WireEvent::Settled { id } => Event::Settled(id),
        // `Idle` says that the run has ended, so it also follows each failure below.
        WireEvent::Succeeded {} => Event::Idle,
        WireEvent::Interrupted {} => return Ok(vec![Event::Failed(RunError::Aborted), Event::Idle]),
        WireEvent::Failed { error } => return Ok(vec![Event::Failed(error.into()), Event::Idle]),
    };
    Ok(vec![decoded])
}

#[derive(Deserialize)]
struct StoredMessage {
    id: String,
    #[serde(flatten)]
    body: StoredBody,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StoredBody {
    Assistant {
        #[serde(default, deserialize_with = "readable_items")]
        content: Vec<StoredContent>,
        #[serde(flatten)]
        end: ModelCallEnd,
    },
    /// Marks the end of a run.
    Idle {
        #[serde(default)]
        outcome: String,
        #[serde(default, deserialize_with = "lenient")]
        error: WireError,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StoredContent {
    Text { text: String },
    Reasoning { text: String },
    Tool { id: String, name: String, state: Box<StoredToolState> },
}

#[derive(Deserialize)]
struct StoredToolState {
    status: WireStatus,
    #[serde(flatten)]
    details: ToolDetails,
}

/// Finds the answer to the user message whose id is `prompt`, among `messages`, of which the newest is first.
pub fn stored_turn(messages: &[Value], prompt: &str) -> StoredTurn {
    let mut turn = StoredTurn::default();
    let oldest_first = messages.iter().rev().filter_map(|message| StoredMessage::deserialize(message).ok());
    for message in oldest_first.skip_while(|message| message.id != prompt) {
        if let StoredBody::Idle { outcome, error } = message.body {
            turn.has_ended = true;
            turn.error = match outcome.as_str() {
                "succeeded" => None,
                "interrupted" => Some(RunError::Aborted),
                _ => Some(error.into()),
            };
            break;
        }
        turn.parts.extend(message.into_parts());
    }
    turn
}

/// The parts of one stored message. Empty if it cannot be read.
pub fn stored_parts(message: &Value) -> Vec<Part> {
    StoredMessage::deserialize(message).map(StoredMessage::into_parts).unwrap_or_default()
}

impl StoredMessage {
    /// The message's parts, with the ids that they had as events.
    fn into_parts(self) -> Vec<Part> {
        let StoredBody::Assistant { content, end } = self.body else { return Vec::new() };
        let mut parts = Vec::new();
        let mut text_count = 0;
        let mut reasoning_count = 0;
        for item in content {
            let message = self.id.clone();
            match item {
                StoredContent::Text { text } => {
                    parts.push(TextEvent { message, ordinal: text_count, text }.into_part(Channel::Text));
                    text_count += 1;
                }
                StoredContent::Reasoning { text } => {
                    parts.push(
                        TextEvent { message, ordinal: reasoning_count, text }.into_part(Channel::Reasoning),
                    );
                    reasoning_count += 1;
                }
                StoredContent::Tool { id, name, state } => {
                    parts.push(
                        ToolEvent { message, id, name, details: state.details }.into_part(state.status),
                    );
                }
            }
        }
        if end.tokens.is_some() {
            parts.push(model_call_end(self.id, end));
        }
        parts
    }
}

/// The part that marks the end of a request to the model. Each message comes from just one such request, so
/// the message's id serves as the part's id too.
fn model_call_end(message: String, end: ModelCallEnd) -> Part {
    Part { id: message.clone(), message, content: end.into() }
}

impl TextEvent {
    /// Version 2 gives its text parts no ids, so one is made up.
    fn part_id(&self, channel: Channel) -> String {
        format!("{}/{channel:?}/{}", self.message, self.ordinal)
    }

    fn into_part(self, channel: Channel) -> Part {
        Part { id: self.part_id(channel), message: self.message, content: Content::Text(channel, self.text) }
    }

    fn into_delta(self, channel: Channel) -> Event {
        Event::Delta { part: self.part_id(channel), text: self.text }
    }
}

impl ToolEvent {
    fn into_part(self, status: WireStatus) -> Part {
        let ToolDetails { input, content, metadata, error } = self.details;
        let state = match status {
            WireStatus::Pending => CallState::Pending,
            WireStatus::Running => CallState::Running { output: String::new() },
            WireStatus::Completed => CallState::Completed { output: output_text(content), metadata },
            WireStatus::Error => CallState::Error { message: error.message },
        };
        // The input of a pending call is unfinished.
        let arguments = if matches!(state, CallState::Pending) { None } else { input };
        let id = ToolCallId { message: self.message.clone(), id: self.id.clone() };
        let report = ToolReport { id, call: Call { tool: self.name, arguments }, state };
        Part { message: self.message, id: self.id, content: Content::Tool(report) }
    }
}

/// A tool's output as text. A file appears as its media type.
fn output_text(content: Vec<ToolContent>) -> String {
    let pieces = content.into_iter().map(|piece| match piece {
        ToolContent::Text { text } => text,
        ToolContent::File { mime } => format!("[{mime}]"),
    });
    pieces.collect::<Vec<_>>().join("\n")
}

impl From<WireError> for RunError {
    fn from(error: WireError) -> Self {
        let kind = match error.kind.as_str() {
            "aborted" => return Self::Aborted,
            "provider.auth" => Some(TurnErrorKind::Auth),
            "provider.content-filter" => Some(TurnErrorKind::ContentFilter),
            _ => None,
        };
        Self::reported(&error.message, error.status, kind)
    }
}
