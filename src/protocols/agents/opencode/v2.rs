//! The prompts, events and stored messages of OpenCode 2.

use serde::Deserialize;
use serde_json::{Value, json};

use super::events::{Address, Content, Event, Part, RunError, StoredTurn, ToolReport};
use super::requests::{Call, CallId};
use super::server::{CLIENT_NAME, Server, SessionInfo, parse};
use crate::model::{Capabilities, Channel, ToolStatus, TurnErrorKind};
use crate::protocols::agents::Turn;
use crate::protocols::error::ProviderError;
use crate::protocols::http::Method;
use crate::protocols::json::{items, text};

/// Sets the session's model and system prompt, which a prompt cannot carry, and returns the prompt.
pub async fn prepare_prompt(
    server: &Server,
    session: &SessionInfo,
    message: &str,
    turn: &Turn<'_>,
) -> Result<Value, ProviderError> {
    if let Some((provider, model)) = turn.model().and_then(|model| model.split_once('/'))
        && (session.model["providerID"] != provider || session.model["id"] != model)
    {
        let body = json!({"model": {"providerID": provider, "id": model}});
        server.post(&["session", &session.id, "model"], body).await?;
    }

    let entry = ["experimental", "session", &session.id, "instructions", "entries", CLIENT_NAME];
    let is_stored = match turn.request.system.as_deref() {
        None => false,
        Some(system) => match server.send(Method::PUT, &entry, &[], Some(json!({"value": system}))).await {
            // An entry has a size limit. What does not fit goes with the user's words.
            Err(fault) if matches!(fault.status, Some(404 | 413)) => false,
            stored => stored.map(|_| true)?,
        },
    };
    if !is_stored {
        server.delete(&entry).await?;
    }
    let capabilities = Capabilities { takes_system_prompt: is_stored, ..Capabilities::AGENT };
    let words = turn.request.last_text(&capabilities, turn.session().as_ref());

    let images =
        turn.embedded_images().map(|(mime, data)| json!({"uri": format!("data:{mime};base64,{data}")}));
    let files: Vec<_> = images.collect();
    // By default a prompt to a busy session would steer its run, and the two answers could not be told apart.
    Ok(
        json!({"id": message, "text": words, "files": files, "delivery": "queue", "metadata": {"client": CLIENT_NAME}}),
    )
}

pub fn address(event: &Value) -> Address<'_> {
    let (kind, about) = (text(&event["type"]), &event["data"]);
    let session = text(&about.get("form").unwrap_or(about)["sessionID"]);
    let link = match kind {
        "session.created" => about["parentID"].as_str().map(|parent| [session, parent]),
        "session.tool.progress" => about["metadata"]["sessionID"].as_str().map(|child| [child, session]),
        _ => None,
    };
    Address { session, link, is_request: matches!(kind, "permission.asked" | "form.created") }
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "data")]
enum WireEvent {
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
    #[serde(rename = "session.step.ended", alias = "session.step.failed")]
    StepEnded {
        #[serde(rename = "assistantMessageID")]
        message: String,
        tokens: Value,
        #[serde(default)]
        finish: Value,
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
        #[serde(default)]
        error: WireError,
    },
}

#[derive(Deserialize)]
struct TextEvent {
    #[serde(rename = "assistantMessageID")]
    message: String,
    /// Its number among the message's parts of the same kind.
    ordinal: usize,
    #[serde(default, alias = "delta")]
    text: String,
}

#[derive(Deserialize)]
struct ToolEvent {
    #[serde(rename = "assistantMessageID")]
    message: String,
    id: String,
    #[serde(default)]
    name: String,
    input: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireError {
    #[serde(rename = "type")]
    kind: String,
    message: String,
    status: Option<u16>,
}

pub fn decode(event: &Value) -> Result<Vec<Event>, ProviderError> {
    if address(event).is_request {
        let request = event["data"].get("form").unwrap_or(&event["data"]);
        return Ok(vec![Event::Asked(parse("request", request.clone())?)]);
    }
    let Ok(known) = WireEvent::deserialize(event) else { return Ok(Vec::new()) };
    Ok(vec![match known {
        WireEvent::Delivered { prompt } => Event::PromptTaken(prompt),
        WireEvent::Text(text) => Event::Part(text.into_part(Channel::Text)),
        WireEvent::TextDelta(text) => text.into_delta(Channel::Text),
        WireEvent::Reasoning(text) => Event::Part(text.into_part(Channel::Reasoning)),
        WireEvent::ReasoningDelta(text) => text.into_delta(Channel::Reasoning),
        WireEvent::ToolNamed(tool) => Event::Part(tool.into_part(None)),
        WireEvent::ToolCalled(tool) => Event::Part(tool.into_part(Some(ToolStatus::Running))),
        WireEvent::ToolSucceeded(tool) => Event::Part(tool.into_part(Some(ToolStatus::Completed))),
        WireEvent::ToolFailed(tool) => Event::Part(tool.into_part(Some(ToolStatus::Failed))),
        WireEvent::StepEnded { message, tokens, finish } => Event::Part(step_end(&message, &tokens, &finish)),
        WireEvent::Retrying { error } => Event::Retrying(error.message),
        WireEvent::Settled { id } => Event::Settled(id),
        WireEvent::Succeeded {} => Event::Idle,
        WireEvent::Interrupted {} => return Ok(vec![Event::Failed(RunError::Aborted), Event::Idle]),
        WireEvent::Failed { error } => return Ok(vec![Event::Failed(error.into()), Event::Idle]),
    }])
}

/// The answer to `prompt` among `messages`, of which the newest is first.
pub fn stored_turn(messages: &[Value], prompt: &str) -> StoredTurn {
    let mut turn = StoredTurn::default();
    for message in messages.iter().rev().skip_while(|message| message["id"] != prompt) {
        turn.parts.extend(stored_parts(message));
        if message["type"] == "idle" {
            turn.has_ended = true;
            turn.error = match text(&message["outcome"]) {
                "succeeded" => None,
                "interrupted" => Some(RunError::Aborted),
                _ => Some(WireError::deserialize(&message["error"]).unwrap_or_default().into()),
            };
            break;
        }
    }
    turn
}

pub fn stored_parts(stored: &Value) -> Vec<Part> {
    let message = text(&stored["id"]);
    let content = items(&stored["content"]);
    let mut parts = Vec::new();
    for (index, item) in content.iter().enumerate() {
        let words = || {
            let ordinal = content[..index].iter().filter(|earlier| earlier["type"] == item["type"]).count();
            TextEvent { message: message.into(), ordinal, text: text(&item["text"]).into() }
        };
        match text(&item["type"]) {
            "text" => parts.push(words().into_part(Channel::Text)),
            "reasoning" => parts.push(words().into_part(Channel::Reasoning)),
            "tool" => {
                let status = match text(&item["state"]["status"]) {
                    "running" => Some(ToolStatus::Running),
                    "completed" => Some(ToolStatus::Completed),
                    "error" => Some(ToolStatus::Failed),
                    _ => None,
                };
                let tool = ToolEvent {
                    message: message.into(),
                    id: text(&item["id"]).into(),
                    name: text(&item["name"]).into(),
                    input: status.and(item["state"].get("input").cloned()),
                };
                parts.push(tool.into_part(status));
            }
            _ => {}
        }
    }
    if stored["type"] == "assistant" && stored["tokens"].is_object() {
        parts.push(step_end(message, &stored["tokens"], &stored["finish"]));
    }
    parts
}

fn step_end(message: &str, tokens: &Value, finish: &Value) -> Part {
    Part { message: message.into(), id: message.into(), content: Content::step_end(tokens, finish) }
}

impl TextEvent {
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
    fn into_part(self, status: Option<ToolStatus>) -> Part {
        let id = CallId { message: self.message.clone(), id: self.id.clone() };
        let report = ToolReport { id, call: Call { tool: self.name, arguments: self.input }, status };
        Part { message: self.message, id: self.id, content: Content::Tool(report) }
    }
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
