//! Routes for a person's access tokens: listing, issuing and revoking them, and recovery links for someone who has
//! lost them all.

use actix_web::web::{Data, Json, Path, ReqData};
use actix_web::{HttpRequest, HttpResponse, delete, get, post};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::people::normalise_name;
use crate::accounts::UserError;
use crate::conversations::Principal;
use crate::model::{Token, TokenId, TokenKind};
use crate::notify::Topic;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::body::Body;
use crate::server::error::ApiError;
use crate::server::sign_in::link;

#[derive(Serialize, ToSchema)]
pub struct TokenList {
    tokens: Vec<TokenView>,
}

#[derive(Serialize, ToSchema)]
pub struct TokenView {
    id: TokenId,
    name: String,
    // What the token is for: a program, a browser, or a sign-in link.
    kind: TokenKind,
    created_at: u64,
}

/// List your tokens. A browser's session is listed once, as its latest renewal
#[utoipa::path(operation_id = "listTokens", responses((status = 200, description = "Oldest first", body = TokenList)))]
#[get("/api/tokens")]
pub async fn list(server: Data<Server>, principal: ReqData<Principal>) -> Json<TokenList> {
    let tokens = server.accounts.users.tokens(&principal.user);
    // Tokens come oldest first, so each renewal of a browser session replaces the one before it in the map.
    // `session()` is an id that a browser's token shares with its renewals. Any other token has its own.
    let latest: IndexMap<_, _> = tokens
        .into_iter()
        .filter(|token| !token.has_expired())
        .map(|token| (token.session(), token))
        .collect();
    let view = |Token { id, name, kind, .. }| TokenView { id, name, kind, created_at: id.created_at() };
    Json(TokenList { tokens: latest.into_values().map(view).collect() })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    name: String,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedToken {
    id: TokenId,
    /// Shown only here.
    token: String,
}

/// Make a token that acts as you
#[utoipa::path(operation_id = "makeToken", request_body = NewToken, responses((status = 201, description = "The token", body = IssuedToken)))]
#[post("/api/tokens")]
pub async fn issue(
    server: Data<Server>,
    principal: ReqData<Principal>,
    Body(new): Body<NewToken>,
) -> Result<HttpResponse, ApiError> {
    let name = normalise_name("name", &new.name)?;
    let (id, token) = server.accounts.users.issue(&principal.credential, &name).await?;
    Ok(HttpResponse::Created().json(IssuedToken { id, token }))
}

/// Revoke one of your tokens, ending its streams
#[utoipa::path(operation_id = "revokeToken", params(("token" = TokenId, Path)), responses((status = 204, description = "Revoked")))]
#[delete("/api/tokens/{token}")]
pub async fn revoke(
    server: Data<Server>,
    principal: ReqData<Principal>,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let id = id.parse().map_err(|_| UserError::NoSuchToken)?;
    server.accounts.users.revoke(&principal.user, id).await?;
    server.conversations.evict_revoked_subscribers();
    Ok(HttpResponse::NoContent().finish())
}

/// End all of a person's tokens, browser sessions and unused links, with their streams (admins only)
#[utoipa::path(operation_id = "endTokens", params(("user" = String, Path)), responses((status = 204, description = "Ended")))]
#[delete("/api/users/{user}/tokens")]
pub async fn end_all(
    server: Data<Server>,
    Admin(by): Admin,
    user: Path<String>,
) -> Result<HttpResponse, ApiError> {
    server.accounts.users.end_tokens(&by, &user).await?;
    server.conversations.evict_revoked_subscribers();
    Ok(HttpResponse::NoContent().finish())
}

#[derive(Serialize, ToSchema)]
pub struct RecoveryLink {
    /// Shown only here. It signs one browser in, once, within an hour.
    link: String,
}

/// Make a link that lets a locked-out person back in. They are told (only with the server's own token)
#[utoipa::path(operation_id = "makeRecoveryLink", params(("user" = String, Path)), responses(
    (status = 201, description = "The link", body = RecoveryLink),
))]
#[post("/api/users/{user}/recovery")]
pub async fn make_recovery_link(
    server: Data<Server>,
    principal: ReqData<Principal>,
    request: HttpRequest,
    user: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let (user, code) = server.accounts.users.make_recovery_link(&principal.credential, &user).await?;
    // This makes the person's open tabs reload their account, and so show that a link was made.
    server.notifier.notify(Topic::List(user));
    let link = link::url(&server.site.origin(&request), TokenKind::Recovery, &code);
    Ok(HttpResponse::Created().json(RecoveryLink { link }))
}
