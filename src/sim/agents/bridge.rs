//! The simulated agent behind Agent Bridge, which has no questions.

use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::{self, Data, Json, Path, ServiceConfig};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Act, Agent, End, TOOL, acts, new_id, sse};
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

/// Closing the connection interrupts the turn.
struct Connection {
    agent: Arc<Agent>,
    session: String,
    thinking: bool,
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
    fn events(&mut self, act: Act) -> Vec<Value> {
        let delta = |text: &str| json!({"type": "delta", "text": text});
        let tool = |id, status, detail| json!({"type": "tool", "id": id, "name": TOOL, "status": status, "detail": detail});
        self.ended = matches!(act, Act::Ended(_));
        vec![match act {
            Act::Token(channel, text) => {
                let thinking = channel == Channel::Reasoning;
                let marker = delta(if thinking { "<thinking>\n" } else { "\n</thinking>\n" });
                let changed = std::mem::replace(&mut self.thinking, thinking) != thinking;
                return changed.then_some(marker).into_iter().chain([delta(&text)]).collect();
            }
            Act::ToolStarted(step) => tool(step.id, "started", step.command),
            Act::ToolEnded(step, ok) => tool(step.id, if ok { "completed" } else { "failed" }, step.command),
            Act::Approval(step) => {
                json!({"type": "approval", "requestId": step.id, "tool": "command", "command": step.command})
            }
            Act::Question(step) => {
                self.agent.reply(&step.id, None);
                return Vec::new();
            }
            Act::Ended(End::Done { text, usage, cut_short }) => {
                let usage =
                    json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens});
                json!({"type": "done", "full": text, "usage": usage, "finishReason": if cut_short { "length" } else { "" }})
            }
            Act::Ended(End::Failed(message)) => json!({"type": "error", "message": message}),
            Act::Ended(End::Cancelled) => json!({"type": "aborted"}),
            Act::Ended(End::Cut) => return Vec::new(),
        }]
    }
}

async fn turn(agent: Data<Agent>, Json(body): Json<Value>) -> HttpResponse {
    let refuse = |message| sse(stream::iter([json!({"type": "error", "message": message})]));
    let session = match body["sessionId"].as_str() {
        None => agent.create(new_id("thread")),
        Some(id) if !agent.knows(id) => return refuse("unknown session"),
        Some(id) if agent.busy_sessions().iter().any(|busy| busy == id) => {
            return refuse("a turn is already in flight");
        }
        Some(id) => id.to_owned(),
    };
    let (agent, start) = (agent.into_inner(), json!({"type": "start", "sessionId": session, "turnId": ""}));
    let acts = acts(agent.run(&session, text(&body["text"])));
    let mut connection = Connection { agent, session, thinking: false, ended: false };
    sse(stream::iter([start]).chain(acts.flat_map(move |act| stream::iter(connection.events(act)))))
}

async fn sessions(agent: Data<Agent>) -> Json<Value> {
    let busy: Vec<_> =
        agent.busy_sessions().iter().map(|id| json!({"sessionId": id, "busy": true})).collect();
    Json(json!({"ok": true, "sessions": busy}))
}

async fn approval(agent: Data<Agent>, id: Path<String>, Json(body): Json<Value>) -> HttpResponse {
    outcome(agent.reply(&id, (body["choice"] != "deny").then(String::new)).is_some(), 409, "not pending")
}

async fn title(agent: Data<Agent>, session: Path<String>, Json(body): Json<Value>) -> HttpResponse {
    outcome(agent.set_title(&session, &body["title"]), 502, "unknown thread")
}

fn outcome(ok: bool, status: u16, error: &str) -> HttpResponse {
    if ok { reply(200, json!({"ok": true})) } else { reply(status, json!({"ok": false, "error": error})) }
}
