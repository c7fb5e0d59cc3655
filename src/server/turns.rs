//! Sending messages, following events and cancelling.

use std::sync::Arc;

use actix_web::http::header::ACCEPT;
use actix_web::web::Json;
use actix_web::{HttpRequest, HttpResponse, get, post};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::access::Permit;
use super::body::{Body, client_key, not_blank};
use super::error::ApiError;
use super::sse;
use crate::actors::{Cancel, Submit, Subscribe, Viewer};
use crate::model::{ConversationId, Envelope, EventId, TurnId, WhenBusy};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    pub text: Arc<str>,
    pub when_busy: Option<WhenBusy>,
}

impl NewMessage {
    pub async fn submit(
        self,
        permit: &Permit,
        idempotency_key: Option<String>,
        viewer: Option<Arc<Viewer>>,
    ) -> Result<TurnId, ApiError> {
        not_blank("text", Some(&self.text))?;
        client_key("Idempotency-Key", idempotency_key.as_deref())?;
        let (author, when_busy) = (permit.caller.clone(), self.when_busy.unwrap_or_default());
        permit.ask(Submit { author, text: self.text, when_busy, idempotency_key, viewer }).await
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WhichTurn {
    turn: Option<TurnId>,
}

/// Send a message
#[utoipa::path(operation_id = "sendMessage", request_body = NewMessage,
    params(
        ("id" = ConversationId, Path),
        ("Idempotency-Key" = Option<String>, Header, description = "Sending one again gives the same turn"),
    ),
    responses(
        (status = 202, description = "The message is stored", body = WhichTurn),
        (status = 200, description = "With `Accept: text/event-stream`: this turn's events, up to its last",
            content_type = sse::CONTENT_TYPE, body = Envelope),
    )
)]
#[post("/api/conversations/{id}/messages")]
pub async fn send(
    request: HttpRequest,
    permit: Permit,
    Body(message): Body<NewMessage>,
) -> Result<HttpResponse, ApiError> {
    let streams =
        header(&request, ACCEPT.as_str())?.is_some_and(|accepted| accepted.contains(sse::CONTENT_TYPE));
    let viewer = streams.then(Viewer::alone);
    let key = header(&request, "idempotency-key")?.map(str::to_owned);
    let turn = message.submit(&permit, key, viewer.clone()).await?;
    Ok(viewer.map_or_else(|| HttpResponse::Accepted().json(WhichTurn { turn: Some(turn) }), sse::respond))
}

/// Follow a conversation
#[utoipa::path(operation_id = "followConversation",
    params(
        ("id" = ConversationId, Path),
        ("Last-Event-ID" = Option<String>, Header, description = "Resume after this event"),
    ),
    responses((status = 200, description = "What was missed, or else a snapshot; then live events",
        content_type = sse::CONTENT_TYPE, body = Envelope))
)]
#[get("/api/conversations/{id}/events")]
pub async fn events(request: HttpRequest, permit: Permit) -> Result<HttpResponse, ApiError> {
    // A cursor that cannot be read is one more cursor that is not held.
    let cursor =
        header(&request, "last-event-id").ok().flatten().and_then(|id| id.trim().parse().ok()).map(EventId);
    let viewer = Viewer::alone();
    permit.ask(Subscribe { viewer: viewer.clone(), cursor }).await?;
    Ok(sse::respond(viewer))
}

/// Stop a turn, by default the running one
#[utoipa::path(operation_id = "cancelTurn", params(("id" = ConversationId, Path)), request_body = WhichTurn, responses(
    (status = 200, description = "The turn that was stopped; null if there was none to stop", body = WhichTurn),
))]
#[post("/api/conversations/{id}/cancel")]
pub async fn cancel(permit: Permit, Body(which): Body<WhichTurn>) -> Result<Json<WhichTurn>, ApiError> {
    Ok(Json(WhichTurn { turn: permit.ask(Cancel(which.turn)).await? }))
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> Result<Option<&'a str>, ApiError> {
    let text = request.headers().get(name).map(|value| str::from_utf8(value.as_bytes()));
    text.transpose().map_err(|_| ApiError::invalid(format!("the header `{name}` must be UTF-8")))
}
