//! The simulated agent as Hermes, with the clarify route that compatible servers add.

use std::collections::HashMap;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::{self, Data, Json, Path, ServiceConfig};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Act, Agent, COLOURS, End, QUESTION, TOOL, acts, new_id, sse};
use crate::model::Channel;
use crate::protocols::json::text;

#[derive(Default)]
pub struct Runs(Mutex<HashMap<String, Run>>);

struct Run {
    session: String,
    /// Taken by the one subscriber.
    events: Option<mpsc::UnboundedReceiver<Value>>,
    /// Dropped when the stream is to end.
    sender: Option<mpsc::UnboundedSender<Value>>,
    ended: Option<Value>,
}

pub fn routes(config: &mut ServiceConfig) {
    config
        .route(
            "/v1/capabilities",
            web::get().to(async || Json(json!({"features": {"run_submission": true}}))),
        )
        .route("/v1/runs", web::post().to(start))
        .route("/v1/runs/{run}", web::get().to(status))
        .route("/v1/runs/{run}/events", web::get().to(events))
        .route("/v1/runs/{run}/approval", web::post().to(approval))
        .route("/v1/runs/{run}/clarifications/{id}/respond", web::post().to(clarify))
        .route("/v1/runs/{run}/stop", web::post().to(stop))
        .route("/api/sessions/{session}", web::patch().to(title))
        .route(
            "/api/sessions/{session}",
            web::delete()
                .to(async |agent: Data<Agent>, id: Path<String>| Json(json!({"deleted": agent.forget(&id)}))),
        );
}

async fn start(agent: Data<Agent>, runs: Data<Runs>, Json(body): Json<Value>) -> HttpResponse {
    let id = new_id("run");
    let session = body["session_id"].as_str().unwrap_or(&id).to_owned();
    let parts = body["input"][0]["content"].as_array().into_iter().flatten();
    let prompt = { parts }.find_map(|part| part["text"].as_str()).unwrap_or(text(&body["input"]));
    let mut acts = acts(Arc::clone(&agent).run(&session, prompt));
    let (sender, events) = mpsc::unbounded_channel();
    runs.0
        .lock()
        .insert(id.clone(), Run { session, events: Some(events), sender: Some(sender), ended: None });
    let response = HttpResponse::Accepted().json(json!({"run_id": id, "status": "started"}));
    tokio::spawn(async move {
        while let Some(act) = acts.next().await {
            runs.0.lock().get_mut(&id).into_iter().for_each(|run| run.report(&act));
        }
    });
    response
}

impl Run {
    fn report(&mut self, act: &Act) {
        self.send(match act {
            Act::Token(Channel::Text, delta) => json!({"event": "message.delta", "delta": delta}),
            Act::Token(Channel::Reasoning, _) => return,
            Act::ToolStarted(step) => json!({"event": "tool.started", "tool": TOOL, "preview": step.command}),
            Act::Approval(step) => json!({"event": "approval.request", "command": step.command, "choices": ["once", "session", "always", "deny"]}),
            Act::ToolEnded(_, ok) => json!({"event": "tool.completed", "tool": TOOL, "error": !ok}),
            Act::Question(step) => json!({"event": "clarify.request", "clarify_id": step.id, "question": QUESTION, "choices": COLOURS}),
            Act::Ended(end) => return self.end(end),
        });
    }

    fn end(&mut self, end: &End) {
        let mut status = match end {
            End::Done { text, usage, .. } => json!({"status": "completed", "output": text, "usage": usage}),
            End::Cut => json!({"status": "completed", "output": "The run went on after its stream broke."}),
            End::Failed(error) => json!({"status": "failed", "error": error}),
            End::Cancelled => json!({"status": "cancelled"}),
        };
        self.ended = Some(status.clone());
        if !matches!(end, End::Cut) {
            self.send(json!({"event": "reasoning.available", "text": status["output"]}));
            status["event"] = format!("run.{}", text(&status["status"])).into();
            self.send(status);
        }
        self.sender = None;
    }

    fn send(&self, event: Value) {
        self.sender.as_ref().inspect(|sender| drop(sender.send(event)));
    }
}

fn error(status: u16, code: &str) -> HttpResponse {
    crate::sim::reply(status, json!({"error": {"message": code.replace('_', " "), "code": code}}))
}

async fn status(agent: Data<Agent>, runs: Data<Runs>, id: Path<String>) -> HttpResponse {
    let runs = runs.0.lock();
    let Some(run) = runs.get(&*id) else { return error(404, "run_not_found") };
    let is_waiting = agent.waiting().iter().any(|step| step.session == run.session && step.command.is_some());
    HttpResponse::Ok().json(
        run.ended
            .clone()
            .unwrap_or(json!({"status": if is_waiting { "waiting_for_approval" } else { "running" }})),
    )
}

async fn events(runs: Data<Runs>, id: Path<String>) -> HttpResponse {
    match runs.0.lock().get_mut(&*id).and_then(|run| run.events.take()) {
        Some(mut events) => sse(futures_util::stream::poll_fn(move |cx| events.poll_recv(cx))),
        None => error(404, "run_not_found"),
    }
}

/// Like the real one, it settles the oldest request whatever the body names.
async fn approval(
    agent: Data<Agent>,
    runs: Data<Runs>,
    id: Path<String>,
    Json(body): Json<Value>,
) -> HttpResponse {
    let runs = runs.0.lock();
    let Some(run) = runs.get(&*id) else { return error(404, "run_not_found") };
    let waiting =
        agent.waiting().into_iter().filter(|step| step.session == run.session && step.command.is_some());
    let chosen = waiting.take(if body["all"] == true { usize::MAX } else { 1 });
    match chosen
        .filter_map(|step| agent.reply(&step.id, (body["choice"] != "deny").then(String::new)))
        .count()
    {
        0 => error(409, "approval_not_pending"),
        resolved => {
            let responded =
                json!({"event": "approval.responded", "choice": body["choice"], "resolved": resolved});
            run.send(responded.clone());
            HttpResponse::Ok().json(responded)
        }
    }
}

async fn clarify(agent: Data<Agent>, ids: Path<(String, String)>, Json(body): Json<Value>) -> HttpResponse {
    match agent.reply(&ids.1, Some(text(&body["response"]).into())) {
        Some(_) => HttpResponse::Ok().json(json!({"resolved": 1})),
        None => error(409, "clarification_not_pending"),
    }
}

async fn stop(agent: Data<Agent>, runs: Data<Runs>, id: Path<String>) -> HttpResponse {
    match runs.0.lock().get(&*id).filter(|run| run.ended.is_none() && agent.stop(&run.session)) {
        Some(_) => HttpResponse::Ok().json(json!({"status": "stopping"})),
        None => error(404, "run_not_found"),
    }
}

async fn title(agent: Data<Agent>, session: Path<String>, Json(body): Json<Value>) -> HttpResponse {
    match agent.set_title(&session, &body["title"]) {
        true => HttpResponse::Ok().json(json!({"session": {"id": *session, "title": body["title"]}})),
        false => error(404, "session_not_found"),
    }
}
