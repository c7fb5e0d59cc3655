//! Routes for the caller's own account, and for admins to add, change and remove people.

use std::sync::Arc;

use actix_web::web::{Data, Json, Path, Query, ReqData};
use actix_web::{HttpRequest, HttpResponse, delete, get, patch, post, put};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::accounts::{NewUser, UserError};
use crate::conversations::Principal;
use crate::model::{
    Allowance, AuditAction, AuditEntry, Conversation, Person, ReplyPreferences, TokenKind, UserRole,
};
use crate::notify::Topic;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::body::{Body, at_most, not_blank};
use crate::server::error::ApiError;
use crate::server::sign_in::link;
use crate::store::Write;

/// The most characters in the name of a person, a group, a token or a language.
pub const NAME_LIMIT: usize = 100;
const MAX_GROUPS: usize = 100;

/// Read who you are, and any recovery links that were made for your account
#[utoipa::path(operation_id = "readSelf", responses((status = 200, description = "You", body = Person)))]
#[get("/api/me")]
pub async fn me(server: Data<Server>, principal: ReqData<Principal>) -> Result<Json<Arc<Person>>, ApiError> {
    Ok(Json(server.accounts.users.person(&principal.user).ok_or(UserError::NoSuchPerson)?))
}

/// Read your instructions and reply language
#[utoipa::path(operation_id = "readPreferences", responses((status = 200, description = "Yours", body = ReplyPreferences)))]
#[get("/api/me/preferences")]
pub async fn preferences(server: Data<Server>, principal: ReqData<Principal>) -> Json<ReplyPreferences> {
    Json(server.accounts.users.preferences(&principal.user).replies.clone())
}

/// Set your instructions and reply language, for every later turn in the conversations that you own
#[utoipa::path(operation_id = "setPreferences", request_body = ReplyPreferences, responses((status = 204, description = "Stored")))]
#[put("/api/me/preferences")]
pub async fn update_preferences(
    server: Data<Server>,
    principal: ReqData<Principal>,
    Body(replies): Body<ReplyPreferences>,
) -> Result<HttpResponse, ApiError> {
    at_most(Conversation::INSTRUCTIONS_LIMIT, "instructions", Some(&replies.instructions))?;
    at_most(NAME_LIMIT, "reply_language", Some(&replies.reply_language))?;
    let replies = ReplyPreferences { reply_language: replies.reply_language.trim().into(), ..replies };
    server.accounts.users.update_preferences(&principal.user, |stored| stored.replies = replies).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Serialize, ToSchema)]
pub struct PersonList {
    users: Vec<Person>,
}

#[derive(Deserialize, IntoParams)]
pub struct PersonQuery {
    /// Also those who have been removed, whose names records still need. Each has `removed_at`.
    #[serde(default)]
    include_removed: bool,
}

/// List everyone, so that you can share with them
#[utoipa::path(operation_id = "listUsers", params(PersonQuery), responses((status = 200, description = "Everyone", body = PersonList)))]
#[get("/api/users")]
pub async fn list(server: Data<Server>, Query(query): Query<PersonQuery>) -> Json<PersonList> {
    let users = &server.accounts.users;
    let mut people = users.people();
    if query.include_removed {
        people.extend(users.removed_people());
    }
    let without_private_fields = |person: Arc<Person>| Person {
        // The limits that an admin has set for the person, and the record of their recovery links.
        limits: Allowance::default(),
        recoveries: Vec::new(),
        ..Person::clone(&person)
    };
    Json(PersonList { users: people.into_iter().map(without_private_fields).collect() })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPerson {
    name: String,
    #[serde(default)]
    role: UserRole,
    #[serde(default)]
    groups: Vec<String>,
    /// Gives a link that signs a browser in, once, in place of a token.
    #[serde(default)]
    invite: bool,
}

#[derive(Serialize, ToSchema)]
pub struct AddedPerson {
    #[serde(flatten)]
    person: Person,
    /// It is never shown again, and neither is `link`.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<String>,
}

/// Add a person, or invite again someone who has never signed in (admins only)
#[utoipa::path(operation_id = "addUser", request_body = NewPerson, responses((status = 201, description = "The person", body = AddedPerson)))]
#[post("/api/users")]
pub async fn add(
    server: Data<Server>,
    Admin(by): Admin,
    request: HttpRequest,
    Body(new): Body<NewPerson>,
) -> Result<HttpResponse, ApiError> {
    let new_user = NewUser {
        name: normalise_name("name", &new.name)?.into(),
        role: new.role,
        groups: read_groups(new.groups)?,
        has_unverified_name: false,
    };
    // An `Invitation` is the one-time code in a link. A `Program` token is an ordinary bearer token.
    let kind = if new.invite { TokenKind::Invitation } else { TokenKind::Program };
    let (person, secret) = server.accounts.users.add(&by, new_user, kind).await?;
    let added = if new.invite {
        AddedPerson {
            person,
            token: None,
            link: Some(link::url(&server.site.origin(&request), kind, &secret)),
        }
    } else {
        AddedPerson { person, token: Some(secret), link: None }
    };
    Ok(HttpResponse::Created().json(added))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PersonChange {
    role: Option<UserRole>,
    /// Replaces the person's groups.
    groups: Option<Vec<String>>,
    /// Replaces the person's own limits. The config file decides what these leave unset.
    limits: Option<Allowance>,
}

/// Change a person's role, groups or limits (admins only)
#[utoipa::path(operation_id = "changeUser", params(("user" = String, Path)), request_body = PersonChange, responses(
    (status = 200, description = "The person", body = Person),
))]
#[patch("/api/users/{user}")]
pub async fn change(
    server: Data<Server>,
    Admin(by): Admin,
    user: Path<String>,
    Body(new): Body<PersonChange>,
) -> Result<Json<Person>, ApiError> {
    let groups = new.groups.map(read_groups).transpose()?;
    let change = move |person: &mut Person| {
        person.role = new.role.unwrap_or(person.role);
        person.limits = new.limits.unwrap_or(person.limits);
        if let Some(groups) = groups {
            person.groups = groups;
        }
    };
    let person = server.accounts.users.change(&by, &user, change).await?;
    // A change of groups can change which cards the person may decide, so their inbox is sent again.
    server.notifier.notify(Topic::Inbox(person.id.clone()));
    Ok(Json(person))
}

/// Remove a person, ending their streams, turns and cards. What they wrote stays (admins only)
#[utoipa::path(operation_id = "removeUser", params(("user" = String, Path)), responses((status = 204, description = "Removed")))]
#[delete("/api/users/{user}")]
pub async fn remove(
    server: Data<Server>,
    Admin(by): Admin,
    user: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let id = server.accounts.users.remove(&by, &user).await?;
    // This closes the event streams that were opened with the person's tokens.
    server.conversations.evict_revoked_subscribers();
    server.conversations.stop_work_of(&id).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Delete all conversations of a person who has been removed, shared ones too (admins only)
#[utoipa::path(operation_id = "eraseConversations", params(("user" = String, Path)), responses((status = 204, description = "Deleted")))]
#[delete("/api/users/{user}/conversations")]
pub async fn erase(
    server: Data<Server>,
    Admin(by): Admin,
    user: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let person = server.accounts.users.find_removed(&user)?;
    let count = server.conversations.delete_all_of(&person.id).await?;
    let entry =
        AuditEntry::new(&by, AuditAction::Erased, &person.id, format!("conversations deleted: {count}"));
    server.store.write(Write::default().audit(&entry)).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Checks a name and puts it on one line, since in a prompt it stands before that person's message.
pub fn normalise_name(field: &str, given: &str) -> Result<String, ApiError> {
    not_blank(field, Some(given))?;
    at_most(NAME_LIMIT, field, Some(given))?;
    let name = given.split_whitespace().collect::<Vec<_>>().join(" ");
    if name.contains(char::is_control) {
        return Err(ApiError::invalid(format!("`{field}` holds a control character. Remove it")));
    }
    Ok(name)
}

/// Checks the number of groups, and normalises their names.
fn read_groups(groups: Vec<String>) -> Result<Vec<String>, ApiError> {
    if groups.len() > MAX_GROUPS {
        return Err(ApiError::invalid(format!("a person may be in at most {MAX_GROUPS} `groups`")));
    }
    groups.iter().map(|group| normalise_name("groups", group)).collect()
}
