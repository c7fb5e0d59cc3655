//! The one access check: who is calling, and whether they may reach a conversation.
//!
//! [`guard`] stands before every route. A [`ConversationAccess`] is the only way from here to a conversation.

use std::future::{Ready, ready};
use std::sync::Arc;

use actix_web::body::BoxBody;
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderMap};
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use futures_util::future::LocalBoxFuture;

use super::error::{ApiError, ErrorKind};
use super::sign_in::{link, oidc, session};
use super::{Server, page};
use crate::accounts::Credential;
use crate::actors::{CommandError, Submit};
use crate::cluster::Cluster;
use crate::fanout::Subscriber;
use crate::model::{Access, ConversationId, EventId, TurnId, UserId, UserRole};
use crate::{actors, cluster};

const OPEN_PATHS: [&str; 6] =
    ["/", "/healthz", link::INVITATION, link::RECOVERY, oidc::LOGIN, oidc::CALLBACK];

pub fn identify(server: &Server, request: &HttpRequest) -> Result<Caller, ApiError> {
    let refuse = |message| ApiError::new(ErrorKind::Auth, message);
    let cookie;
    let token = match presented_token(request.headers()) {
        Some(token) => token,
        None => {
            cookie = request
                .cookie(session::COOKIE)
                .ok_or_else(|| refuse("sign in, or send a token as `Authorization: Bearer TOKEN`"))?;
            // A browser adds the cookie to requests from other sites too.
            if !request.method().is_safe() || request.headers().contains_key(header::UPGRADE) {
                server.site.check_origin(request)?;
            }
            cookie.value()
        }
    };
    let wrong = "the token is wrong or revoked. The owner's is the server's GREENROOM_ADMIN_TOKEN, or the `token` \
                 file in its data folder";
    let credential = server.accounts.users.identify(token).ok_or_else(|| refuse(wrong))?;
    if expected_user(request.headers()).is_some_and(|expected| expected != credential.token.user.as_str()) {
        return Err(refuse(
            "this browser has signed in as someone else since this page was loaded. Reload it",
        ));
    }
    Ok(Caller { user: credential.token.user.clone(), credential })
}

/// Whom the page that sent a request acts for. All tabs share one cookie, and any of them can replace it.
fn expected_user(headers: &HeaderMap) -> Option<&str> {
    match headers.get(session::USER_HEADER) {
        Some(value) => Some(value.to_str().unwrap_or_default()),
        None => offered_subprotocol(headers, "user."),
    }
}

fn presented_token(headers: &HeaderMap) -> Option<&str> {
    match headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()) {
        Some(value) => value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|v| v.1.trim()),
        None => offered_subprotocol(headers, "bearer."),
    }
}

/// A browser cannot set headers on a WebSocket, but it can offer a subprotocol. Returns what follows `prefix`.
fn offered_subprotocol<'a>(headers: &'a HeaderMap, prefix: &str) -> Option<&'a str> {
    let offers = headers.get(header::SEC_WEBSOCKET_PROTOCOL)?.to_str().ok()?;
    offers.split(',').find_map(|offer| offer.trim().strip_prefix(prefix))
}

#[derive(Clone)]
pub struct Caller {
    pub user: UserId,
    pub credential: Arc<Credential>,
}

impl Caller {
    fn check_token(&self) -> Result<(), ApiError> {
        match self.credential.revoked.is_cancelled() {
            true => Err(ApiError::new(ErrorKind::Auth, "the token has been revoked")),
            false => Ok(()),
        }
    }
}

/// Checks again what has been checked of `request`, since its body can arrive long after its head.
pub async fn confirm(request: &HttpRequest) -> Result<(), ApiError> {
    request.extensions().get::<Caller>().map_or(Ok(()), Caller::check_token)?;
    if request.extensions().contains::<Admin>() {
        Admin::extract(request).await?;
    }
    let Some(earlier) = request.extensions_mut().remove::<ConversationAccess>() else { return Ok(()) };
    Box::pin(earlier.renewed()).await?.require(earlier.access)
}

/// A caller who is an admin. That opens nobody's conversations.
#[derive(Clone)]
pub struct Admin(pub UserId);

impl FromRequest for Admin {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let (server, mut extensions) = (request.app_data::<Data<Server>>(), request.extensions_mut());
        let person = server
            .zip(extensions.get::<Caller>())
            .and_then(|(server, caller)| server.accounts.users.person(&caller.user));
        let admin =
            person.filter(|person| person.role == UserRole::Admin).map(|admin| Self(admin.id.clone()));
        admin.clone().map(|admin| extensions.insert(admin));
        ready(admin.ok_or_else(|| ApiError::new(ErrorKind::Forbidden, "only an admin may do this")))
    }
}

pub async fn guard(
    server: Data<Server>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if !OPEN_PATHS.contains(&request.path()) && !request.path().starts_with(page::ASSETS) {
        let current = server.cluster.check_current().await.map_err(ApiError::from);
        match current.and_then(|()| identify(&server, request.request())) {
            Ok(caller) => request.extensions_mut().insert(caller),
            Err(error) => return Ok(request.error_response(error)),
        };
    }
    next.call(request).await
}

/// A command to a conversation, and the least access that it takes.
pub trait Command: cluster::Command {
    const NEEDS: Access;
}

macro_rules! needs {
    ($($access:ident: $($command:ident),+;)+) => {$($(
        impl Command for actors::$command {
            const NEEDS: Access = Access::$access;
        }
    )+)+};
}

needs! {
    Viewer: Read, Fork;
    Writer: Preview, Cancel, Attach, Detach, Switch, OpenThread;
    Owner: Edit;
}

/// Proof of how far the caller may use one conversation.
#[derive(Clone)]
pub struct ConversationAccess {
    pub caller: Caller,
    pub conversation: ConversationId,
    pub owner: UserId,
    access: Access,
    cluster: Arc<Cluster>,
}

impl ConversationAccess {
    /// A conversation that the caller may not see looks like one that does not exist.
    pub async fn check(
        server: &Server,
        caller: Caller,
        conversation: ConversationId,
    ) -> Result<Self, ApiError> {
        let owner = server.directory.owner(conversation).await?.ok_or(CommandError::Gone)?;
        Self::check_owned(&server.cluster, caller, conversation, owner).await
    }

    async fn check_owned(
        cluster: &Arc<Cluster>,
        caller: Caller,
        conversation: ConversationId,
        owner: UserId,
    ) -> Result<Self, ApiError> {
        let access = cluster.store().access(conversation, &owner, &caller.user).await?;
        caller.check_token()?;
        Ok(Self {
            caller,
            conversation,
            owner,
            access: access.ok_or(CommandError::Gone)?,
            cluster: cluster.clone(),
        })
    }

    pub fn require(&self, needed: Access) -> Result<(), ApiError> {
        let message = || {
            format!(
                "you are this conversation's {}, and this takes its {}",
                self.access.as_str(),
                needed.as_str()
            )
        };
        if self.access >= needed { Ok(()) } else { Err(ApiError::new(ErrorKind::Forbidden, message())) }
    }

    pub async fn ask<C: Command>(&self, command: C) -> Result<C::Reply, ApiError> {
        self.require(C::NEEDS)?;
        Ok(self.cluster.ask(self.conversation, &self.owner, command).await?)
    }

    pub async fn delete(&self) -> Result<(), ApiError> {
        self.require(Access::Owner)?;
        Ok(self.cluster.delete(self.conversation, &self.owner).await?)
    }

    pub async fn submit(&self, submit: Submit) -> Result<TurnId, ApiError> {
        self.require(Access::Writer)?;
        let has_viewer = submit.viewer.is_some();
        let turn = self.cluster.submit(self.conversation, &self.owner, submit).await?;
        if has_viewer { self.renewed().await.map(|_| turn) } else { Ok(turn) }
    }

    pub async fn subscribe(&self, viewer: &Arc<Subscriber>, cursor: Option<EventId>) -> Result<(), ApiError> {
        self.cluster.subscribe(self.conversation, &self.owner, viewer, cursor).await?;
        self.renewed().await.map(drop)
    }

    /// Also for after a viewer is seated, since an eviction may have passed between the check and the seat.
    async fn renewed(&self) -> Result<Self, ApiError> {
        Self::check_owned(&self.cluster, self.caller.clone(), self.conversation, self.owner.clone()).await
    }
}

/// For the conversation that the route's `{id}` names.
impl FromRequest for ConversationAccess {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let server = request.app_data::<Data<Server>>().cloned();
        let caller = request.extensions().get::<Caller>().cloned();
        let id = request.match_info().get("id").and_then(|id| id.parse().ok());
        let request = request.clone();
        Box::pin(async move {
            let ((server, caller), id) = server.zip(caller).zip(id).ok_or(CommandError::Gone)?;
            let permit = Self::check(&server, caller, id).await?;
            request.extensions_mut().insert(permit.clone());
            Ok(permit)
        })
    }
}
