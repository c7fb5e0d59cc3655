//! A browser's sign-in: a token of its own, in a cookie that scripts cannot read.

use std::sync::Arc;

use actix_web::http::header::LOCATION;
use actix_web::web::{Data, ReqData};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, delete, post};

use crate::accounts::{Credential, UserError};
use crate::model::{Token, TokenKind};
use crate::server::Server;
use crate::server::access::Caller;
use crate::server::error::ApiError;

pub const COOKIE: &str = "greenroom";
/// On a request, the id of the only person that it may act for. On a sign-in's response, who has signed in.
pub const USER_HEADER: &str = "greenroom-user";

/// Sign this browser in as the caller, with a cookie, or renew its session
#[utoipa::path(operation_id = "openSession", responses((status = 204, description = "The cookie is set")))]
#[post("/api/session")]
pub async fn open(
    server: Data<Server>,
    caller: ReqData<Caller>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let cookie = cookie(&server, &request);
    let token = server.accounts.users.open_session(&caller.credential, cookie.as_deref()).await?;
    let mut response = HttpResponse::NoContent();
    response.insert_header((USER_HEADER, caller.user.as_str()));
    Ok(signed_in(response, &server, &request, token).await)
}

/// Sign this browser out
#[utoipa::path(operation_id = "closeSession", responses((status = 204, description = "Every cookie of this session is void")))]
#[delete("/api/session")]
pub async fn close(
    server: Data<Server>,
    caller: ReqData<Caller>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    if caller.credential.token.kind == TokenKind::Browser {
        end(&server, &caller.credential.token).await?;
    }
    Ok(HttpResponse::NoContent().cookie(server.site.cookie(&request, COOKIE, String::new(), 0)).finish())
}

async fn end(server: &Server, token: &Token) -> Result<(), UserError> {
    server.accounts.users.revoke(&token.user, token.id).await?;
    server.directory.evict_revoked();
    Ok(())
}

/// The session that the browser which sent `request` is signed in with.
pub fn cookie(server: &Server, request: &HttpRequest) -> Option<Arc<Credential>> {
    let credential = server.accounts.users.identify(request.cookie(COOKIE)?.value())?;
    (credential.token.kind == TokenKind::Browser).then_some(credential)
}

pub fn to_the_page() -> HttpResponseBuilder {
    let mut response = HttpResponse::SeeOther();
    response.insert_header((LOCATION, "/"));
    response
}

/// Gives the browser `token` as its cookie. If that replaces another session, nobody could sign that one out
/// any more, so it ends now.
pub async fn signed_in(
    mut response: HttpResponseBuilder,
    server: &Server,
    request: &HttpRequest,
    token: String,
) -> HttpResponse {
    let session = server.accounts.users.identify(&token).map(|new| new.token.session());
    if let Some(replaced) = cookie(server, request).filter(|old| Some(old.token.session()) != session)
        && let Err(error) = end(server, &replaced.token).await
    {
        // A link has been used up by now, so the new cookie must still reach the browser.
        tracing::warn!(%error, user = %replaced.token.user, "a replaced browser session could not be ended");
    }
    let seconds = TokenKind::Browser.lifetime().unwrap_or_default().as_secs();
    response.cookie(server.site.cookie(request, COOKIE, token, seconds)).finish()
}
