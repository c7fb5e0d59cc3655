//! The simulated agent behind Agent Bridge, whose protocol carries no questions and no tool output.
//!
//! Agent Bridge is an HTTP server in front of a command-line agent. Its routes also call a session a *thread*. A
//! *delta* is a piece of streamed text.
//!
//! An [`AgentAction`] is one thing that a run does. A [`Step`] is a call of the agent's only tool, named [`TOOL`], or
//! a question.

use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::{self, Data, Json, Path, ServiceConfig};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::agent::{Agent, AgentAction, End, Step, TOOL, new_id};
use super::streams::{actions, sse};
use crate::model::Channel;
use crate::protocols::json::text;
use crate::sim::reply;

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/sessions", web::get().to(sessions))
        .route("/turns", web::post().to(turn))
        .route("/approvals/{id}", web::post().to(approval))
        .route("/threads/{session}/title", web::post().to(title));
}

/// The connection that carries one turn. Closing it early interrupts the turn.
struct Connection {
    agent: Arc<Agent>,
    session: String,
    /// Whether a `<thinking>` block is open.
    thinking: bool,
    /// Whether the run has reported its end.
    ended: bool,
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.ended {
            self.agent.stop(&self.session);
        }
    }
}

impl Connection {
    /// The events that report `action`.
    fn events(&mut self, action: AgentAction) -> Vec<Value> {
        self.ended = matches!(action, AgentAction::Ended(_));
        let event = match action {
            AgentAction::Token(channel, text) => return self.token_events(channel, &text),
            AgentAction::ToolStarted(step) => tool_event(&step, "started"),
            AgentAction::ToolEnded(step, succeeded) => {
                tool_event(&step, if succeeded { "completed" } else { "failed" })
            }
            AgentAction::Approval(step) => {
                json!({"type": "approval", "requestId": step.id, "tool": "command", "command": step.command})
            }
            AgentAction::Question(step) => {
                // The protocol cannot ask the question, so decline it.
                self.agent.reply(&step.id, None);
                return Vec::new();
            }
            AgentAction::Ended(End::Done { text, usage, cut_short }) => {
                let usage =
                    json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens});
                // `cut_short` means that the answer reached the model's output limit.
                let finish_reason = if cut_short { "length" } else { "" };
                json!({"type": "done", "full": text, "usage": usage, "finishReason": finish_reason})
            }
            AgentAction::Ended(End::Failed(message)) => json!({"type": "error", "message": message}),
            AgentAction::Ended(End::Cancelled) => json!({"type": "aborted"}),
            // A broken connection is simulated by ending the stream with no final event.
            AgentAction::Ended(End::Cut) => return Vec::new(),
        };
        vec![event]
    }

    /// The bridge sends reasoning as ordinary deltas, between two deltas that mark its start and end.
    fn token_events(&mut self, channel: Channel, text: &str) -> Vec<Value> {
        let delta = |text: &str| json!({"type": "delta", "text": text});
        let thinking = channel == Channel::Reasoning;
        if thinking == self.thinking {
            return vec![delta(text)];
        }
        self.thinking = thinking;
        let marker = if thinking { "<thinking>\n" } else { "\n</thinking>\n" };
        vec![delta(marker), delta(text)]
    }
}

fn tool_event(step: &Step, status: &str) -> Value {
    json!({"type": "tool", "id": step.id, "name": TOOL, "status": status, "detail": step.command})
}

async fn turn(agent: Data<Agent>, Json(body): Json<Value>) -> HttpResponse {
    let error = |message| sse(stream::iter([json!({"type": "error", "message": message})]));
    let session = match body["sessionId"].as_str() {
        None => agent.create(new_id("thread")),
        Some(id) if !agent.knows(id) => return error("unknown session"),
        Some(id) if agent.busy_sessions().iter().any(|busy| busy == id) => {
            return error("a turn is already in flight");
        }
        Some(id) => id.to_owned(),
    };
    let agent = agent.into_inner();
    let start = json!({"type": "start", "sessionId": session, "turnId": ""});
    let actions = actions(agent.run(&session, text(&body["text"])));
    let mut connection = Connection { agent, session, thinking: false, ended: false };
    let events = actions.flat_map(move |action| stream::iter(connection.events(action)));
    sse(stream::iter([start]).chain(events))
}

async fn sessions(agent: Data<Agent>) -> Json<Value> {
    let busy: Vec<_> =
        agent.busy_sessions().iter().map(|id| json!({"sessionId": id, "busy": true})).collect();
    Json(json!({"ok": true, "sessions": busy}))
}

async fn approval(agent: Data<Agent>, id: Path<String>, Json(body): Json<Value>) -> HttpResponse {
    // `Agent::reply` takes `Some`, with any text, to allow a command, and `None` to deny it.
    let allowed = (body["choice"] != "deny").then(String::new);
    match agent.reply(&id, allowed) {
        Some(_) => reply(200, json!({"ok": true})),
        None => reply(409, json!({"ok": false, "error": "not pending"})),
    }
}

async fn title(agent: Data<Agent>, session: Path<String>, Json(body): Json<Value>) -> HttpResponse {
    if agent.set_title(&session, &body["title"]) {
        reply(200, json!({"ok": true}))
    } else {
        reply(502, json!({"ok": false, "error": "unknown thread"}))
    }
}
