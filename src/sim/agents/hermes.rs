//! The simulated agent as a server of the Hermes agent. It also has the route for questions, or *clarifications*,
//! that Hermes-compatible servers add.
//!
//! As in Hermes, events carry neither a tool's arguments nor its output. Those are in the session's
//! messages, of which the simulator keeps only the latest run's.
//!
//! An [`AgentAction`] is one thing that a run does. The agent has one tool, named [`TOOL`], and one [`QUESTION`],
//! whose suggested replies are [`COLOURS`]. A [`Step`] is a shell command, or that question if it has no `command`.

use std::collections::HashMap;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::{self, Data, Json, Path, ServiceConfig};
use futures_util::stream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::agent::{Agent, AgentAction, COLOURS, End, QUESTION, Step, TOOL, new_id};
use super::streams::sse;
use crate::model::Channel;
use crate::protocols::json::{items, text};

/// The state that Hermes's API keeps besides the agent's own.
#[derive(Default)]
pub struct Runs {
    by_id: Mutex<HashMap<String, Run>>,
    /// The stored messages of each session.
    messages: Mutex<HashMap<String, Vec<Value>>>,
}

/// One run, as Hermes's API tracks it.
struct Run {
    session: String,
    /// The run's events, until the one subscriber takes them.
    events: Option<mpsc::UnboundedReceiver<Value>>,
    /// Feeds `events`. It is dropped to end the stream.
    sender: Option<mpsc::UnboundedSender<Value>>,
    /// The response of the status route, once the run has ended.
    final_status: Option<Value>,
}

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/v1/capabilities", web::get().to(capabilities))
        .route("/v1/runs", web::post().to(start))
        .route("/v1/runs/{run}", web::get().to(status))
        .route("/v1/runs/{run}/events", web::get().to(events))
        .route("/v1/runs/{run}/approval", web::post().to(approval))
        .route("/v1/runs/{run}/clarifications/{id}/respond", web::post().to(clarify))
        .route("/v1/runs/{run}/stop", web::post().to(stop))
        .route("/api/sessions/{session}", web::patch().to(title))
        .route("/api/sessions/{session}", web::delete().to(delete))
        .route("/api/sessions/{session}/messages", web::get().to(messages));
}

async fn capabilities() -> Json<Value> {
    Json(json!({"features": {"run_submission": true}}))
}

async fn start(agent: Data<Agent>, runs: Data<Runs>, Json(body): Json<Value>) -> HttpResponse {
    let id = new_id("run");
    let session = body["session_id"].as_str().unwrap_or(&id).to_owned();
    // The input is a string, or one message with parts if it has images.
    let text_part = items(&body["input"][0]["content"]).iter().find_map(|part| part["text"].as_str());
    let prompt = text_part.unwrap_or(text(&body["input"]));

    let mut actions = Arc::clone(&agent).run(&session, prompt);
    let (sender, events) = mpsc::unbounded_channel();
    let run =
        Run { session: session.clone(), events: Some(events), sender: Some(sender), final_status: None };
    runs.by_id.lock().insert(id.clone(), run);
    runs.messages.lock().insert(session.clone(), vec![json!({"role": "user", "tool_calls": null})]);
    let response = HttpResponse::Accepted().json(json!({"run_id": id, "status": "started"}));
    tokio::spawn(async move {
        while let Some(action) = actions.recv().await {
            if let Some(message) = stored_message(&action)
                && let Some(messages) = runs.messages.lock().get_mut(&session)
            {
                messages.push(message);
            }
            if let Some(run) = runs.by_id.lock().get_mut(&id) {
                run.report(&action);
            }
        }
    });
    response
}

/// The message that Hermes stores for a tool's call or for its result.
fn stored_message(action: &AgentAction) -> Option<Value> {
    match action {
        AgentAction::ToolStarted(step) => {
            let function = json!({"name": TOOL, "arguments": json!({"command": step.command}).to_string()});
            let call = json!({"id": step.id, "type": "function", "function": function});
            Some(json!({"role": "assistant", "content": "", "tool_call_id": null, "tool_calls": [call]}))
        }
        AgentAction::ToolEnded(step, succeeded) => {
            let output = step.output(*succeeded);
            let was_denied = !succeeded && step.exit_code == 0;
            let result = if was_denied {
                json!({"output": "", "exit_code": -1, "error": output, "status": "blocked"})
            } else {
                json!({"output": output.trim_end(), "exit_code": step.exit_code, "error": null})
            };
            let content = result.to_string();
            Some(json!({"role": "tool", "content": content, "tool_call_id": step.id, "tool_calls": null}))
        }
        _ => None,
    }
}

impl Run {
    fn report(&mut self, action: &AgentAction) {
        let event = match action {
            AgentAction::Token(Channel::Text, delta) => json!({"event": "message.delta", "delta": delta}),
            AgentAction::Token(Channel::Reasoning, _) => return,
            AgentAction::ToolStarted(step) => {
                json!({"event": "tool.started", "tool": TOOL, "preview": step.command})
            }
            AgentAction::Approval(step) => {
                let choices = ["once", "session", "always", "deny"];
                json!({"event": "approval.request", "command": step.command, "choices": choices})
            }
            AgentAction::ToolEnded(_, succeeded) => {
                json!({"event": "tool.completed", "tool": TOOL, "error": !succeeded})
            }
            AgentAction::Question(step) => json!({
                "event": "clarify.request", "clarify_id": step.id, "question": QUESTION, "choices": COLOURS,
            }),
            AgentAction::Ended(end) => return self.end(end),
        };
        self.send(event);
    }

    fn end(&mut self, end: &End) {
        let mut status = match end {
            End::Done { text, usage, .. } => json!({"status": "completed", "output": text, "usage": usage}),
            End::Cut => json!({"status": "completed", "output": "The run went on after its stream broke."}),
            End::Failed(error) => json!({"status": "failed", "error": error}),
            End::Cancelled => json!({"status": "cancelled"}),
        };
        self.final_status = Some(status.clone());
        // `End::Cut` simulates a broken stream: no final event is sent, and only the status route tells how the
        // run ended.
        if !matches!(end, End::Cut) {
            // As in Hermes, this event repeats the answer's text, despite its name.
            self.send(json!({"event": "reasoning.available", "text": status["output"]}));
            status["event"] = format!("run.{}", text(&status["status"])).into();
            self.send(status);
        }
        self.sender = None;
    }

    fn send(&self, event: Value) {
        if let Some(sender) = &self.sender {
            // The run goes on after its subscriber has left.
            let _ = sender.send(event);
        }
    }

    /// The run's commands that wait for approval, oldest first.
    fn waiting_approvals(&self, agent: &Agent) -> Vec<Step> {
        let mut waiting = agent.waiting();
        waiting.retain(|step| step.session == self.session && step.command.is_some());
        waiting
    }
}

fn error(status: u16, code: &str) -> HttpResponse {
    crate::sim::reply(status, json!({"error": {"message": code.replace('_', " "), "code": code}}))
}

async fn status(agent: Data<Agent>, runs: Data<Runs>, id: Path<String>) -> HttpResponse {
    let runs = runs.by_id.lock();
    let Some(run) = runs.get(&*id) else { return error(404, "run_not_found") };
    if let Some(status) = &run.final_status {
        return HttpResponse::Ok().json(status);
    }
    let status = if run.waiting_approvals(&agent).is_empty() { "running" } else { "waiting_for_approval" };
    HttpResponse::Ok().json(json!({"status": status}))
}

async fn events(runs: Data<Runs>, id: Path<String>) -> HttpResponse {
    match runs.by_id.lock().get_mut(&*id).and_then(|run| run.events.take()) {
        Some(mut events) => sse(stream::poll_fn(move |cx| events.poll_recv(cx))),
        None => error(404, "run_not_found"),
    }
}

/// Settles the run's oldest approval, even if the body names another, as Hermes does. If the body has `all`, it
/// settles every approval of the run.
async fn approval(
    agent: Data<Agent>,
    runs: Data<Runs>,
    id: Path<String>,
    Json(body): Json<Value>,
) -> HttpResponse {
    let runs = runs.by_id.lock();
    let Some(run) = runs.get(&*id) else { return error(404, "run_not_found") };
    let mut chosen = run.waiting_approvals(&agent);
    if body["all"] != true {
        chosen.truncate(1);
    }
    // `Agent::reply` takes `Some`, with any text, to allow a command, and `None` to deny it.
    let reply = (body["choice"] != "deny").then(String::new);
    let resolved = chosen.iter().filter_map(|step| agent.reply(&step.id, reply.clone())).count();
    if resolved == 0 {
        return error(409, "approval_not_pending");
    }
    let responded = json!({"event": "approval.responded", "choice": body["choice"], "resolved": resolved});
    run.send(responded.clone());
    HttpResponse::Ok().json(responded)
}

/// Takes the reply to a question.
async fn clarify(agent: Data<Agent>, ids: Path<(String, String)>, Json(body): Json<Value>) -> HttpResponse {
    let (_run, question) = ids.into_inner();
    match agent.reply(&question, Some(text(&body["response"]).into())) {
        Some(_) => HttpResponse::Ok().json(json!({"resolved": 1})),
        None => error(409, "clarification_not_pending"),
    }
}

async fn stop(agent: Data<Agent>, runs: Data<Runs>, id: Path<String>) -> HttpResponse {
    if let Some(run) = runs.by_id.lock().get(&*id)
        && run.final_status.is_none()
        && agent.stop(&run.session)
    {
        return HttpResponse::Ok().json(json!({"status": "stopping"}));
    }
    error(404, "run_not_found")
}

async fn title(agent: Data<Agent>, session: Path<String>, Json(body): Json<Value>) -> HttpResponse {
    if !agent.set_title(&session, &body["title"]) {
        return error(404, "session_not_found");
    }
    HttpResponse::Ok().json(json!({"session": {"id": *session, "title": body["title"]}}))
}

async fn delete(agent: Data<Agent>, runs: Data<Runs>, session: Path<String>) -> Json<Value> {
    runs.messages.lock().remove(&*session);
    Json(json!({"deleted": agent.forget(&session)}))
}

async fn messages(runs: Data<Runs>, session: Path<String>) -> HttpResponse {
    match runs.messages.lock().get(&*session) {
        Some(messages) => HttpResponse::Ok().json(json!({"object": "list", "data": messages})),
        None => error(404, "session_not_found"),
    }
}
