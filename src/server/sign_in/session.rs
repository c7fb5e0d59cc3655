//! Browser sessions. Each browser has a token of its own, in a cookie that scripts cannot read.
//!
//! Renewing a session gives the browser a new token of the same session. These sessions are unrelated to an agent's.

use std::sync::Arc;

use actix_web::http::header::LOCATION;
use actix_web::web::{Data, ReqData};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, delete, post};

use super::names::{SESSION_COOKIE, USER_HEADER};
use crate::accounts::{Credential, UserError};
use crate::conversations::Principal;
use crate::model::{Token, TokenKind};
use crate::server::Server;
use crate::server::error::ApiError;

/// Sign this browser in as the caller, with a cookie, or renew its session
#[utoipa::path(operation_id = "openSession", responses((status = 204, description = "The cookie is set")))]
#[post("/api/session")]
pub async fn open(
    server: Data<Server>,
    principal: ReqData<Principal>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let current = cookie_credential(&server, &request);
    let token = server.accounts.users.open_session(&principal.credential, current.as_deref()).await?;
    let mut response = HttpResponse::NoContent();
    response.insert_header((USER_HEADER, principal.user.as_str()));
    Ok(respond_with_session(response, &server, &request, token).await)
}

/// Sign this browser out
#[utoipa::path(operation_id = "closeSession", responses((status = 204, description = "Every cookie of this session is void")))]
#[delete("/api/session")]
pub async fn close(
    server: Data<Server>,
    principal: ReqData<Principal>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    if principal.credential.token.kind == TokenKind::Browser {
        revoke_session(&server, &principal.credential.token).await?;
    }
    let expired_cookie = server.site.cookie(&request, SESSION_COOKIE, String::new(), 0);
    Ok(HttpResponse::NoContent().cookie(expired_cookie).finish())
}

/// Revokes the session that `token` belongs to, and closes the streams that were opened with it.
async fn revoke_session(server: &Server, token: &Token) -> Result<(), UserError> {
    server.accounts.users.revoke(&token.user, token.id).await?;
    server.conversations.evict_revoked_subscribers();
    Ok(())
}

/// Returns the credential in the session cookie of `request`, if the browser is signed in.
pub fn cookie_credential(server: &Server, request: &HttpRequest) -> Option<Arc<Credential>> {
    let credential = server.accounts.users.identify(request.cookie(SESSION_COOKIE)?.value())?;
    (credential.token.kind == TokenKind::Browser).then_some(credential)
}

/// Starts a response that sends the browser to the web app.
pub fn redirect_to_app() -> HttpResponseBuilder {
    let mut response = HttpResponse::SeeOther();
    response.insert_header((LOCATION, "/"));
    response
}

/// Finishes `response` with `token` as the session cookie.
///
/// If the cookie replaces that of another session, the older session is revoked, since no browser could sign
/// it out any more.
pub async fn respond_with_session(
    mut response: HttpResponseBuilder,
    server: &Server,
    request: &HttpRequest,
    token: String,
) -> HttpResponse {
    let new_session = server.accounts.users.identify(&token).map(|new| new.token.session());
    if let Some(replaced) = cookie_credential(server, request)
        && Some(replaced.token.session()) != new_session
        && let Err(error) = revoke_session(server, &replaced.token).await
    {
        // A one-time link may have been used up by now, so the new cookie must reach the browser despite this
        // error.
        tracing::warn!(%error, user = %replaced.token.user, "a replaced browser session could not be ended");
    }
    let seconds = TokenKind::Browser.lifetime().unwrap_or_default().as_secs();
    response.cookie(server.site.cookie(request, SESSION_COOKIE, token, seconds)).finish()
}
