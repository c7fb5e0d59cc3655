//! Lists of conversations: a person's own, those that a search finds, and the threads of one.

use std::sync::Arc;

use actix_web::http::header::ContentType;
use actix_web::web::{Data, Query, ReqData};
use actix_web::{HttpResponse, get};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::conversations::{ConversationHandle, Principal};
use crate::conversations::{Conversations, ListPage, ListedConversation};
use crate::model::ConversationId;
use crate::server::Server;
use crate::server::body::{at_most, parameter};
use crate::server::download;
use crate::server::error::ApiError;
use crate::store::ConversationInfo;

const MAX_QUERY_CHARS: usize = 1000;
/// How many conversations a page has by default, and at most.
const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;
const WRONG_CURSOR: &str = "`cursor` must be the `next` of an earlier page";

#[derive(Deserialize, IntoParams)]
pub struct ListQuery {
    /// The `next` of the page before.
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100, value_type = Option<u32>)]
    limit: Option<String>,
    /// Only the conversations that hold this text, the one with the latest match first.
    q: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the response, which is written piece by piece")]
pub struct ConversationList {
    conversations: Vec<ListedConversation>,
    /// Null on the last page.
    next: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the response, which is written piece by piece")]
pub struct ThreadList {
    threads: Vec<ListedConversation>,
}

/// List your conversations and those shared with you, the most recently active first
#[utoipa::path(operation_id = "listConversations", params(ListQuery), responses(
    (status = 200, description = "One page", body = ConversationList),
))]
#[get("/api/conversations")]
pub async fn list(
    server: Data<Server>,
    principal: ReqData<Principal>,
    Query(query): Query<ListQuery>,
) -> Result<HttpResponse, ApiError> {
    const WRONG_LIMIT: &str = "`limit` must be a number from 1 to 1000";
    let limit = parameter(query.limit, WRONG_LIMIT)?.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(ApiError::invalid(WRONG_LIMIT));
    }
    let page = match query.q.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
        Some(text) => search(&server, &principal, text, query.cursor, limit).await?,
        None => server.conversations.list(&principal, parameter(query.cursor, WRONG_CURSOR)?, limit).await?,
    };
    // The JSON around the list is written by hand, so that the list itself can be streamed.
    let end = format!(r#"],"next":{}}}"#, serde_json::Value::from(page.next));
    respond(&server, &principal, r#"{"conversations":["#, page.conversations, end).await
}

/// List a conversation's threads, oldest first
#[utoipa::path(operation_id = "listThreads", params(("id" = ConversationId, Path)), responses(
    (status = 200, description = "Every thread", body = ThreadList),
))]
#[get("/api/conversations/{id}/threads")]
pub async fn threads(server: Data<Server>, handle: ConversationHandle) -> Result<HttpResponse, ApiError> {
    let found = handle.threads().await?;
    respond(&server, &handle.principal, r#"{"threads":["#, found, "]}".into()).await
}

/// Searches the principal's conversations for `text`. That can be slow, so it waits in the store's fair queue.
/// `cursor` is the number of results to skip.
async fn search(
    server: &Server,
    principal: &Principal,
    text: &str,
    cursor: Option<String>,
    limit: u32,
) -> Result<ListPage, ApiError> {
    at_most(MAX_QUERY_CHARS, "q", Some(text))?;
    let skip = parameter(cursor, WRONG_CURSOR)?.unwrap_or(0);
    let searching = {
        let conversations = server.conversations.clone();
        let principal = principal.clone();
        let text = text.to_owned();
        async move { Ok(conversations.search(&principal, &text, skip, limit).await?) }
    };
    server.fairness.queues.store.run(&principal.user, searching).await
}

/// Responds with the JSON of `listed`, between `start` and `end`. A large list is read and sent a batch at a time.
async fn respond(
    server: &Data<Server>,
    principal: &Principal,
    start: &'static str,
    listed: Vec<ConversationInfo>,
    end: String,
) -> Result<HttpResponse, ApiError> {
    let conversations = server.conversations.clone();
    let mut response = HttpResponse::Ok();
    response.content_type(ContentType::json());
    // A `ConversationInfo` names a conversation and gives its stored size. `encode` loads the record itself.
    if listed.iter().map(|info| info.size).sum::<usize>() <= download::MAX_INLINE_BYTES {
        return Ok(
            response.body([start.as_bytes(), &encode(conversations, listed).await?, end.as_bytes()].concat())
        );
    }
    Ok(response.streaming(server.download(principal).body(async move |output| {
        output.send_text(start).await?;
        output
            .send_batches(&listed, |info| info.size, ",", |batch| encode(conversations.clone(), batch))
            .await?;
        output.send_text(&end).await
    })))
}

/// Reads these conversations, and returns their JSON objects with commas between them.
async fn encode(
    conversations: Arc<Conversations>,
    batch: Vec<ConversationInfo>,
) -> Result<Vec<u8>, ApiError> {
    let objects: Vec<_> = conversations.load_listed(&batch).await?.iter().map(download::json).collect();
    Ok(objects.join(&b','))
}
