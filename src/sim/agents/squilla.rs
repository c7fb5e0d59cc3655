//! The simulated agent as an OpenSquilla server, in version 4 of its WebSocket protocol. It replays no events after
//! a connection is lost.
//!
//! OpenSquilla calls a session's id its *key*. `Session` in this file is `actix_ws`'s handle to a WebSocket.
//!
//! An [`AgentAction`] is one thing that a run does. The agent has one tool, named [`TOOL`], and one [`QUESTION`],
//! whose suggested replies are [`COLOURS`]. A [`Step`] is a shell command, or that question if it has no `command`.

use std::sync::Arc;

use actix_web::web::{self, Data, Json, Payload, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use actix_ws::{Message, Session};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::agent::{Agent, AgentAction, COLOURS, End, QUESTION, Step, TOOL, new_id};
use crate::model::Channel;
use crate::protocols::json::text;

pub fn routes(config: &mut ServiceConfig) {
    config.route("/ws", web::get().to(connect)).route("/api/approvals", web::get().to(approvals));
    config.route("/api/v1/files/upload", web::post().to(upload));
}

/// Accepts an upload and discards it, since the simulator reads no attachment.
async fn upload(file: Payload) -> Json<Value> {
    // Counting the chunks reads the body to its end.
    file.count().await;
    Json(json!({"file_uuid": new_id("file")}))
}

async fn approvals(agent: Data<Agent>) -> Json<Value> {
    let mut pending = Vec::new();
    for Step { id, session, command, .. } in agent.waiting() {
        if let Some(command) = command {
            let args = json!({"command": command});
            pending.push(
                json!({"id": id, "sessionKey": session, "toolName": TOOL, "command": command, "args": args}),
            );
        }
    }
    Json(json!({"pending": pending}))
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
                (_, method) => match handle_request(&agent, method, &frame["params"], &socket) {
                    Ok(payload) => json!({"type": "res", "id": frame["id"], "ok": true, "payload": payload}),
                    Err(code) => {
                        let error = json!({"code": code, "message": code});
                        json!({"type": "res", "id": frame["id"], "ok": false, "error": error})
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

/// Serves one request, and returns the response's payload or an error code.
fn handle_request(
    agent: &Arc<Agent>,
    method: &str,
    params: &Value,
    socket: &Session,
) -> Result<Value, &'static str> {
    let key = text(&params["key"]);
    let if_found = |found: bool| if found { Ok(json!({})) } else { Err("NOT_FOUND") };
    match method {
        // The prefix imitates the form of OpenSquilla's own keys.
        "sessions.create" => Ok(json!({"key": agent.create(new_id("agent:main:webchat:sim"))})),
        // The number of the last event so far, and the runs in progress. The simulator always reports none.
        "sessions.messages.subscribe" => Ok(json!({"current_stream_seq": 0, "tasks": []})),
        "sessions.abort" => Ok(json!({"aborted": agent.stop(key)})),
        "sessions.delete" => if_found(agent.forget(key)),
        "sessions.rename" => if_found(agent.set_title(key, &params["displayName"])),
        "exec.approval.resolve" => {
            // `Agent::reply` takes `Some`, with any text, to allow a command, and `None` to deny it.
            let allowed = (params["approved"] == true).then(String::new);
            if_found(agent.reply(text(&params["id"]), allowed).is_some())
        }
        "sessions.send" => {
            if_found(agent.knows(key))?;
            let task = Task { id: new_id("task"), session_key: key.to_owned(), socket: socket.clone() };
            let accepted = json!({"status": "accepted", "task_id": task.id});
            actix::spawn(task.run(agent.clone(), text(&params["message"]).to_owned()));
            Ok(accepted)
        }
        _ => Err("METHOD_NOT_FOUND"),
    }
}

/// One run, which OpenSquilla calls a task.
struct Task {
    id: String,
    session_key: String,
    socket: Session,
}

impl Task {
    async fn run(mut self, agent: Arc<Agent>, prompt: String) {
        let mut actions = agent.run(&self.session_key, &prompt);
        self.send_event("task.running", json!({})).await;
        while let Some(action) = actions.recv().await {
            self.report(&agent, action).await;
        }
    }

    async fn report(&mut self, agent: &Agent, action: AgentAction) {
        let (name, payload) = match action {
            AgentAction::Token(Channel::Text, text) => ("session.event.text_delta", json!({"text": text})),
            AgentAction::Token(Channel::Reasoning, text) => ("session.event.thinking", json!({"text": text})),
            AgentAction::ToolStarted(step) => ("session.event.tool_use_end", tool_call(&step)),
            AgentAction::ToolEnded(step, succeeded) => {
                ("session.event.tool_result", tool_result(&step, succeeded))
            }
            AgentAction::Approval(Step { id, command, .. }) => {
                let args = json!({"command": command});
                let approval =
                    json!({"approval_id": id, "tool_name": TOOL, "command": command, "args": args});
                ("exec.approval.requested", approval)
            }
            AgentAction::Question(step) => {
                // The turn does not wait for the reply, which comes as the next user message.
                agent.reply(&step.id, None);
                ("session.event.tool_result", question(&step))
            }
            AgentAction::Ended(End::Done { text, usage, .. }) => {
                let done = json!({
                    "text": text, "input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens,
                });
                self.send_event("session.event.done", done).await;
                ("task.succeeded", json!({}))
            }
            AgentAction::Ended(End::Failed(message)) => {
                self.send_event("session.event.error", json!({"error_message": message})).await;
                ("task.failed", json!({}))
            }
            // `End::Cut` simulates a run that broke off.
            AgentAction::Ended(End::Cut) => ("task.abandoned", json!({})),
            AgentAction::Ended(End::Cancelled) => ("task.cancelled", json!({})),
        };
        self.send_event(name, payload).await;
    }

    async fn send_event(&mut self, name: &str, mut payload: Value) {
        payload["task_id"] = self.id.clone().into();
        payload["session_key"] = self.session_key.clone().into();
        send(&mut self.socket, json!({"type": "event", "event": name, "payload": payload})).await;
    }
}

fn tool_call(step: &Step) -> Value {
    json!({"tool_use_id": step.id, "tool_name": TOOL, "arguments": {"command": step.command}})
}

fn tool_result(step: &Step, succeeded: bool) -> Value {
    let output = step.output(succeeded);
    let was_denied = !succeeded && step.exit_code == 0;
    let mut payload = tool_call(step);
    payload["is_error"] = json!(!succeeded);
    if was_denied {
        payload["result"] = json!({"status": "approval_denied", "message": output}).to_string().into();
        payload["execution_status"] = json!({"exit_code": null, "reason": "approval_denied"});
    } else {
        payload["result"] = format!("exit_code={}\n{output}", step.exit_code).into();
        payload["execution_status"] = json!({"exit_code": step.exit_code, "reason": null});
    }
    payload
}

/// The tool result in which OpenSquilla asks a question.
fn question(step: &Step) -> Value {
    let fields = json!([{"name": "colour", "prompt": QUESTION, "required": true, "choices": COLOURS}]);
    let arguments = json!({"kind": "user_input", "paused": true, "clarify_schema": {"fields": fields}});
    json!({"tool_use_id": step.id, "tool_name": "ask", "arguments": arguments})
}
