//! The simulated agent as an OpenSquilla gateway, in protocol 4. It replays nothing after a drop.

use std::sync::Arc;

use actix_web::web::{self, Data, Json, Payload, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use actix_ws::{Message, Session};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{Act, Agent, COLOURS, End, QUESTION, Step, TOOL, acts, new_id};
use crate::model::Channel;
use crate::protocols::json::text;

pub fn routes(config: &mut ServiceConfig) {
    config.route("/ws", web::get().to(connect)).route("/api/approvals", web::get().to(approvals));
    config.route("/api/v1/files/upload", web::post().to(upload));
}

/// The simulator reads no attachment.
async fn upload(file: Payload) -> Json<Value> {
    file.count().await;
    Json(json!({"file_uuid": new_id("file")}))
}

async fn approvals(agent: Data<Agent>) -> Json<Value> {
    let listed = |step: Step| {
        Some(json!({"id": step.id, "sessionKey": step.session, "toolName": TOOL, "command": step.command?}))
    };
    Json(json!({"pending": agent.waiting().into_iter().filter_map(listed).collect::<Vec<_>>()}))
}

async fn connect(
    agent: Data<Agent>,
    request: HttpRequest,
    payload: Payload,
) -> actix_web::Result<HttpResponse> {
    let (response, mut socket, incoming) = actix_ws::handle(&request, payload)?;
    let mut incoming = incoming.max_frame_size(crate::sim::REQUEST_LIMIT);
    actix::spawn(async move {
        send(&mut socket, json!({"type": "event", "event": "connect.challenge", "payload": {}})).await;
        while let Some(Ok(Message::Text(frame))) = incoming.next().await {
            let frame: Value = serde_json::from_str(&frame).unwrap_or_default();
            let response = match (text(&frame["type"]), text(&frame["method"])) {
                ("ping", _) => json!({"type": "pong"}),
                (_, "connect") => {
                    json!({"type": "hello-ok", "protocol": 4, "features": {"methods": ["sessions.rename"]}})
                }
                (_, method) => match call(&agent, method, &frame["params"], &socket) {
                    Ok(payload) => json!({"type": "res", "id": frame["id"], "ok": true, "payload": payload}),
                    Err(code) => {
                        json!({"type": "res", "id": frame["id"], "ok": false, "error": {"code": code, "message": code}})
                    }
                },
            };
            send(&mut socket, response).await;
        }
        let _ = socket.close(None).await;
    });
    Ok(response)
}

async fn send(socket: &mut Session, frame: Value) {
    // A run goes on after its client has left.
    let _ = socket.text(frame.to_string()).await;
}

fn call(agent: &Arc<Agent>, method: &str, params: &Value, socket: &Session) -> Result<Value, &'static str> {
    let key = text(&params["key"]);
    let if_found = |found: bool| found.then(|| json!({})).ok_or("NOT_FOUND");
    match method {
        "sessions.create" => Ok(json!({"key": agent.create(new_id("agent:main:webchat:sim"))})),
        "sessions.messages.subscribe" => Ok(json!({"current_stream_seq": 0, "tasks": []})),
        "sessions.abort" => Ok(json!({"aborted": agent.stop(key)})),
        "sessions.delete" => if_found(agent.forget(key)),
        "sessions.rename" => if_found(agent.set_title(key, &params["displayName"])),
        "exec.approval.resolve" => if_found(
            agent.reply(text(&params["id"]), (params["approved"] == true).then(String::new)).is_some(),
        ),
        "sessions.send" => {
            if_found(agent.knows(key))?;
            let task = Task { id: new_id("task"), key: key.to_owned(), socket: socket.clone() };
            let accepted = json!({"status": "accepted", "task_id": task.id});
            actix::spawn(task.report(agent.clone(), text(&params["message"]).to_owned()));
            Ok(accepted)
        }
        _ => Err("METHOD_NOT_FOUND"),
    }
}

struct Task {
    id: String,
    key: String,
    socket: Session,
}

impl Task {
    async fn event(&mut self, event: &str, mut payload: Value) {
        (payload["task_id"], payload["session_key"]) = (self.id.clone().into(), self.key.clone().into());
        send(&mut self.socket, json!({"type": "event", "event": event, "payload": payload})).await;
    }

    async fn report(mut self, agent: Arc<Agent>, prompt: String) {
        let mut acts = acts(agent.run(&self.key, &prompt));
        self.event("task.running", json!({})).await;
        let tool = |step: &Step, failed: bool| json!({"tool_use_id": step.id, "tool_name": TOOL, "arguments": {"command": step.command}, "is_error": failed});
        while let Some(act) = acts.next().await {
            let (event, payload) = match act {
                Act::Token(Channel::Text, text) => ("session.event.text_delta", json!({"text": text})),
                Act::Token(Channel::Reasoning, text) => ("session.event.thinking", json!({"text": text})),
                Act::ToolStarted(step) => ("session.event.tool_use_end", tool(&step, false)),
                Act::ToolEnded(step, ok) => ("session.event.tool_result", tool(&step, !ok)),
                Act::Approval(step) => (
                    "exec.approval.requested",
                    json!({"approval_id": step.id, "tool_name": TOOL, "command": step.command}),
                ),
                // The turn does not wait: the answer is the next message.
                Act::Question(step) => {
                    agent.reply(&step.id, None);
                    let fields =
                        json!([{"name": "colour", "prompt": QUESTION, "required": true, "choices": COLOURS}]);
                    let input =
                        json!({"kind": "user_input", "paused": true, "clarify_schema": {"fields": fields}});
                    (
                        "session.event.tool_result",
                        json!({"tool_use_id": step.id, "tool_name": "ask", "arguments": input}),
                    )
                }
                Act::Ended(End::Done { text, usage, .. }) => {
                    let done = json!({"text": text, "input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens});
                    self.event("session.event.done", done).await;
                    ("task.succeeded", json!({}))
                }
                Act::Ended(End::Failed(message)) => {
                    self.event("session.event.error", json!({"error_message": message})).await;
                    ("task.failed", json!({}))
                }
                Act::Ended(End::Cut) => ("task.abandoned", json!({})),
                Act::Ended(End::Cancelled) => ("task.cancelled", json!({})),
            };
            self.event(event, payload).await;
        }
    }
}
