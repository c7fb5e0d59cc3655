//! The simulator as a server: every network protocol on one address, with no key.

mod agents;
mod dialects;

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;

use actix_web::http::StatusCode;
use actix_web::web::{self, Bytes, Data, JsonConfig, PayloadConfig};
use actix_web::{App, HttpResponse, HttpServer};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

pub use agents::acp::serve as serve_acp;

use crate::model::{Channel, Role};
use crate::protocols::sim::{Ending, MODEL, Script, SimulatedError};
use dialects::{Anthropic, Chat, Dialect, Responses, Written};

const REQUEST_LIMIT: usize = 64 << 20;

pub fn run(listener: TcpListener) -> io::Result<actix_web::dev::Server> {
    let (agent, runs) = (Data::new(agents::Agent::default()), Data::new(agents::hermes::Runs::default()));
    let bus = Data::new(agents::opencode::Bus::default());
    let app = move || {
        App::new()
            .app_data(agent.clone())
            .app_data(runs.clone())
            .app_data(bus.clone())
            .app_data(JsonConfig::default().limit(REQUEST_LIMIT).content_type_required(false))
            .app_data(PayloadConfig::new(REQUEST_LIMIT))
            .route("/v1/chat/completions", web::post().to(answer::<Chat>))
            .route("/v1/responses", web::post().to(answer::<Responses>))
            .route("/v1/messages", web::post().to(answer::<Anthropic>))
            .route("/v1/models", web::get().to(models))
            .route(
                "/health",
                web::get()
                    .to(async || web::Json(json!({"status": "ok", "ok": true, "agent": "sim", "proto": 1}))),
            )
            .configure(agents::hermes::routes)
            .configure(agents::bridge::routes)
            .configure(agents::opencode::routes)
            .configure(agents::squilla::routes)
    };
    Ok(HttpServer::new(app).h1_allow_half_closed(false).shutdown_timeout(0).listen(listener)?.run())
}

async fn models() -> web::Json<Value> {
    let model =
        json!({"id": MODEL, "object": "model", "type": "model", "created": 0, "owned_by": "greenroom"});
    web::Json(json!({"object": "list", "data": [model], "has_more": false}))
}

async fn answer<D: Dialect>(body: Bytes) -> HttpResponse {
    let (request, script) = match read(&body) {
        Ok(read) => read,
        Err(refusal) => return refuse(&refusal),
    };
    let mut dialect = D::new(request["model"].as_str().unwrap_or(MODEL));
    if request["stream"] != true {
        let mut written = Written::default();
        script.play().map(|(channel, text)| written.push(channel, &text)).collect::<()>().await;
        return match &script.ending {
            Ending::Error(refusal) => refuse(refusal),
            Ending::Cut => HttpResponse::Ok().content_type("application/json").body(r#"{"id":"#),
            _ => HttpResponse::Ok().json(dialect.whole(&written, &script)),
        };
    }

    let opening = dialect.open(&script);
    let mut written = Written::default();
    let steps = script.play().map(Some).chain(stream::iter([None]));
    let events = steps.map(move |step: Option<(Channel, String)>| match (step, &script.ending) {
        (Some((channel, text)), _) => {
            let event = dialect.token(&written, channel, &text);
            written.push(channel, &text);
            event
        }
        (None, Ending::Cut) => String::new(),
        (None, Ending::Error(refusal)) => D::event(refusal.body()),
        (None, _) => dialect.close(&written, &script),
    });
    let writes = stream::iter([opening]).chain(events).map(|text| Ok::<_, Infallible>(Bytes::from(text)));
    HttpResponse::Ok().content_type("text/event-stream").streaming(writes)
}

/// The three protocols spell a request alike enough for one reading.
fn read(body: &[u8]) -> Result<(Value, Script), SimulatedError> {
    let request: Value = serde_json::from_slice(body)
        .map_err(|error| SimulatedError::bad_request(format!("the body is not valid JSON: {error}")))?;
    fn text(content: &Value) -> &str {
        let last_text = || content.as_array()?.iter().rev().find_map(|part| part["text"].as_str());
        content.as_str().or_else(last_text).unwrap_or_default()
    }
    let history: Vec<_> = match request.get("messages").unwrap_or(&request["input"]) {
        Value::String(prompt) => vec![(Role::User, prompt.as_str())],
        Value::Array(messages) => messages
            .iter()
            .filter_map(|message| {
                Some((serde::Deserialize::deserialize(&message["role"]).ok()?, text(&message["content"])))
            })
            .collect(),
        _ => {
            return Err(SimulatedError::bad_request("the request has neither `messages` nor `input`".into()));
        }
    };
    let budget =
        ["max_tokens", "max_completion_tokens", "max_output_tokens"].iter().find_map(|n| request[n].as_u64());
    let script = Script::new(&history, budget.map(|budget| budget.try_into().unwrap_or(u32::MAX)))?;
    Ok((request, script))
}

fn refuse(refusal: &SimulatedError) -> HttpResponse {
    reply(refusal.status, refusal.body())
}

fn reply(status: u16, body: Value) -> HttpResponse {
    HttpResponse::build(StatusCode::from_u16(status).unwrap_or_default()).json(body)
}
