//! New conversations out of old ones: forks and detail threads.

use std::sync::Arc;

use actix_web::web::Data;
use actix_web::{HttpResponse, post};
use serde::Deserialize;
use utoipa::ToSchema;

use super::conversations::newest_page;
use crate::actors::{Fork, OpenThread, Read};
use crate::model::{
    Access, Attached, Conversation, ConversationId, ConversationView, Message, MessageId, Role,
};
use crate::notify::Topic;
use crate::server::Server;
use crate::server::access::ConversationAccess;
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
    permit: ConversationAccess,
    Body(new): Body<NewFork>,
) -> Result<HttpResponse, ApiError> {
    let source = permit.ask(Read).await?.conversation;
    let copy = Conversation {
        title: source.title.clone(),
        instructions: source.instructions.clone(),
        context_trim: source.context_trim.clone(),
        backfill: new.backfill,
        ..like(&source, &permit)
    };
    let id = copy.id;
    let forking = {
        let permit = permit.clone();
        async move { permit.ask(Fork { copy, message: new.message }).await }
    };
    server.fairness.queues.store.run(&permit.caller.user, forking).await?;
    created(&server, &permit, id).await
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
    permit: ConversationAccess,
    Body(new): Body<NewThread>,
) -> Result<HttpResponse, ApiError> {
    permit.require(Access::Writer)?;
    not_blank("quote", Some(&new.quote))?;
    let (store, page) = (&server.store, permit.ask(Read).await?);
    if page.conversation.parent.is_some() {
        return Err(ApiError::invalid("a thread has no threads of its own. Ask in this one"));
    }
    // The page has an answer that is still being written.
    let reply: Option<Arc<Message>> = match page.messages.iter().find(|message| message.id == new.message) {
        Some(reply) => Some(reply.clone()),
        None => store.message(permit.conversation, new.message).await?,
    };
    let reply = reply.filter(|reply| reply.role == Role::Assistant);
    let reply = reply
        .ok_or_else(|| ApiError::invalid("`message` must be the id of an answer in this conversation"))?;

    let quote = crate::turn::quote(reply.text(), &new.quote);
    let thread = Conversation {
        parent: Some(permit.conversation),
        about: Some(reply.id),
        owner: permit.owner.clone(),
        ..like(&page.conversation, &permit)
    };
    let id = thread.id;
    permit.ask(OpenThread { thread, quote: Attached { items: vec![quote], ..Attached::default() } }).await?;
    created(&server, &permit, id).await
}

/// An empty conversation of the caller's, with the same provider.
fn like(source: &Conversation, permit: &ConversationAccess) -> Conversation {
    let new = Conversation::new(permit.caller.user.clone(), source.provider.clone(), source.model.clone());
    Conversation { thinking: source.thinking, ..new }
}

async fn created(
    server: &Data<Server>,
    permit: &ConversationAccess,
    id: ConversationId,
) -> Result<HttpResponse, ApiError> {
    server.notifier.notify(Topic::List(permit.caller.user.clone()));
    let mut response =
        newest_page(server, &ConversationAccess::check(server, permit.caller.clone(), id).await?).await?;
    *response.status_mut() = actix_web::http::StatusCode::CREATED;
    Ok(response)
}
