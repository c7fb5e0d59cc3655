//! Creating, reading, changing and deleting conversations.

use std::sync::Arc;

use actix_web::http::header::ContentType;
use actix_web::web::{Data, Query, ReqData};
use actix_web::{HttpResponse, delete, get, patch, post};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::actors::{Edit, Page, Read, SwitchBranch};
use crate::conversations::Creation;
use crate::conversations::{ConversationHandle, Principal};
use crate::model::{
    Access, Conversation, ConversationId, ConversationView, MessageId, ModelChoice, Thinking,
};
use crate::server::Server;
use crate::server::body::{Body, at_most, client_key, not_blank, parameter};
use crate::server::download;
use crate::server::error::ApiError;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConversation {
    /// Default: your default, which is at first the first provider.
    provider: Option<String>,
    /// Default: the provider's first model.
    model: Option<String>,
    // Where the model's reasoning goes: apart from the answer, or inline in its text.
    thinking: Option<Thinking>,
    /// Follows the operator's system prompt.
    instructions: Option<Arc<str>>,
    /// Your own name for it, such as a tab's id. Using one again gives the same conversation.
    key: Option<Arc<str>>,
}

/// Start a conversation, or get the one that has this key
#[utoipa::path(operation_id = "createConversation", request_body = NewConversation, responses(
    (status = 201, description = "A new conversation", body = ConversationView),
    (status = 200, description = "The conversation that already had this key", body = ConversationView),
))]
#[post("/api/conversations")]
pub async fn create(
    server: Data<Server>,
    principal: ReqData<Principal>,
    Body(new): Body<NewConversation>,
) -> Result<HttpResponse, ApiError> {
    // These two fail if the field is too long. The key must also not be blank.
    client_key("key", new.key.as_deref())?;
    at_most(Conversation::INSTRUCTIONS_LIMIT, "instructions", new.instructions.as_deref())?;
    let respond_with_existing = async |id| {
        let existing = server.conversations.open(Principal::clone(&principal), id).await?;
        newest_page(&server, &existing).await
    };
    if let Some(key) = &new.key
        && let Some(id) = server.conversations.find_by_key(&principal, key).await?
    {
        return respond_with_existing(id).await;
    }

    let ModelChoice { provider, model } = server
        .providers
        .choose_for_new_conversation(&principal.user, new.provider.as_deref(), new.model.as_deref())
        .await?;
    let conversation = Conversation {
        key: new.key,
        thinking: new.thinking.unwrap_or_default(),
        instructions: new.instructions,
        ..Conversation::new(principal.user.clone(), provider, model)
    };
    match server.conversations.create(&conversation).await? {
        // A new conversation has no messages and no cards.
        Creation::Created => Ok(HttpResponse::Created().json(ConversationView::new(&conversation, &[], &[]))),
        // Another request with the same key came in between.
        Creation::KeyTaken(id) => respond_with_existing(id).await,
    }
}

#[derive(Deserialize, IntoParams)]
pub struct ReadQuery {
    /// A message's id: gives the page that ends just before it.
    before: Option<String>,
}

/// Read a conversation, with its newest messages: 200, or fewer if they come to 4 MiB
#[utoipa::path(operation_id = "readConversation", params(("id" = ConversationId, Path), ReadQuery), responses(
    (status = 200, description = "The conversation", body = ConversationView),
))]
#[get("/api/conversations/{id}")]
pub async fn read(
    server: Data<Server>,
    handle: ConversationHandle,
    Query(query): Query<ReadQuery>,
) -> Result<HttpResponse, ApiError> {
    const INVALID_BEFORE: &str = "`before` must be the id of a message in this conversation";
    let Some(before) = parameter::<MessageId>(query.before, INVALID_BEFORE)? else {
        return newest_page(&server, &handle).await;
    };
    let content = handle.stored_content();
    // The page ends with the parent of `before`.
    let last = content.message_info(before).await?.ok_or_else(|| ApiError::invalid(INVALID_BEFORE))?.parent;
    // The actor supplies all but the messages, which come from the store.
    let page = Page { messages: Vec::new(), ..handle.ask(Read).await? };
    let Some(last) = last else { return Ok(HttpResponse::Ok().json(page.view())) };
    let size = content.page_size(last).await?;
    let loading = async move { Ok(Page { messages: content.page(last).await?, ..page }) };
    respond_with_page(&server, &handle, size, loading).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationChange {
    title: Option<Arc<str>>,
    provider: Option<String>,
    /// Default, if the provider changes: its first model.
    model: Option<String>,
    /// Empty removes them.
    instructions: Option<Arc<str>>,
    /// Gives an agent, with the next message, a transcript of the turns that its session lacks.
    backfill: Option<bool>,
    /// Any finished message, such as one of `versions`. The latest branch through it becomes the current one.
    head: Option<MessageId>,
}

/// Rename a conversation, or change what its later turns use
#[utoipa::path(operation_id = "changeConversation", params(("id" = ConversationId, Path)), request_body = ConversationChange, responses(
    (status = 200, description = "The conversation as it now is", body = ConversationView),
))]
#[patch("/api/conversations/{id}")]
pub async fn edit(
    server: Data<Server>,
    handle: ConversationHandle,
    Body(change): Body<ConversationChange>,
) -> Result<HttpResponse, ApiError> {
    let ConversationChange { title, provider, model, instructions, backfill, head } = change;
    // Only the owner may change a setting, but any writer may switch branches with `head`.
    let changes_settings = title.is_some()
        || provider.is_some()
        || model.is_some()
        || instructions.is_some()
        || backfill.is_some();
    handle.require(if changes_settings { Access::Owner } else { Access::Writer })?;
    not_blank("title", title.as_deref())?;
    at_most(Conversation::TITLE_LIMIT, "title", title.as_deref())?;
    at_most(Conversation::INSTRUCTIONS_LIMIT, "instructions", instructions.as_deref())?;
    // `ask` sends a command to the conversation's actor. `Read` returns the conversation and its newest messages.
    let current = handle.ask(Read).await?.conversation;
    let provider = provider.as_deref().unwrap_or(&current.provider);
    let choice = if provider != &*current.provider || model.is_some() {
        Some(server.providers.choose(&handle.principal.user, provider, model.as_deref()).await?)
    } else {
        None
    };
    if let Some(head) = head {
        handle.ask(SwitchBranch(head)).await?;
    }
    if changes_settings {
        // `share: true` would mark the conversation as shared, which only adding a member does.
        handle.ask(Edit { title, choice, instructions, backfill, share: false }).await?;
    }
    newest_page(&server, &handle).await
}

/// Delete a conversation and its threads, cancelling their turns
#[utoipa::path(operation_id = "deleteConversation", params(("id" = ConversationId, Path)), responses(
    (status = 204, description = "Deleted"),
))]
#[delete("/api/conversations/{id}")]
pub async fn delete(handle: ConversationHandle) -> Result<HttpResponse, ApiError> {
    handle.delete().await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Responds with the conversation and its newest messages.
pub async fn newest_page(
    server: &Data<Server>,
    handle: &ConversationHandle,
) -> Result<HttpResponse, ApiError> {
    let page = handle.ask(Read).await?;
    respond_with_page(server, handle, page.size(), async { Ok(page) }).await
}

/// Responds with `page` as JSON. `size` is about how many bytes it will have. A large page is loaded only once the
/// person's download allowance has room for it.
async fn respond_with_page(
    server: &Data<Server>,
    handle: &ConversationHandle,
    size: usize,
    page: impl Future<Output = Result<Page, ApiError>> + 'static,
) -> Result<HttpResponse, ApiError> {
    if size <= download::MAX_INLINE_BYTES {
        return Ok(HttpResponse::Ok().json(page.await?.view()));
    }
    let encoding = async move {
        let page = page.await?;
        download::encoded(move || download::json(&page.view())).await
    };
    let body = server.download(&handle.principal).body(async move |output| output.send(size, encoding).await);
    Ok(HttpResponse::Ok().content_type(ContentType::json()).streaming(body))
}
