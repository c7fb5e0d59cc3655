//! The simulated agent as an OpenCode server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::{self, Data, Json, Path, ServiceConfig};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use super::{Act, Agent, COLOURS, End, QUESTION, Step, TOOL, acts, new_id, sse};
use crate::model::Channel;
use crate::protocols::json::{items, text};
use crate::sim::reply;

const HEARTBEAT: Duration = Duration::from_secs(10);

pub struct Bus {
    /// Every session's events, for every subscriber. One that falls behind is cut off.
    events: broadcast::Sender<Value>,
    /// Each session's permission rules. They are kept and reported, but only the prompt decides what is asked.
    rules: Mutex<HashMap<String, Vec<Value>>>,
}

impl Default for Bus {
    fn default() -> Self {
        Self { events: broadcast::Sender::new(1 << 15), rules: Mutex::default() }
    }
}

impl Bus {
    fn send(&self, session: &str, kind: &str, mut properties: Value) {
        properties["sessionID"] = session.into();
        let _ = self.events.send(json!({"type": kind, "properties": properties}));
    }
}

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/global/health", web::get().to(async || Json(json!({"healthy": true}))))
        .route(
            "/config/providers",
            web::get().to(async || Json(json!({"providers": [{"id": "sim", "models": {"sim": {}}}]}))),
        )
        .route("/event", web::get().to(events))
        .route("/agent", web::get().to(agents))
        .route("/mcp", web::get().to(async || Json(json!({}))))
        .route("/session", web::post().to(create))
        .route("/session/status", web::get().to(status))
        .route("/session/{id}", web::get().to(session))
        .route("/session/{id}", web::patch().to(update))
        .route("/session/{id}", web::delete().to(delete))
        .route("/session/{id}/message", web::get().to(async || Json(json!([]))))
        .route("/session/{id}/prompt_async", web::post().to(prompt))
        .route(
            "/session/{id}/abort",
            web::post().to(async |agent: Data<Agent>, id: Path<String>| Json(agent.stop(&id))),
        )
        .route("/{kind:permission|question}", web::get().to(list))
        .route("/{kind:permission|question}/{id}/{verb:reply|reject}", web::post().to(answer));
}

async fn events(bus: Data<Bus>) -> HttpResponse {
    let later = stream::unfold(bus.events.subscribe(), async |mut receiver| {
        let event = tokio::time::timeout(HEARTBEAT, receiver.recv())
            .await
            .unwrap_or(Ok(json!({"type": "server.heartbeat"})));
        Some((event.ok()?, receiver))
    });
    sse(stream::iter([json!({"type": "server.connected", "properties": {}})]).chain(later))
}

async fn prompt(
    agent: Data<Agent>,
    bus: Data<Bus>,
    session: Path<String>,
    Json(body): Json<Value>,
) -> HttpResponse {
    if !agent.knows(&session) {
        return missing();
    }
    bus.send(&session, "message.updated", json!({"info": {"id": body["messageID"], "role": "user"}}));
    let mut acts = acts(Arc::clone(&agent).run(&session, text(&body["parts"][0]["text"])));
    let mut answer = Answer { bus, session: session.into_inner(), message: new_id("msg"), open: None };
    answer.send(
        "message.updated",
        json!({"info": {"id": answer.message, "role": "assistant", "parentID": body["messageID"]}}),
    );
    tokio::spawn(async move {
        while let Some(act) = acts.next().await {
            answer.report(act);
        }
    });
    HttpResponse::NoContent().finish()
}

struct Answer {
    bus: Data<Bus>,
    session: String,
    message: String,
    /// The part that deltas go to.
    open: Option<(Channel, String)>,
}

impl Answer {
    fn send(&self, kind: &str, properties: Value) {
        self.bus.send(&self.session, kind, properties);
    }

    fn part(&self, id: &str, mut part: Value) {
        (part["id"], part["messageID"]) = (id.into(), self.message.clone().into());
        self.send("message.part.updated", json!({"part": part}));
    }

    fn tool(&self, step: &Step, status: &str) {
        let state = json!({"status": status, "input": {"command": step.command}});
        self.part(&step.id, json!({"type": "tool", "tool": TOOL, "callID": step.id, "state": state}));
    }

    fn report(&mut self, act: Act) {
        match act {
            Act::Token(channel, delta) => {
                let id = self.open.take().filter(|(open, _)| *open == channel).map(|(_, id)| id).unwrap_or_else(|| {
                    let id = new_id("prt");
                    self.part(&id, json!({"type": if channel == Channel::Text { "text" } else { "reasoning" }, "text": ""}));
                    id
                });
                self.send(
                    "message.part.delta",
                    json!({"messageID": self.message, "partID": id, "field": "text", "delta": delta}),
                );
                self.open = Some((channel, id));
            }
            Act::ToolStarted(step) => self.tool(&step, "running"),
            Act::ToolEnded(step, ok) => self.tool(&step, if ok { "completed" } else { "error" }),
            Act::Approval(step) | Act::Question(step) => {
                self.send(&format!("{}.asked", kind(&step)), request(&step))
            }
            Act::Ended(end) => {
                let error = |name, message| {
                    self.send("session.error", json!({"error": {"name": name, "data": {"message": message}}}))
                };
                match end {
                    End::Done { usage, cut_short, .. } => {
                        let tokens = json!({"input": usage.input_tokens, "output": usage.output_tokens});
                        let reason = if cut_short { "length" } else { "stop" };
                        self.part(
                            &new_id("prt"),
                            json!({"type": "step-finish", "reason": reason, "tokens": tokens}),
                        );
                    }
                    End::Failed(message) => error("APIError", message),
                    End::Cut => error("UnknownError", "The model's stream broke".into()),
                    End::Cancelled => error("MessageAbortedError", "Aborted".into()),
                }
                self.send("session.idle", json!({}));
            }
        }
    }
}

fn kind(step: &Step) -> &'static str {
    if step.command.is_some() { "permission" } else { "question" }
}

fn request(step: &Step) -> Value {
    let question = json!({"question": QUESTION, "header": "Colour", "options": COLOURS.map(|label| json!({"label": label}))});
    match &step.command {
        Some(command) => {
            json!({"id": step.id, "sessionID": step.session, "permission": "bash", "patterns": [command],
                "metadata": {"command": command}})
        }
        None => json!({"id": step.id, "sessionID": step.session, "questions": [question]}),
    }
}

async fn list(agent: Data<Agent>, wanted: Path<String>) -> Json<Vec<Value>> {
    Json(agent.waiting().iter().filter(|step| kind(step) == *wanted).map(request).collect())
}

async fn answer(
    agent: Data<Agent>,
    bus: Data<Bus>,
    path: Path<(String, String, String)>,
    body: Option<Json<Value>>,
) -> HttpResponse {
    let ((kind, id, verb), body) = (path.into_inner(), body.map(Json::into_inner).unwrap_or_default());
    let given =
        (verb == "reply" && body["reply"] != "reject").then(|| text(&body["answers"][0][0]).to_owned());
    let Some(step) = agent.reply(&id, given) else { return missing() };
    bus.send(&step.session, &format!("{kind}.replied"), json!({"requestID": id}));
    reply(200, true.into())
}

async fn status(agent: Data<Agent>) -> Json<Value> {
    Json(agent.busy_sessions().into_iter().map(|id| (id, json!({"type": "busy"}))).collect())
}

async fn agents() -> Json<Value> {
    let rules = [json!({"permission": "*", "pattern": "*", "action": "allow"})];
    Json(json!([{"name": "build", "mode": "primary", "permission": rules}]))
}

async fn create(agent: Data<Agent>, bus: Data<Bus>, Json(body): Json<Value>) -> HttpResponse {
    let id = agent.create(new_id("ses"));
    bus.rules.lock().insert(id.clone(), items(&body["permission"]).to_vec());
    session(bus, id.into()).await
}

async fn session(bus: Data<Bus>, id: Path<String>) -> HttpResponse {
    let rules = bus.rules.lock().get(&*id).cloned();
    rules.map_or_else(missing, |rules| reply(200, json!({"id": *id, "permission": rules})))
}

async fn update(
    agent: Data<Agent>,
    bus: Data<Bus>,
    id: Path<String>,
    Json(body): Json<Value>,
) -> HttpResponse {
    if body["title"].is_string() {
        agent.set_title(&id, &body["title"]);
    }
    if let Some(rules) = bus.rules.lock().get_mut(&*id) {
        rules.extend_from_slice(items(&body["permission"]));
    }
    session(bus, id).await
}

async fn delete(agent: Data<Agent>, bus: Data<Bus>, id: Path<String>) -> Json<bool> {
    bus.rules.lock().remove(&*id);
    Json(agent.forget(&id))
}

fn missing() -> HttpResponse {
    reply(404, json!({"name": "NotFoundError", "data": {"message": "Not found"}}))
}
