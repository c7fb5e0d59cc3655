//! Starting turns, following events and cancelling.

use std::sync::Arc;

use actix_web::http::header::{ACCEPT, ContentType};
use actix_web::web::{Data, Json};
use actix_web::{HttpRequest, HttpResponse, get, post};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::attachments::{NewAttachments, NewContext};
use crate::actors::{Cancel, Preview, Read, Submit};
use crate::fanout::Subscriber;
use crate::model::{
    Access, ConversationId, Envelope, EventId, Message, MessageId, Prompt, Role, Status, TurnId, WhenBusy,
};
use crate::server::access::ConversationAccess;
use crate::server::body::{Body, client_key};
use crate::server::download::Download;
use crate::server::error::{ApiError, ErrorKind};
use crate::server::{Server, download, sse};

const CONTINUE: &str = "Continue from exactly where you stopped.";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    /// May be left out if something is attached.
    pub text: Option<Arc<str>>,
    pub context: Option<Vec<NewContext>>,
    /// Each an http(s) URL or a base64 `data:` URL.
    pub images: Option<Vec<String>>,
    pub when_busy: Option<WhenBusy>,
    /// A message of the current branch. This one takes its place, as a new version with the same attachments.
    pub replaces: Option<MessageId>,
    /// Gives an agent a transcript of the turns that its session lacks.
    pub backfill: Option<bool>,
}

impl NewMessage {
    pub async fn read(self, server: &Server, permit: &ConversationAccess) -> Result<Submit, ApiError> {
        permit.require(Access::Writer)?;
        Ok(Submit {
            attached: NewAttachments { context: self.context, images: self.images }
                .read(server, &permit.caller.user)
                .await?,
            when_busy: self.when_busy.unwrap_or_default(),
            replaces: self.replaces,
            backfill: self.backfill.unwrap_or_default(),
            ..Submit::new(permit.caller.user.clone(), self.text.unwrap_or_default())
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
    #[response(status = 200, content_type = "text/event-stream")]
    Streamed(Envelope<'static>),
}

async fn start(
    request: &HttpRequest,
    permit: &ConversationAccess,
    submit: Submit,
) -> Result<HttpResponse, ApiError> {
    let streams =
        header(request, ACCEPT.as_str())?.is_some_and(|accepted| accepted.contains(sse::CONTENT_TYPE));
    let (viewer, key) = (
        streams.then(|| Subscriber::alone(permit.caller.credential.clone())),
        header(request, "idempotency-key")?,
    );
    client_key("Idempotency-Key", key)?;
    let submit = Submit { idempotency_key: key.map(str::to_owned), viewer: viewer.clone(), ..submit };
    let turn = Some(permit.submit(submit).await?);
    Ok(viewer.map_or_else(|| HttpResponse::Accepted().json(WhichTurn { turn }), sse::respond))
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
    permit: ConversationAccess,
    Body(message): Body<NewMessage>,
) -> Result<HttpResponse, ApiError> {
    start(&request, &permit, message.read(&server, &permit).await?).await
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
    permit: ConversationAccess,
    Body(again): Body<Regeneration>,
) -> Result<HttpResponse, ApiError> {
    let replaces = again.message.or(last_answer(&permit).await?.map(|answer| answer.id));
    let replaces = Some(
        replaces.ok_or_else(|| ApiError::invalid("there is no turn to regenerate. Send a message first"))?,
    );
    let submit = Submit {
        text: None,
        replaces,
        backfill: again.backfill,
        ..Submit::new(permit.caller.user.clone(), "".into())
    };
    start(&request, &permit, submit).await
}

/// Ask for the rest of an answer that was cut short, as an ordinary turn
#[utoipa::path(operation_id = "continueAnswer", params(("id" = ConversationId, Path)), responses(Started))]
#[post("/api/conversations/{id}/continue")]
pub async fn continue_answer(
    request: HttpRequest,
    permit: ConversationAccess,
) -> Result<HttpResponse, ApiError> {
    let is_cut =
        |answer: Arc<Message>| answer.truncated || answer.status != Status::Done && !answer.text().is_empty();
    if !last_answer(&permit).await?.is_some_and(is_cut) {
        return Err(ApiError::new(
            ErrorKind::Conflict,
            "the last answer was not cut short. Send a message instead",
        ));
    }
    let submit =
        Submit { when_busy: WhenBusy::Reject, ..Submit::new(permit.caller.user.clone(), CONTINUE.into()) };
    start(&request, &permit, submit).await
}

/// A message that was withdrawn from the queue was never asked, so its turn does not count.
async fn last_answer(permit: &ConversationAccess) -> Result<Option<Arc<Message>>, ApiError> {
    permit.require(Access::Writer)?;
    let messages = permit.ask(Read).await?.messages;
    let is_asked = |[question, answer]: &&[Arc<Message>; 2]| {
        answer.role == Role::Assistant && question.status == Status::Done
    };
    Ok(messages.array_windows().rfind(is_asked).map(|[_, answer]| answer.clone()))
}

/// See what a message would send to the provider, without sending it
#[utoipa::path(operation_id = "previewPrompt", params(("id" = ConversationId, Path)), request_body = NewMessage, responses(
    (status = 200, description = "The first request, before it is put in the protocol's spelling", body = Prompt),
))]
#[post("/api/conversations/{id}/prompt")]
pub async fn preview(
    server: Data<Server>,
    permit: ConversationAccess,
    Body(message): Body<NewMessage>,
) -> Result<HttpResponse, ApiError> {
    let submit = message.read(&server, &permit).await?;
    let download = Download::new(&server, &permit.caller);
    // It has the whole history, whose size is not known in advance.
    let room = download.reserve(download::MAX_ROOM).await?;
    let prompt = permit.ask(Preview(submit)).await?;
    let json = download::encoded(move || download::json(&prompt)).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).streaming(download.body_of(room, json)))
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
pub async fn events(request: HttpRequest, permit: ConversationAccess) -> Result<HttpResponse, ApiError> {
    // A cursor that cannot be read is one more cursor that is not held.
    let cursor =
        header(&request, "last-event-id").ok().flatten().and_then(|id| id.trim().parse().ok()).map(EventId);
    let viewer = Subscriber::alone(permit.caller.credential.clone());
    permit.subscribe(&viewer, cursor).await?;
    Ok(sse::respond(viewer))
}

/// Stop a turn, by default the running one
#[utoipa::path(operation_id = "cancelTurn", params(("id" = ConversationId, Path)), request_body = WhichTurn, responses(
    (status = 200, description = "The turn that was stopped; null if there was none to stop", body = WhichTurn),
))]
#[post("/api/conversations/{id}/cancel")]
pub async fn cancel(
    permit: ConversationAccess,
    Body(which): Body<WhichTurn>,
) -> Result<Json<WhichTurn>, ApiError> {
    Ok(Json(WhichTurn { turn: permit.ask(Cancel(which.turn)).await? }))
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> Result<Option<&'a str>, ApiError> {
    let text = request.headers().get(name).map(|value| str::from_utf8(value.as_bytes()));
    text.transpose().map_err(|_| ApiError::invalid(format!("the header `{name}` must be UTF-8")))
}
