//! Builds the prompt that each version of OpenCode takes.

use serde::Serialize;
use serde_json::{Value, json};

use super::server::{CLIENT_NAME, Server};
use super::session::SessionInfo;
use crate::model::Capabilities;
use crate::protocols::agents::Turn;
use crate::protocols::error::ProviderError;
use crate::protocols::http::Method;

#[derive(Serialize)]
struct V1Prompt<'a> {
    #[serde(rename = "messageID")]
    id: &'a str,
    parts: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<Value>,
}

/// The body of a prompt for version 1. `agent` is one of OpenCode's named configurations, such as `build`. The
/// prompt names it, so that the agent that answers is the one that the session's permission rules were made for.
pub fn for_v1(id: &str, agent: Option<&str>, turn: &Turn) -> Value {
    let mut parts = vec![json!({"type": "text", "text": turn.text()})];
    for (mime, data) in turn.embedded_images() {
        parts.push(json!({"type": "file", "mime": mime, "url": format!("data:{mime};base64,{data}")}));
    }
    // A model's name has the form `PROVIDER/MODEL`, where the provider is one of OpenCode's own.
    let model = turn.model().and_then(|name| name.split_once('/'));
    let model = model.map(|(provider, model)| json!({"providerID": provider, "modelID": model}));
    json!(V1Prompt { id, parts, system: turn.request.system.as_deref(), agent, model })
}

/// The body of a prompt for version 2, with the message id `id`.
/// Such a prompt cannot carry a model or a system prompt, so this
/// first sets those on the session.
pub async fn for_v2(
    id: &str,
    server: &Server,
    session: &SessionInfo,
    turn: &Turn<'_>,
) -> Result<Value, ProviderError> {
    if let Some((provider, model)) = turn.model().and_then(|name| name.split_once('/'))
        && session.model.as_ref().is_none_or(|current| current.provider != provider || current.id != model)
    {
        let body = json!({"model": {"providerID": provider, "id": model}});
        server.post(&["session", &session.id, "model"], body).await?;
    }
    let takes_system_prompt = store_system_prompt(server, session, turn.request.system.as_deref()).await?;
    // What an agent accepts by default, except for whether it takes a system prompt apart from the message.
    let capabilities = Capabilities { takes_system_prompt, ..Capabilities::AGENT };
    // The text of the user message. It includes the system prompt if the session could not store that.
    let text = turn.request.last_text(&capabilities, turn.session().as_ref());

    let mut files = Vec::new();
    for (mime, data) in turn.embedded_images() {
        files.push(json!({"uri": format!("data:{mime};base64,{data}")}));
    }
    // Without `queue`, a prompt to a busy session would join its current run, and the two answers would mix.
    Ok(
        json!({"id": id, "text": text, "files": files, "delivery": "queue", "metadata": {"client": CLIENT_NAME}}),
    )
}

/// Stores `system` among the session's instructions, or removes the earlier one. Returns whether it is stored.
async fn store_system_prompt(
    server: &Server,
    session: &SessionInfo,
    system: Option<&str>,
) -> Result<bool, ProviderError> {
    // The route of greenroom's own entry. `CLIENT_NAME` is the name with which greenroom marks what it has sent.
    let entry = ["experimental", "session", &session.id, "instructions", "entries", CLIENT_NAME];
    if let Some(system) = system {
        match server.send(Method::PUT, &entry, &[], Some(json!({"value": system}))).await {
            Ok(_) => return Ok(true),
            // The server lacks this route (404), or the entry is too large (413). The system prompt then goes
            // with the user message.
            Err(error) if matches!(error.status, Some(404 | 413)) => {}
            Err(error) => return Err(error),
        }
    }
    server.delete(&entry).await?;
    Ok(false)
}
