//! Finds out who is calling, and provides the extractors that demand more: an admin, or access to a conversation.
//!
//! [`guard`] runs before every route, so a route is closed to strangers unless [`OPEN_PATHS`] lists it.

use std::future::{Ready, ready};

use actix_web::body::BoxBody;
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderMap};
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use futures_util::future::LocalBoxFuture;

use super::Server;
use super::error::{ApiError, ErrorKind};
use super::sign_in::names::{
    CALLBACK_PATH, INVITATION_PATH, LOGIN_PATH, RECOVERY_PATH, SESSION_COOKIE, USER_HEADER,
};
use crate::actors::CommandError;
use crate::conversations::{ConversationError, ConversationHandle, Principal};
use crate::model::{UserId, UserRole};

/// The web app's files are under this path, and need no token.
pub const ASSETS_PREFIX: &str = "/assets/";
/// The other paths that need no token.
const OPEN_PATHS: [&str; 6] = ["/", "/healthz", INVITATION_PATH, RECOVERY_PATH, LOGIN_PATH, CALLBACK_PATH];

/// Finds the caller from the request's token, or else from its session cookie.
pub fn identify(server: &Server, request: &HttpRequest) -> Result<Principal, ApiError> {
    let refuse = |message| ApiError::new(ErrorKind::Auth, message);
    let cookie;
    let token = match presented_token(request.headers()) {
        Some(token) => token,
        None => {
            cookie = request
                .cookie(SESSION_COOKIE)
                .ok_or_else(|| refuse("sign in, or send a token as `Authorization: Bearer TOKEN`"))?;
            // A browser adds the cookie to requests from other sites too.
            if !request.method().is_safe() || request.headers().contains_key(header::UPGRADE) {
                server.site.check_origin(request)?;
            }
            cookie.value()
        }
    };
    let wrong_token = "the token is wrong or revoked. The owner's is the server's GREENROOM_ADMIN_TOKEN, or the \
                       `token` file in its data folder";
    let credential = server.accounts.users.identify(token).ok_or_else(|| refuse(wrong_token))?;
    if expected_user(request.headers()).is_some_and(|expected| expected != credential.token.user.as_str()) {
        return Err(refuse(
            "this browser has signed in as someone else since this page was loaded. Reload it",
        ));
    }
    Ok(Principal::new(credential))
}

/// The user that the page which sent this request believes is signed in. All tabs share one cookie, and any of them
/// can replace it with another person's.
fn expected_user(headers: &HeaderMap) -> Option<&str> {
    match headers.get(USER_HEADER) {
        Some(value) => Some(value.to_str().unwrap_or_default()),
        None => offered_subprotocol(headers, "user."),
    }
}

/// The bearer token in the `Authorization` header, or among the subprotocols of a WebSocket.
fn presented_token(headers: &HeaderMap) -> Option<&str> {
    match headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()) {
        Some(value) => value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim()),
        None => offered_subprotocol(headers, "bearer."),
    }
}

/// A browser cannot set headers on a WebSocket, but it can offer a subprotocol. Returns what follows `prefix`.
fn offered_subprotocol<'a>(headers: &'a HeaderMap, prefix: &str) -> Option<&'a str> {
    let offers = headers.get(header::SEC_WEBSOCKET_PROTOCOL)?.to_str().ok()?;
    offers.split(',').find_map(|offer| offer.trim().strip_prefix(prefix))
}

/// Repeats the checks that `request` has passed. Its body can arrive long after its head, and the caller may have
/// lost their token or their role in between.
pub async fn confirm(request: &HttpRequest) -> Result<(), ApiError> {
    if request.extensions().get::<Principal>().is_some_and(Principal::is_revoked) {
        return Err(ConversationError::TokenRevoked.into());
    }
    if request.extensions().contains::<Admin>() {
        Admin::extract(request).await?;
    }
    let handle = request.extensions_mut().remove::<ConversationHandle>();
    if let Some(handle) = handle {
        Box::pin(handle.check_role_unchanged()).await?;
    }
    Ok(())
}

/// Extracts the id of the caller, who must be an admin. Being an admin gives no access to anyone's conversations.
#[derive(Clone)]
pub struct Admin(pub UserId);

impl FromRequest for Admin {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let server = request.app_data::<Data<Server>>();
        let principal = request.extensions().get::<Principal>().cloned();
        if let Some(server) = server
            && let Some(principal) = principal
            && server
                .accounts
                .users
                .person(&principal.user)
                .is_some_and(|person| person.role == UserRole::Admin)
        {
            // This tells `confirm` to check the role again.
            request.extensions_mut().insert(Self(principal.user.clone()));
            return ready(Ok(Self(principal.user)));
        }
        ready(Err(ApiError::new(ErrorKind::Forbidden, "only an admin may do this")))
    }
}

/// Middleware that refuses a request without a valid token, and records the [`Principal`] of any other.
pub async fn guard(
    server: Data<Server>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if !OPEN_PATHS.contains(&request.path()) && !request.path().starts_with(ASSETS_PREFIX) {
        // This fails on a node whose cached tokens may be out of date.
        let may_serve = server.cluster.check_may_serve().await.map_err(ApiError::from);
        match may_serve.and_then(|()| identify(&server, request.request())) {
            Ok(principal) => request.extensions_mut().insert(principal),
            Err(error) => return Ok(request.error_response(error)),
        };
    }
    next.call(request).await
}

/// Opens the conversation that the route's `{id}` names. A malformed id gets the same 404 as an unknown one.
impl FromRequest for ConversationHandle {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let server = request.app_data::<Data<Server>>().cloned();
        let principal = request.extensions().get::<Principal>().cloned();
        let id = request.match_info().get("id").and_then(|id| id.parse().ok());
        let request = request.clone();
        Box::pin(async move {
            // `Gone` is the 404 "there is no such conversation".
            let server = server.ok_or(CommandError::Gone)?;
            let principal = principal.ok_or(CommandError::Gone)?;
            let id = id.ok_or(CommandError::Gone)?;
            let handle = server.conversations.open(principal, id).await?;
            // This tells `confirm` to check the access again.
            request.extensions_mut().insert(handle.clone());
            Ok(handle)
        })
    }
}
