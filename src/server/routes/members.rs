//! Routes for listing and changing who can see a conversation.
//!
//! A member is a person with a role in the conversation: its owner, or someone that it is shared with.

use std::sync::Arc;

use actix_web::web::{Data, Json, Path};
use actix_web::{HttpResponse, delete, get, put};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::conversations::ConversationHandle;
use crate::model::{Access, ConversationId, Member};
use crate::server::Server;
use crate::server::body::Body;
use crate::server::error::ApiError;

#[derive(Serialize, ToSchema)]
pub struct MemberList {
    members: Vec<MemberView>,
}

#[derive(Serialize, ToSchema)]
pub struct MemberView {
    #[serde(flatten)]
    member: Member,
    /// An owner who has been removed keeps their name here.
    name: Arc<str>,
}

/// List who can see a conversation, its owner first
#[utoipa::path(operation_id = "listMembers", params(("id" = ConversationId, Path)), responses(
    (status = 200, description = "Everyone with access", body = MemberList),
))]
#[get("/api/conversations/{id}/members")]
pub async fn list(server: Data<Server>, handle: ConversationHandle) -> Result<Json<MemberList>, ApiError> {
    let members = handle.members().await?;
    let users = &server.accounts.users;
    let view = |member: Member| MemberView { name: users.name_of(&member.user), member };
    Ok(Json(MemberList { members: members.into_iter().map(view).collect() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewShare {
    /// Any but `owner`.
    role: Access,
}

/// Share a conversation of yours, or change a member's role
#[utoipa::path(operation_id = "share", params(("id" = ConversationId, Path), ("user" = String, Path)), request_body = NewShare, responses(
    (status = 200, description = "The member", body = Member),
))]
#[put("/api/conversations/{id}/members/{user}")]
pub async fn share(
    handle: ConversationHandle,
    path: Path<(String, String)>,
    Body(new): Body<NewShare>,
) -> Result<Json<Member>, ApiError> {
    // The path has the conversation's id, and then the person's id or name.
    let (_, person) = path.into_inner();
    Ok(Json(handle.share(&person, new.role).await?))
}

/// Take a member's access away, ending their streams. A member may also leave
#[utoipa::path(operation_id = "unshare", params(("id" = ConversationId, Path), ("user" = String, Path)), responses(
    (status = 204, description = "They have no access"),
))]
#[delete("/api/conversations/{id}/members/{user}")]
pub async fn unshare(
    handle: ConversationHandle,
    path: Path<(String, String)>,
) -> Result<HttpResponse, ApiError> {
    let (_, person) = path.into_inner();
    handle.unshare(&person).await?;
    Ok(HttpResponse::NoContent().finish())
}
