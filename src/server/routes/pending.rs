//! Routes for open cards, the grants that decide some approvals, and the record of decisions.
//!
//! The API keeps some older names: a card is a `request` or `pending`, and a person's reply is an `answer`.

use std::sync::Arc;

use actix_web::web::{Data, Json, Path, Query, ReqData};
use actix_web::{HttpResponse, delete, get, post};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::conversations::Principal;
use crate::model::{Card, Decision, Grant, GrantId, PendingId, Settlement, TurnId, UserId};
use crate::relay::{Reply, ReplyError};
use crate::server::Server;
use crate::server::body::{Body, parameter};
use crate::server::error::ApiError;
use crate::store::Write;

const DECISIONS_PER_PAGE: u32 = 100;

#[derive(Serialize, ToSchema)]
pub struct PendingList {
    pending: Vec<Card>,
}

/// List what waits for you, oldest first
#[utoipa::path(operation_id = "listPending", responses((status = 200, description = "Every card", body = PendingList)))]
#[get("/api/pending")]
pub async fn list(
    server: Data<Server>,
    principal: ReqData<Principal>,
) -> Result<Json<PendingList>, ApiError> {
    Ok(Json(PendingList { pending: server.conversations.inbox(&principal.user).await? }))
}

/// The result of a reply that settled its card.
#[derive(Serialize, ToSchema)]
pub struct Accepted {
    // How the card ended, such as allowed, denied or answered.
    outcome: Settlement,
    /// The turn that the answer started, if the question had outlived its own.
    pub turn: Option<TurnId>,
}

/// Decide an approval, or reply to a question
#[utoipa::path(operation_id = "answerPending", params(("request" = PendingId, Path)), request_body = Reply, responses(
    (status = 200, description = "It is stored, and the agent has it", body = Accepted),
))]
#[post("/api/pending/{request}")]
pub async fn answer(
    server: Data<Server>,
    principal: ReqData<Principal>,
    id: Path<String>,
    Body(reply): Body<Reply>,
) -> Result<Json<Accepted>, ApiError> {
    let id = id.parse().map_err(|_| ReplyError::Unknown)?;
    let (outcome, turn) = server.conversations.decide(&principal, id, reply).await?;
    Ok(Json(Accepted { outcome, turn }))
}

#[derive(Serialize, ToSchema)]
pub struct GrantList {
    grants: Vec<Grant>,
}

/// List the grants that you have given
#[utoipa::path(operation_id = "listGrants", responses((status = 200, description = "Every grant", body = GrantList)))]
#[get("/api/grants")]
pub async fn grants(
    server: Data<Server>,
    principal: ReqData<Principal>,
) -> Result<Json<GrantList>, ApiError> {
    Ok(Json(GrantList { grants: server.store.grants(&principal.user).await? }))
}

/// Revoke a grant
#[utoipa::path(operation_id = "revokeGrant", params(("grant" = GrantId, Path)), responses((status = 204, description = "Revoked")))]
#[delete("/api/grants/{grant}")]
pub async fn revoke(
    server: Data<Server>,
    principal: ReqData<Principal>,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let id = id.parse::<GrantId>().ok();
    let own_grants = server.store.grants(&principal.user).await?;
    let Some(grant) = own_grants.iter().find(|grant| Some(grant.id) == id) else {
        return Err(ApiError::not_found("there is no such grant"));
    };
    server.store.write(Write::default().revoke(grant.id)).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Deserialize, IntoParams)]
pub struct DecisionQuery {
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct DecisionList {
    decisions: Vec<DecisionView>,
    /// Null on the last page.
    next: Option<PendingId>,
}

/// How one approval or question was settled.
#[derive(Serialize, ToSchema)]
pub struct DecisionView {
    // The card that was settled.
    request: Card,
    outcome: Settlement,
    /// Who answered, or whose grant did. Null if nobody did.
    by: Option<UserId>,
    /// The name of `by`, even if they have been removed.
    by_name: Option<Arc<str>>,
    /// In milliseconds since 1970.
    at: u64,
    /// The grant that answered in a person's place.
    grant: Option<GrantId>,
    /// The pattern of the approval policy that decided in a person's place.
    rule: Option<String>,
    /// The reply to a question.
    answer: Option<String>,
}

/// Read the decisions in your conversations and those that you made, the latest card first
#[utoipa::path(operation_id = "listDecisions", params(DecisionQuery), responses((status = 200, description = "One page", body = DecisionList)))]
#[get("/api/decisions")]
pub async fn decisions(
    server: Data<Server>,
    principal: ReqData<Principal>,
    Query(query): Query<DecisionQuery>,
) -> Result<Json<DecisionList>, ApiError> {
    let from = parameter(query.cursor, "`cursor` must be the `next` of an earlier page")?;
    // One more than a page is read, since its id is the cursor of the next page.
    let mut page = server.store.decisions(&principal.user, from, DECISIONS_PER_PAGE + 1).await?;
    let next = page.get(DECISIONS_PER_PAGE as usize).map(|decision| decision.request.id);
    page.truncate(DECISIONS_PER_PAGE as usize);
    let view = |decision: Decision| DecisionView {
        request: Card::from(&decision.request),
        outcome: decision.outcome,
        by_name: decision.by.as_ref().map(|by| server.accounts.users.name_of(by)),
        by: decision.by,
        at: decision.at,
        grant: decision.grant,
        rule: decision.rule,
        answer: decision.answer,
    };
    Ok(Json(DecisionList { decisions: page.into_iter().map(view).collect(), next }))
}
