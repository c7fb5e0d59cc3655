//! Lists of conversations: a person's own, those that a search finds, and the threads of one.

use actix_web::http::header::ContentType;
use actix_web::web::{Data, Query, ReqData};
use actix_web::{HttpResponse, get};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::{ConversationId, Summary};
use crate::server::Server;
use crate::server::access::{Caller, ConversationAccess};
use crate::server::body::{at_most, parameter};
use crate::server::download::{self, Download};
use crate::server::error::ApiError;
use crate::store::{ConversationInfo, ListCursor, Store};

const QUERY_LIMIT: usize = 1000;
const LIST_SIZE: u32 = 100;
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
#[expect(dead_code, reason = "it only describes the response, which is written in parts")]
pub struct ConversationList {
    conversations: Vec<Listed>,
    /// Null on the last page.
    next: Option<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the response, which is written in parts")]
pub struct ThreadList {
    threads: Vec<Listed>,
}

#[derive(Serialize, ToSchema)]
pub struct Listed {
    #[serde(flatten)]
    summary: Summary,
    /// A turn is running or queued.
    running: bool,
}

/// List your conversations and those shared with you, the most recently active first
#[utoipa::path(operation_id = "listConversations", params(ListQuery), responses(
    (status = 200, description = "One page", body = ConversationList),
))]
#[get("/api/conversations")]
pub async fn conversations(
    server: Data<Server>,
    caller: ReqData<Caller>,
    Query(query): Query<ListQuery>,
) -> Result<HttpResponse, ApiError> {
    const WRONG_LIMIT: &str = "`limit` must be a number from 1 to 1000";
    let limit = parameter(query.limit, WRONG_LIMIT)?.unwrap_or(LIST_SIZE);
    if !(1..=1000).contains(&limit) {
        return Err(ApiError::invalid(WRONG_LIMIT));
    }
    let page = match query.q.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
        Some(text) => search(&server, &caller, text, query.cursor, limit).await?,
        None => most_recent(&server, &caller, query.cursor, limit).await?,
    };
    let end = format!(r#"],"next":{}}}"#, serde_json::Value::from(page.next));
    respond(&server, &caller, r#"{"conversations":["#, page.conversations, end).await
}

/// List a conversation's threads, oldest first
#[utoipa::path(operation_id = "listThreads", params(("id" = ConversationId, Path)), responses(
    (status = 200, description = "Every thread", body = ThreadList),
))]
#[get("/api/conversations/{id}/threads")]
pub async fn threads(server: Data<Server>, permit: ConversationAccess) -> Result<HttpResponse, ApiError> {
    let found = server.store.threads(permit.conversation).await?;
    respond(&server, &permit.caller, r#"{"threads":["#, found, "]}".into()).await
}

struct ListPage {
    conversations: Vec<ConversationInfo>,
    next: Option<String>,
}

async fn most_recent(
    server: &Server,
    caller: &Caller,
    cursor: Option<String>,
    limit: u32,
) -> Result<ListPage, ApiError> {
    let after = parameter(cursor, WRONG_CURSOR)?;
    let mut found = server.store.conversations(&caller.user, after, limit + 1).await?;
    let has_more = found.len() > limit as usize;
    found.truncate(limit as usize);
    let next = found.last().filter(|_| has_more).map(|last| ListCursor::from(last).to_string());
    Ok(ListPage { conversations: found, next })
}

async fn search(
    server: &Server,
    caller: &Caller,
    text: &str,
    cursor: Option<String>,
    limit: u32,
) -> Result<ListPage, ApiError> {
    at_most(QUERY_LIMIT, "q", Some(text))?;
    let start = parameter::<u32>(cursor, WRONG_CURSOR)?.unwrap_or(0) as usize;
    let end = start + limit as usize;
    let store = server.store.clone();
    let user = caller.user.clone();
    let text = text.to_owned();
    let searching = async move {
        let found = store.search(&user, &text, end + 1).await?;
        let next = (found.len() > end).then(|| end.to_string());
        let wanted: Vec<_> = found.into_iter().take(end).skip(start).collect();
        Ok(ListPage { conversations: store.conversation_infos(&wanted).await?, next })
    };
    server.fairness.queues.store.run(&caller.user, searching).await
}

/// The JSON of `listed`, between `start` and `end`. A large list is read and sent a part at a time.
async fn respond(
    server: &Data<Server>,
    caller: &Caller,
    start: &'static str,
    listed: Vec<ConversationInfo>,
    end: String,
) -> Result<HttpResponse, ApiError> {
    let store = server.store.clone();
    let mut response = HttpResponse::Ok();
    response.content_type(ContentType::json());
    if listed.iter().map(|info| info.size).sum::<usize>() <= download::SMALL {
        return Ok(response.body([start.as_bytes(), &encode(store, listed).await?, end.as_bytes()].concat()));
    }
    Ok(response.streaming(Download::new(server, caller).body(async move |output| {
        output.send_text(start).await?;
        output.send_batches(&listed, |info| info.size, ",", |batch| encode(store.clone(), batch)).await?;
        output.send_text(&end).await
    })))
}

/// The JSON of each, with commas between them.
async fn encode(store: Store, batch: Vec<ConversationInfo>) -> Result<Vec<u8>, ApiError> {
    let ids: Vec<_> = batch.iter().map(|info| info.id).collect();
    let running = store.running(&ids).await?;
    let mut items = Vec::new();
    for record in store.conversation_records(&ids).await? {
        items.push(download::json(&Listed {
            summary: Summary::from(&record),
            running: running.contains(&record.id),
        }));
    }
    Ok(items.join(&b','))
}
