//! Routes that make a new conversation from an existing one: forks and threads.

use actix_web::http::StatusCode;
use actix_web::web::Data;
use actix_web::{HttpResponse, post};
use serde::Deserialize;
use utoipa::ToSchema;

use super::conversations::newest_page;
use crate::conversations::ConversationHandle;
use crate::model::{Access, ConversationId, ConversationView, MessageId};
use crate::server::Server;
use crate::server::body::{Body, not_blank};
use crate::server::error::ApiError;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFork {
    /// The copy ends with this message's turn. Default: the last finished one.
    message: Option<MessageId>,
    /// Gives an agent's new session a transcript of the copied turns.
    #[serde(default)]
    backfill: bool,
}

/// Copy a conversation, up to a message, into a new one
#[utoipa::path(operation_id = "forkConversation", params(("id" = ConversationId, Path)), request_body = NewFork, responses(
    (status = 201, description = "The copy. No turn starts, and it shares no agent session", body = ConversationView),
))]
#[post("/api/conversations/{id}/fork")]
pub async fn fork(
    server: Data<Server>,
    handle: ConversationHandle,
    Body(new): Body<NewFork>,
) -> Result<HttpResponse, ApiError> {
    let user = handle.principal.user.clone();
    let forking = async move { Ok(handle.fork(new.message, new.backfill).await?) };
    // Copying reads much of the store, so it waits in the store's fair queue.
    let copy = server.fairness.queues.store.run(&user, forking).await?;
    respond_as_created(&server, &copy).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewThread {
    /// The answer that the thread is about.
    message: MessageId,
    /// The part of it that was selected.
    quote: String,
}

/// Open a side conversation about part of an answer
#[utoipa::path(operation_id = "createThread", params(("id" = ConversationId, Path)), request_body = NewThread, responses(
    (status = 201, description = "A conversation with `parent`. Its first message carries the answer and the quote", body = ConversationView),
))]
#[post("/api/conversations/{id}/threads")]
pub async fn create_thread(
    server: Data<Server>,
    handle: ConversationHandle,
    Body(new): Body<NewThread>,
) -> Result<HttpResponse, ApiError> {
    handle.require(Access::Writer)?;
    not_blank("quote", Some(&new.quote))?;
    let thread = handle.open_thread(new.message, &new.quote).await?;
    respond_as_created(&server, &thread).await
}

/// Responds with the new conversation and its newest messages, under the status 201.
async fn respond_as_created(
    server: &Data<Server>,
    created: &ConversationHandle,
) -> Result<HttpResponse, ApiError> {
    let mut response = newest_page(server, created).await?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(response)
}
