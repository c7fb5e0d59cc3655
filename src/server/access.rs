//! The one access check: who is calling, and whether they may reach a conversation.
//!
//! [`guard`] stands before every route. A [`Permit`] is the only way from here to a conversation.

use std::sync::Arc;

use actix::{Handler, Message};
use actix_web::body::BoxBody;
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderMap};
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use futures_util::future::LocalBoxFuture;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Server;
use super::error::{ApiError, ErrorKind};
use crate::actors::{ConversationActor, Directory, Refusal};
use crate::model::{ConversationId, UserId};

pub const OPEN_PATHS: [&str; 2] = ["/", "/healthz"];

/// Knows which token is whose.
pub struct Gate {
    owner: UserId,
    owner_digest: [u8; 32],
}

impl Gate {
    pub fn new(owner_token: &SecretString) -> Self {
        Self { owner: UserId::owner(), owner_digest: Sha256::digest(owner_token.expose_secret()).into() }
    }

    fn identify(&self, headers: &HeaderMap) -> Result<Caller, ApiError> {
        let refuse = |message| ApiError::new(ErrorKind::Auth, message);
        let token = presented_token(headers)
            .ok_or_else(|| refuse("send a token as `Authorization: Bearer TOKEN`"))?;
        match Sha256::digest(token)[..].ct_eq(&self.owner_digest).into() {
            true => Ok(Caller(self.owner.clone())),
            false => Err(refuse(
                "the token is wrong. Use the server's GREENROOM_ADMIN_TOKEN, or the `token` file in its data folder",
            )),
        }
    }
}

/// A browser cannot set headers on a WebSocket, but it can offer a subprotocol.
fn presented_token(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match text(header::AUTHORIZATION) {
        Some(value) => value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|v| v.1.trim()),
        None => text(header::SEC_WEBSOCKET_PROTOCOL)?
            .split(',')
            .find_map(|offer| offer.trim().strip_prefix("bearer.")),
    }
}

#[derive(Clone)]
pub struct Caller(pub UserId);

pub async fn guard(
    server: Data<Server>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if !OPEN_PATHS.contains(&request.path()) {
        let caller = server.gate.identify(request.headers())?;
        request.extensions_mut().insert(caller);
    }
    next.call(request).await
}

/// Proof that the caller may use one conversation.
pub struct Permit {
    pub caller: UserId,
    pub conversation: ConversationId,
    owner: UserId,
    directory: Arc<Directory>,
}

impl Permit {
    /// A conversation that the caller may not see looks like one that does not exist.
    pub async fn check(
        server: &Server,
        Caller(caller): Caller,
        conversation: ConversationId,
    ) -> Result<Self, ApiError> {
        let owner = server
            .directory
            .owner(conversation)
            .await?
            .filter(|owner| *owner == caller)
            .ok_or(Refusal::Gone)?;
        Ok(Self { caller, conversation, owner, directory: server.directory.clone() })
    }

    pub async fn ask<M, T>(&self, command: M) -> Result<T, ApiError>
    where
        M: Message<Result = Result<T, Refusal>> + Clone + Send + 'static,
        T: Send,
        ConversationActor: Handler<M>,
    {
        Ok(self.directory.ask(self.conversation, &self.owner, command).await?)
    }
}

/// For the conversation that the route's `{id}` names.
impl FromRequest for Permit {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let server = request.app_data::<Data<Server>>().cloned();
        let caller = request.extensions().get::<Caller>().cloned();
        let id = request.match_info().get("id").and_then(|id| id.parse().ok());
        Box::pin(async move {
            let ((server, caller), id) = server.zip(caller).zip(id).ok_or(Refusal::Gone)?;
            Self::check(&server, caller, id).await
        })
    }
}
