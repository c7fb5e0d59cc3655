//! The prompts, events and stored messages of OpenCode 1.

use serde::Deserialize;
use serde_json::{Value, json};

use super::events::{Address, Content, Event, Part, RunError, StoredTurn, ToolReport};
use super::requests::{Call, CallId};
use super::server::parse;
use crate::model::{Channel, ToolStatus, TurnErrorKind};
use crate::protocols::agents::Turn;
use crate::protocols::error::ProviderError;
use crate::protocols::json::{items, text};

/// `agent` is named so that the session's rules are certain to be those of the agent that answers.
pub fn prompt(message: &str, agent: Option<&str>, turn: &Turn) -> Value {
    let mut parts = vec![json!({"type": "text", "text": turn.text()})];
    for (mime, data) in turn.embedded_images() {
        parts.push(json!({"type": "file", "mime": mime, "url": format!("data:{mime};base64,{data}")}));
    }
    let mut body = json!({"messageID": message, "parts": parts});
    if let Some(system) = turn.request.system.as_deref() {
        body["system"] = system.into();
    }
    if let Some(agent) = agent {
        body["agent"] = agent.into();
    }
    if let Some((provider, model)) = turn.model().and_then(|model| model.split_once('/')) {
        body["model"] = json!({"providerID": provider, "modelID": model});
    }
    body
}

pub fn address(event: &Value) -> Address<'_> {
    let (kind, about) = (text(&event["type"]), &event["properties"]);
    let session = text(&about["sessionID"]);
    let link = match kind {
        "session.created" => {
            about["info"]["parentID"].as_str().map(|parent| [text(&about["info"]["id"]), parent])
        }
        _ if about["part"]["tool"] == "task" => {
            about["part"]["state"]["metadata"]["sessionId"].as_str().map(|child| [child, session])
        }
        _ => None,
    };
    Address { session, link, is_request: kind.ends_with(".asked") }
}

pub fn decode(event: &Value) -> Result<Vec<Event>, ProviderError> {
    let about = &event["properties"];
    let field = |name: &str| text(&about[name]).to_owned();
    let message = || text(&about["info"]["id"]).to_owned();
    let decoded = match text(&event["type"]) {
        "message.updated" if about["info"]["role"] == "user" => Some(Event::PromptTaken(message())),
        "message.updated" if about["info"]["summary"] == true => Some(Event::Summary(message())),
        "message.part.updated" => part(&about["part"]).map(Event::Part),
        "message.part.delta" => Some(Event::Delta { part: field("partID"), text: field("delta") }),
        "session.status" if about["status"]["type"] == "retry" => {
            Some(Event::Retrying(text(&about["status"]["message"]).to_owned()))
        }
        "permission.asked" | "question.asked" => Some(Event::Asked(parse("request", about.clone())?)),
        "permission.replied" | "question.replied" | "question.rejected" => {
            Some(Event::Settled(field("requestID")))
        }
        "session.error" => Some(Event::Failed(error(&about["error"]))),
        "session.idle" => Some(Event::Idle),
        _ => None,
    };
    Ok(decoded.into_iter().collect())
}

/// The answer to `prompt` among `messages`, which are in the order of their making.
pub fn stored_turn(messages: &[Value], prompt: &str) -> StoredTurn {
    let mut turn = StoredTurn::default();
    for message in messages.iter().filter(|message| message["info"]["parentID"] == prompt) {
        let info = &message["info"];
        turn.parts.extend(stored_parts(message));
        turn.error = info["error"].is_object().then(|| error(&info["error"]));
        turn.has_ended = turn.error.is_some() || !info["time"]["completed"].is_null();
    }
    turn
}

pub fn stored_parts(message: &Value) -> Vec<Part> {
    items(&message["parts"]).iter().filter_map(part).collect()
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
    Tool {
        tool: String,
        #[serde(rename = "callID")]
        call: String,
        state: ToolState,
    },
    StepFinish {
        #[serde(default)]
        tokens: Value,
        #[serde(default)]
        reason: Value,
    },
}

#[derive(Deserialize)]
struct ToolState {
    status: String,
    input: Option<Value>,
}

/// `None` for the kinds of part that are not shown.
fn part(json: &Value) -> Option<Part> {
    let WirePart { id, message, content } = WirePart::deserialize(json).ok()?;
    let content = match content {
        WireContent::Text { text } => Content::Text(Channel::Text, text),
        WireContent::Reasoning { text } => Content::Text(Channel::Reasoning, text),
        WireContent::StepFinish { tokens, reason } => Content::step_end(&tokens, &reason),
        WireContent::Tool { tool, call, state } => {
            let status = match state.status.as_str() {
                "pending" => None,
                "completed" => Some(ToolStatus::Completed),
                "error" => Some(ToolStatus::Failed),
                _ => Some(ToolStatus::Running),
            };
            let arguments = state.input.filter(|_| status.is_some());
            let id = CallId { message: message.clone(), id: call };
            Content::Tool(ToolReport { id, call: Call { tool, arguments }, status })
        }
    };
    Some(Part { message, id, content })
}

fn error(error: &Value) -> RunError {
    let name = text(&error["name"]);
    let kind = match name {
        "MessageAbortedError" => return RunError::Aborted,
        "MessageOutputLengthError" => return RunError::TooLong,
        "ProviderAuthError" => Some(TurnErrorKind::Auth),
        "ContextOverflowError" => Some(TurnErrorKind::ContextOverflow),
        "ContentFilterError" => Some(TurnErrorKind::ContentFilter),
        _ => None,
    };
    let status = u16::deserialize(&error["data"]["statusCode"]).ok();
    RunError::reported(error["data"]["message"].as_str().unwrap_or(name), status, kind)
}
