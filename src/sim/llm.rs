//! The simulator's routes for the three LLM protocols. They share everything but their [`Dialect`].
//!
//! A [`Script`] is the plan of one simulated answer: its tokens, their timing, and how it ends. To *play* it is to
//! produce those tokens on time. A *dialect* writes them in one protocol's format.

use std::convert::Infallible;
use std::pin::pin;

use actix_web::HttpResponse;
use actix_web::web::{self, Bytes, ServiceConfig};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::dialects::{AnswerSoFar, Anthropic, Chat, Dialect, Responses};
use super::json_response::reply;
use crate::model::{Channel, Role};
use crate::protocols::sim::{Ending, MODEL, Script, SimulatedError};

/// The names that the three protocols give the limit on output tokens.
const OUTPUT_LIMIT_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/v1/chat/completions", web::post().to(answer::<Chat>))
        .route("/v1/responses", web::post().to(answer::<Responses>))
        .route("/v1/messages", web::post().to(answer::<Anthropic>))
        .route("/v1/models", web::get().to(models));
}

/// A list with the one model, in a form that both OpenAI's and Anthropic's clients read.
async fn models() -> web::Json<Value> {
    let model =
        json!({"id": MODEL, "object": "model", "type": "model", "created": 0, "owned_by": "greenroom"});
    web::Json(json!({"object": "list", "data": [model], "has_more": false}))
}

/// What a request asks of the simulator.
struct LlmRequest {
    model: String,
    is_streamed: bool,
    script: Script,
}

async fn answer<D: Dialect>(body: Bytes) -> HttpResponse {
    let request = match read_request(&body) {
        Ok(request) => request,
        Err(error) => return reply(error.status, error.body()),
    };
    let dialect = D::new(&request.model);
    if request.is_streamed {
        streamed_response(dialect, request.script)
    } else {
        whole_response(dialect, request.script).await
    }
}

/// Waits for the whole answer, and sends it as one JSON body.
async fn whole_response(dialect: impl Dialect, script: Script) -> HttpResponse {
    let mut answer = AnswerSoFar::default();
    let mut tokens = pin!(script.play());
    while let Some((channel, text)) = tokens.next().await {
        answer.push(channel, &text);
    }
    match &script.ending {
        Ending::Error(error) => reply(error.status, error.body()),
        // A body that breaks off in the middle of its JSON.
        Ending::Cut => HttpResponse::Ok().content_type("application/json").body(r#"{"id":"#),
        _ => HttpResponse::Ok().json(dialect.whole(&answer, &script)),
    }
}

/// Sends each token as server-sent events when it is due.
fn streamed_response<D: Dialect>(mut dialect: D, script: Script) -> HttpResponse {
    let opening = dialect.open(&script);
    let mut answer = AnswerSoFar::default();
    // `None` follows the last token, and stands for the script's ending.
    let tokens_then_end = script.play().map(Some).chain(stream::iter([None]));
    let events = tokens_then_end.map(move |token: Option<(Channel, String)>| match token {
        Some((channel, text)) => {
            let events = dialect.token(&answer, channel, &text);
            answer.push(channel, &text);
            events
        }
        None => match &script.ending {
            // The stream closes without the events that finish an answer.
            Ending::Cut => String::new(),
            Ending::Error(error) => D::event(error.body()),
            _ => dialect.close(&answer, &script),
        },
    });
    let writes = stream::iter([opening]).chain(events).map(|text| Ok::<_, Infallible>(Bytes::from(text)));
    HttpResponse::Ok().content_type("text/event-stream").streaming(writes)
}

/// Reads a request in any of the three protocols, which are alike in all that the simulator needs.
fn read_request(body: &[u8]) -> Result<LlmRequest, SimulatedError> {
    let request: Value = serde_json::from_slice(body)
        .map_err(|error| SimulatedError::bad_request(format!("the body is not valid JSON: {error}")))?;
    let history = match request.get("messages").unwrap_or(&request["input"]) {
        Value::String(prompt) => vec![(Role::User, prompt.as_str())],
        Value::Array(messages) => messages.iter().filter_map(read_message).collect(),
        _ => {
            return Err(SimulatedError::bad_request("the request has neither `messages` nor `input`".into()));
        }
    };
    let output_limit = OUTPUT_LIMIT_FIELDS.iter().find_map(|name| request[name].as_u64());
    Ok(LlmRequest {
        model: request["model"].as_str().unwrap_or(MODEL).to_owned(),
        is_streamed: request["stream"] == true,
        script: Script::new(&history, output_limit.map(|limit| limit.try_into().unwrap_or(u32::MAX)))?,
    })
}

/// The role and the last text of a message, or `None` if it is from neither the user nor the assistant.
fn read_message(message: &Value) -> Option<(Role, &str)> {
    let role = Role::deserialize(&message["role"]).ok()?;
    let text = match &message["content"] {
        Value::Array(blocks) => blocks.iter().rev().find_map(|block| block["text"].as_str()),
        other => other.as_str(),
    };
    Some((role, text.unwrap_or_default()))
}
