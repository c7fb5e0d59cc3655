//! Sharing a conversation. Its threads follow it.

use std::sync::Arc;

use actix_web::web::{Data, Json, Path};
use actix_web::{HttpResponse, delete, get, put};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::actors::{CommandError, Edit, Read, StopWork};
use crate::cluster::unless_gone;
use crate::model::{Access, Act, AuditEntry, ConversationId, Invalidation, Member, UserId};
use crate::notify::Topic;
use crate::server::Server;
use crate::server::access::ConversationAccess;
use crate::server::body::Body;
use crate::server::error::ApiError;
use crate::store::Write;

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
pub async fn list(server: Data<Server>, permit: ConversationAccess) -> Result<Json<MemberList>, ApiError> {
    let mut members = server.store.members(permit.conversation).await?;
    members.insert(0, Member { user: permit.owner, role: Access::Owner });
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
    server: Data<Server>,
    permit: ConversationAccess,
    path: Path<(String, String)>,
    Body(new): Body<NewShare>,
) -> Result<Json<Member>, ApiError> {
    permit.require(Access::Owner)?;
    let family = family(&server, &permit).await?;
    let member = Member { user: server.accounts.users.find(&path.1)?.id.clone(), role: new.role };
    if member.role == Access::Owner || member.user == permit.owner {
        return Err(ApiError::invalid(
            "a conversation keeps its owner. Share it with someone else, as viewer, writer or approver",
        ));
    }
    for &id in &family {
        match server.cluster.ask(id, &permit.owner, Edit { share: true, ..Edit::default() }).await {
            Err(CommandError::Gone) if id != permit.conversation => {}
            marked => marked?,
        }
    }
    let entry = AuditEntry::new(
        &permit.owner,
        Act::Shared,
        permit.conversation,
        format!("{} as {}", member.user, member.role.as_str()),
    );
    server.store.write(Write::default().share(permit.conversation, &member).audit(&entry)).await?;
    server.notifier.notify(Topic::Inbox(member.user.clone()));
    server.notifier.notify(Topic::List(member.user.clone()));
    if member.role < Access::Writer {
        withdraw_queued(&server, &permit, &family, &member.user).await?;
    }
    Ok(Json(member))
}

/// Take a member's access away, ending their streams. A member may also leave
#[utoipa::path(operation_id = "unshare", params(("id" = ConversationId, Path), ("user" = String, Path)), responses(
    (status = 204, description = "They have no access"),
))]
#[delete("/api/conversations/{id}/members/{user}")]
pub async fn unshare(
    server: Data<Server>,
    permit: ConversationAccess,
    path: Path<(String, String)>,
) -> Result<HttpResponse, ApiError> {
    let user = server.accounts.users.find(&path.1)?.id.clone();
    if user != permit.caller.user {
        permit.require(Access::Owner)?;
    }
    if user == permit.owner {
        return Err(ApiError::invalid("a conversation keeps its owner. Delete it instead"));
    }
    let family = family(&server, &permit).await?;
    let entry = AuditEntry::new(&permit.caller.user, Act::Unshared, permit.conversation, user.as_str());
    let write = Write::default().unshare(permit.conversation, &user);
    let invalidation = Invalidation::Unshared { conversations: family.clone(), user: user.clone() };
    server.notifier.peers.publish(&server.store, write.audit(&entry), &invalidation).await?;
    server.directory.evict(&family, &user);
    server.notifier.notify(Topic::Inbox(user.clone()));
    server.notifier.notify(Topic::List(user.clone()));
    withdraw_queued(&server, &permit, &family, &user).await?;
    Ok(HttpResponse::NoContent().finish())
}

async fn withdraw_queued(
    server: &Server,
    permit: &ConversationAccess,
    family: &[ConversationId],
    author: &UserId,
) -> Result<(), CommandError> {
    for &id in family {
        let stop = StopWork { author: author.clone(), includes_running: false };
        unless_gone(server.cluster.ask(id, &permit.owner, stop).await)?;
    }
    Ok(())
}

/// The conversation and its threads.
async fn family(server: &Server, permit: &ConversationAccess) -> Result<Vec<ConversationId>, ApiError> {
    if permit.ask(Read).await?.conversation.parent.is_some() {
        return Err(ApiError::invalid("a thread has its parent's members. Change those"));
    }
    let threads = server.store.threads(permit.conversation).await?;
    Ok(threads.iter().map(|thread| thread.id).chain([permit.conversation]).collect())
}
