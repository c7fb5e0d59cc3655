//! The simulated agent as a server of OpenCode 1.
//!
//! This file uses OpenCode's terms. A *request* that a step makes is a card: a *permission* (an approval) or a
//! question. A *delta* is a piece of streamed text. A session's *rules* say which permissions OpenCode asks for.
//!
//! An [`AgentAction`] is one thing that a run does. The agent has one tool, named [`TOOL`], and one [`QUESTION`],
//! whose suggested replies are [`COLOURS`]. A [`Step`] is a shell command, or that question if it has no `command`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::{self, Data, Json, Path, ServiceConfig};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::broadcast;

use super::agent::{Agent, AgentAction, COLOURS, End, QUESTION, Step, TOOL, new_id};
use super::streams::sse;
use crate::model::Channel;

/// An event stream that has been silent for this long gets a heartbeat event.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A subscriber that falls this many events behind is cut off.
const MAX_BACKLOG: usize = 1 << 15;

/// The state that is particular to OpenCode: its one event stream, and its sessions' permission rules.
pub struct ServerState {
    /// Every session's events, for every subscriber.
    events: broadcast::Sender<Value>,
    /// By session. The rules are kept and reported, but only the prompt's words decide which approvals the
    /// simulator asks for.
    rules: Mutex<HashMap<String, Vec<Value>>>,
}

impl Default for ServerState {
    fn default() -> Self {
        Self { events: broadcast::Sender::new(MAX_BACKLOG), rules: Mutex::default() }
    }
}

/// The properties of an event: the session's id, and the fields of `rest`.
#[derive(Serialize)]
struct Properties<'a> {
    #[serde(rename = "sessionID")]
    session: &'a str,
    #[serde(flatten)]
    rest: Value,
}

impl ServerState {
    fn send(&self, session: &str, event_type: &str, rest: Value) {
        // There may be no subscriber.
        let _ = self.events.send(json!({"type": event_type, "properties": Properties { session, rest }}));
    }
}

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/global/health", web::get().to(async || Json(json!({"healthy": true}))))
        .route("/config/providers", web::get().to(list_providers))
        .route("/event", web::get().to(events))
        .route("/agent", web::get().to(list_agents))
        // The list of MCP (Model Context Protocol) tool servers, which is empty.
        .route("/mcp", web::get().to(async || Json(json!({}))))
        .route("/session", web::post().to(create_session))
        .route("/session/status", web::get().to(list_busy_sessions))
        .route("/session/{id}", web::get().to(get_session))
        .route("/session/{id}", web::patch().to(update_session))
        .route("/session/{id}", web::delete().to(delete_session))
        .route("/session/{id}/message", web::get().to(async || Json(json!([]))))
        .route("/session/{id}/prompt_async", web::post().to(prompt))
        .route("/session/{id}/abort", web::post().to(abort))
        .route("/{kind:permission|question}", web::get().to(list_requests))
        .route("/{kind:permission|question}/{id}/{verb:reply|reject}", web::post().to(settle_request));
}

async fn events(server: Data<ServerState>) -> HttpResponse {
    let later = stream::unfold(server.events.subscribe(), async |mut receiver| {
        let event = match tokio::time::timeout(HEARTBEAT, receiver.recv()).await {
            Ok(received) => received.ok()?,
            Err(_) => json!({"type": "server.heartbeat"}),
        };
        Some((event, receiver))
    });
    sse(stream::iter([json!({"type": "server.connected", "properties": {}})]).chain(later))
}

#[derive(Deserialize)]
struct Prompt {
    #[serde(rename = "messageID")]
    id: Option<String>,
    parts: Vec<PromptPart>,
}

#[derive(Deserialize)]
struct PromptPart {
    /// Empty for a file.
    #[serde(default)]
    text: String,
}

async fn prompt(
    agent: Data<Agent>,
    server: Data<ServerState>,
    session: Path<String>,
    Json(prompt): Json<Prompt>,
) -> HttpResponse {
    if !agent.knows(&session) {
        return not_found();
    }
    server.send(&session, "message.updated", json!({"info": {"id": prompt.id, "role": "user"}}));
    let text = prompt.parts.first().map_or("", |part| &part.text);
    let mut actions = Arc::clone(&agent).run(&session, text);
    let mut answer =
        Answer { server, session: session.into_inner(), message: new_id("msg"), open_part: None };
    answer.send(
        "message.updated",
        json!({"info": {"id": answer.message, "role": "assistant", "parentID": prompt.id}}),
    );
    tokio::spawn(async move {
        while let Some(action) = actions.recv().await {
            answer.report(action);
        }
    });
    HttpResponse::NoContent().finish()
}

/// Reports a run as the events of one assistant message.
struct Answer {
    server: Data<ServerState>,
    session: String,
    /// The id of the message.
    message: String,
    /// The part that deltas go to.
    open_part: Option<TextPart>,
}

struct TextPart {
    id: String,
    channel: Channel,
}

/// A part of a message: its ids, and the fields of `content`.
#[derive(Serialize)]
struct Part<'a> {
    id: &'a str,
    #[serde(rename = "messageID")]
    message: &'a str,
    #[serde(flatten)]
    content: Value,
}

impl Answer {
    fn report(&mut self, action: AgentAction) {
        match action {
            AgentAction::Token(channel, text) => self.send_text(channel, &text),
            AgentAction::ToolStarted(step) => {
                self.send_tool(&step, json!({"status": "running", "input": {"command": step.command}}));
            }
            AgentAction::ToolEnded(step, succeeded) => {
                let input = json!({"command": step.command});
                let output = step.output(succeeded);
                // As in OpenCode, a command that ran is "completed" whatever its exit code.
                let state = if succeeded || step.exit_code != 0 {
                    json!({"status": "completed", "input": input, "output": output, "metadata": {"exit": step.exit_code}})
                } else {
                    json!({"status": "error", "input": input, "error": output})
                };
                self.send_tool(&step, state);
            }
            AgentAction::Approval(step) | AgentAction::Question(step) => {
                self.send(&format!("{}.asked", request_kind(&step)), request(&step));
            }
            AgentAction::Ended(end) => self.send_end(end),
        }
    }

    fn send(&self, event_type: &str, properties: Value) {
        self.server.send(&self.session, event_type, properties);
    }

    fn send_part(&self, id: &str, content: Value) {
        self.send("message.part.updated", json!({"part": Part { id, message: &self.message, content }}));
    }

    /// Sends a delta, after starting a new part if the open one is of another channel.
    fn send_text(&mut self, channel: Channel, text: &str) {
        let part = match self.open_part.take() {
            Some(part) if part.channel == channel => part,
            _ => {
                let id = new_id("prt");
                let part_type = if channel == Channel::Text { "text" } else { "reasoning" };
                self.send_part(&id, json!({"type": part_type, "text": ""}));
                TextPart { id, channel }
            }
        };
        let delta = json!({"messageID": self.message, "partID": part.id, "field": "text", "delta": text});
        self.send("message.part.delta", delta);
        self.open_part = Some(part);
    }

    fn send_tool(&self, step: &Step, state: Value) {
        self.send_part(&step.id, json!({"type": "tool", "tool": TOOL, "callID": step.id, "state": state}));
    }

    fn send_end(&self, end: End) {
        match end {
            End::Done { usage, cut_short, .. } => {
                let tokens = json!({"input": usage.input_tokens, "output": usage.output_tokens});
                // `cut_short` means that the answer reached the model's output limit.
                let reason = if cut_short { "length" } else { "stop" };
                self.send_part(
                    &new_id("prt"),
                    json!({"type": "step-finish", "reason": reason, "tokens": tokens}),
                );
            }
            End::Failed(message) => self.send_error("APIError", &message),
            // `Cut` simulates a run that broke off.
            End::Cut => self.send_error("UnknownError", "The model's stream broke"),
            End::Cancelled => self.send_error("MessageAbortedError", "Aborted"),
        }
        self.send("session.idle", json!({}));
    }

    fn send_error(&self, name: &str, message: &str) {
        self.send("session.error", json!({"error": {"name": name, "data": {"message": message}}}));
    }
}

/// The word for a waiting step's request in OpenCode's routes and events.
fn request_kind(step: &Step) -> &'static str {
    if step.command.is_some() { "permission" } else { "question" }
}

/// The request that a waiting step makes.
fn request(step: &Step) -> Value {
    if let Some(command) = &step.command {
        return json!({
            "id": step.id,
            "sessionID": step.session,
            "permission": "bash",
            "patterns": [command],
            "metadata": {"command": command},
        });
    }
    let options = COLOURS.map(|label| json!({"label": label}));
    let question = json!({"question": QUESTION, "header": "Colour", "options": options});
    json!({"id": step.id, "sessionID": step.session, "questions": [question]})
}

async fn list_requests(agent: Data<Agent>, kind: Path<String>) -> Json<Vec<Value>> {
    Json(agent.waiting().iter().filter(|step| request_kind(step) == *kind).map(request).collect())
}

/// The path of a reply to a request. `kind` is `permission` or `question`, and `verb` is `reply` or `reject`.
#[derive(Deserialize)]
struct SettlePath {
    kind: String,
    id: String,
    verb: String,
}

/// The body of a reply to either kind of request.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SettleBody {
    /// For a permission: `once`, `always` or `reject`.
    reply: String,
    /// For questions: the chosen labels for each.
    answers: Vec<Vec<String>>,
}

async fn settle_request(
    agent: Data<Agent>,
    server: Data<ServerState>,
    path: Path<SettlePath>,
    body: Option<Json<SettleBody>>,
) -> HttpResponse {
    let body = body.map(Json::into_inner).unwrap_or_default();
    let is_rejected = path.verb == "reject" || body.reply == "reject";
    let first_label = body.answers.into_iter().flatten().next().unwrap_or_default();
    // For a permission the label is empty, and any `Some` allows the command.
    let reply = if is_rejected { None } else { Some(first_label) };
    let Some(step) = agent.reply(&path.id, reply) else { return not_found() };
    server.send(&step.session, &format!("{}.replied", path.kind), json!({"requestID": path.id}));
    HttpResponse::Ok().json(true)
}

async fn abort(agent: Data<Agent>, session: Path<String>) -> Json<bool> {
    Json(agent.stop(&session))
}

async fn list_busy_sessions(agent: Data<Agent>) -> Json<Value> {
    Json(agent.busy_sessions().into_iter().map(|id| (id, json!({"type": "busy"}))).collect())
}

async fn list_providers() -> Json<Value> {
    Json(json!({"providers": [{"id": "sim", "models": {"sim": {}}}]}))
}

async fn list_agents() -> Json<Value> {
    let rules = [json!({"permission": "*", "pattern": "*", "action": "allow"})];
    // `build` is OpenCode's default agent. `primary` marks one that a person talks to, unlike a subagent.
    Json(json!([{"name": "build", "mode": "primary", "permission": rules}]))
}

/// The body that creates or changes a session.
#[derive(Deserialize)]
struct SessionFields {
    title: Option<String>,
    /// Rules to append to the session's.
    #[serde(default)]
    permission: Vec<Value>,
}

async fn create_session(
    agent: Data<Agent>,
    server: Data<ServerState>,
    Json(fields): Json<SessionFields>,
) -> HttpResponse {
    let id = agent.create(new_id("ses"));
    server.rules.lock().insert(id.clone(), fields.permission);
    get_session(server, id.into()).await
}

async fn get_session(server: Data<ServerState>, id: Path<String>) -> HttpResponse {
    match server.rules.lock().get(&*id) {
        Some(rules) => HttpResponse::Ok().json(json!({"id": *id, "permission": rules})),
        None => not_found(),
    }
}

async fn update_session(
    agent: Data<Agent>,
    server: Data<ServerState>,
    id: Path<String>,
    Json(fields): Json<SessionFields>,
) -> HttpResponse {
    if let Some(title) = fields.title {
        agent.set_title(&id, &title.into());
    }
    if let Some(rules) = server.rules.lock().get_mut(&*id) {
        rules.extend(fields.permission);
    }
    get_session(server, id).await
}

async fn delete_session(agent: Data<Agent>, server: Data<ServerState>, id: Path<String>) -> Json<bool> {
    server.rules.lock().remove(&*id);
    Json(agent.forget(&id))
}

fn not_found() -> HttpResponse {
    HttpResponse::NotFound().json(json!({"name": "NotFoundError", "data": {"message": "Not found"}}))
}
