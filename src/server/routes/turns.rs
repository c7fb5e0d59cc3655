//! Starting turns, following events and cancelling.

use std::sync::Arc;

use actix_web::http::header::{ACCEPT, ContentType};
use actix_web::web::{Data, Json};
use actix_web::{HttpRequest, HttpResponse, get, post};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::attachments::{NewAttachments, NewContext};
use crate::actors::{Cancel, Preview, Submit};
use crate::conversations::ConversationHandle;
use crate::fanout::Subscriber;
use crate::model::{Access, ConversationId, Envelope, EventId, MessageId, Prompt, TurnId, WhenBusy};
use crate::server::body::{Body, client_key};
use crate::server::error::ApiError;
use crate::server::{Server, download, sse};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    /// May be left out if something is attached.
    pub text: Option<Arc<str>>,
    // Attachments that are text: pages, transcripts and PDFs.
    pub context: Option<Vec<NewContext>>,
    /// Each an http(s) URL or a base64 `data:` URL.
    pub images: Option<Vec<String>>,
    // What to do if a turn is already running.
    pub when_busy: Option<WhenBusy>,
    /// A message of the current branch. This one takes its place, as a new version with the same attachments.
    pub replaces: Option<MessageId>,
    /// Gives an agent a transcript of the turns that its session lacks.
    pub backfill: Option<bool>,
}

impl NewMessage {
    /// Reads the attachments, and builds the command that sends this message.
    pub async fn into_submit(self, server: &Server, handle: &ConversationHandle) -> Result<Submit, ApiError> {
        handle.require(Access::Writer)?;
        Ok(Submit {
            attached: NewAttachments { context: self.context, images: self.images }
                .read(server, &handle.principal.user)
                .await?,
            when_busy: self.when_busy.unwrap_or_default(),
            replaces: self.replaces,
            backfill: self.backfill.unwrap_or_default(),
            ..Submit::new(handle.principal.user.clone(), self.text.unwrap_or_default())
        })
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WhichTurn {
    turn: Option<TurnId>,
}

/// What every route that starts a turn replies.
#[derive(utoipa::IntoResponses)]
#[expect(dead_code, clippy::large_enum_variant, reason = "it only describes the responses")]
enum Started {
    /// The message is stored
    #[response(status = 202)]
    Accepted(WhichTurn),
    /// With `Accept: text/event-stream`: this turn's events, up to its last
    // An `Envelope` is one event of a conversation, as a client gets it.
    #[response(status = 200, content_type = "text/event-stream")]
    Streamed(Envelope<'static>),
}

/// Submits a message, and responds with its turn's id or, if the client accepts a stream, with its events.
async fn start_turn(
    request: &HttpRequest,
    handle: &ConversationHandle,
    submit: Submit,
) -> Result<HttpResponse, ApiError> {
    let wants_stream =
        header(request, ACCEPT.as_str())?.is_some_and(|accepted| accepted.contains(sse::CONTENT_TYPE));
    let key = header(request, "idempotency-key")?;
    // This fails if the key is blank or too long.
    client_key("Idempotency-Key", key)?;
    // `alone` makes a subscriber that has its connection to itself, unlike those of a WebSocket.
    let subscriber = wants_stream.then(|| Subscriber::alone(handle.principal.credential.clone()));
    let submit = Submit { idempotency_key: key.map(str::to_owned), subscriber: subscriber.clone(), ..submit };
    let turn = handle.submit(submit).await?;
    Ok(match subscriber {
        Some(subscriber) => sse::respond(subscriber),
        None => HttpResponse::Accepted().json(WhichTurn { turn: Some(turn) }),
    })
}

/// Send a message, or a new version of an earlier one
#[utoipa::path(operation_id = "sendMessage", request_body = NewMessage, responses(Started), params(
    ("id" = ConversationId, Path),
    ("Idempotency-Key" = Option<String>, Header, description = "Sending one again gives the same turn"),
))]
#[post("/api/conversations/{id}/messages")]
pub async fn send(
    server: Data<Server>,
    request: HttpRequest,
    handle: ConversationHandle,
    Body(message): Body<NewMessage>,
) -> Result<HttpResponse, ApiError> {
    start_turn(&request, &handle, message.into_submit(&server, &handle).await?).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Regeneration {
    /// Either message of the turn. Default: the last turn.
    message: Option<MessageId>,
    /// Gives an agent's new session a transcript of the earlier turns.
    #[serde(default)]
    backfill: bool,
}

/// Ask the same again, as a new version of that turn
#[utoipa::path(operation_id = "regenerate", params(("id" = ConversationId, Path)), request_body = Regeneration, responses(Started))]
#[post("/api/conversations/{id}/regenerate")]
pub async fn regenerate(
    request: HttpRequest,
    handle: ConversationHandle,
    Body(regeneration): Body<Regeneration>,
) -> Result<HttpResponse, ApiError> {
    let submit = handle.regeneration(regeneration.message).await?;
    start_turn(&request, &handle, Submit { backfill: regeneration.backfill, ..submit }).await
}

/// Ask for the rest of an answer that was cut short, as an ordinary turn
#[utoipa::path(operation_id = "continueAnswer", params(("id" = ConversationId, Path)), responses(Started))]
#[post("/api/conversations/{id}/continue")]
pub async fn continue_answer(
    request: HttpRequest,
    handle: ConversationHandle,
) -> Result<HttpResponse, ApiError> {
    start_turn(&request, &handle, handle.continuation().await?).await
}

/// See what a message would send to the provider, without sending it
#[utoipa::path(operation_id = "previewPrompt", params(("id" = ConversationId, Path)), request_body = NewMessage, responses(
    (status = 200, description = "The first request, before it is put in the protocol's spelling", body = Prompt),
))]
#[post("/api/conversations/{id}/prompt")]
pub async fn preview(
    server: Data<Server>,
    handle: ConversationHandle,
    Body(message): Body<NewMessage>,
) -> Result<HttpResponse, ApiError> {
    let submit = message.into_submit(&server, &handle).await?;
    let download = server.download(&handle.principal);
    // The prompt has the whole history, whose size is not known in advance.
    let permit = download.reserve(download::MAX_RESERVATION_BYTES).await?;
    let prompt = handle.ask(Preview(submit)).await?;
    let json = download::encoded(move || download::json(&prompt)).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).streaming(download.body_of(permit, json)))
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
pub async fn events(request: HttpRequest, handle: ConversationHandle) -> Result<HttpResponse, ApiError> {
    // An id that cannot be parsed is treated like one that is too old: the client gets a snapshot.
    let last_event_id = header(&request, "last-event-id").unwrap_or(None);
    let cursor = last_event_id.and_then(|id| id.trim().parse().ok()).map(EventId);
    let subscriber = Subscriber::alone(handle.principal.credential.clone());
    handle.subscribe(&subscriber, cursor).await?;
    Ok(sse::respond(subscriber))
}

/// Stop a turn, by default the running one
#[utoipa::path(operation_id = "cancelTurn", params(("id" = ConversationId, Path)), request_body = WhichTurn, responses(
    (status = 200, description = "The turn that was stopped; null if there was none to stop", body = WhichTurn),
))]
#[post("/api/conversations/{id}/cancel")]
pub async fn cancel(
    handle: ConversationHandle,
    Body(which): Body<WhichTurn>,
) -> Result<Json<WhichTurn>, ApiError> {
    Ok(Json(WhichTurn { turn: handle.ask(Cancel(which.turn)).await? }))
}

/// Returns the header `name` as text, if the request has it.
fn header<'a>(request: &'a HttpRequest, name: &str) -> Result<Option<&'a str>, ApiError> {
    let text = request.headers().get(name).map(|value| str::from_utf8(value.as_bytes()));
    text.transpose().map_err(|_| ApiError::invalid(format!("the header `{name}` must be UTF-8")))
}
