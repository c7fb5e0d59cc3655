//! A browser's sign-in: a token of its own, in a cookie that scripts cannot read.

use actix_web::http::header::{ACCEPT, ContentType, LOCATION};
use actix_web::web::{Data, Query, ReqData};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, delete, post};
use serde::Deserialize;

use crate::actors::RosterError;
use crate::model::TokenKind;
use crate::server::access::Caller;
use crate::server::error::ApiError;
use crate::server::{Server, to_the_end};

pub const COOKIE: &str = "greenroom";
pub const INVITATION: &str = "/auth/invitation";

/// Sign this browser in as the caller, with a cookie
#[utoipa::path(operation_id = "openSession", responses((status = 204, description = "The cookie is set")))]
#[post("/api/session")]
pub async fn open(
    server: Data<Server>,
    caller: ReqData<Caller>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    to_the_end(async move {
        let token = server.directory.services.roster.open_session(&caller.user).await?;
        Ok(signed_in(HttpResponse::NoContent(), &server, &request, token))
    })
    .await
}

/// Sign this browser out
#[utoipa::path(operation_id = "closeSession", responses((status = 204, description = "The cookie is void")))]
#[delete("/api/session")]
pub async fn close(
    server: Data<Server>,
    caller: ReqData<Caller>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    to_the_end(async move {
        if caller.credential.token.kind == TokenKind::Browser {
            server
                .directory
                .services
                .roster
                .revoke(&caller.user, &caller.credential.token.id.to_string())
                .await?;
            server.directory.evict_revoked();
        }
        Ok(HttpResponse::NoContent().cookie(server.site.cookie(&request, COOKIE, String::new(), 0)).finish())
    })
    .await
}

/// Only its button uses the invitation up, since chat and mail programs open links to preview them.
pub async fn invitation() -> HttpResponse {
    HttpResponse::Ok().content_type(ContentType::html()).body(include_str!("../../../web/invitation.html"))
}

#[derive(Deserialize)]
pub struct Invitation {
    code: String,
}

pub async fn accept(
    server: Data<Server>,
    request: HttpRequest,
    invited: Query<Invitation>,
) -> Result<HttpResponse, ApiError> {
    server.site.check_origin(&request)?;
    to_the_end(async move {
        match server.directory.services.roster.redeem(&invited.code).await {
            Err(RosterError::NoSuchInvitation) if is_from_a_form(&request) => {
                Ok(HttpResponse::SeeOther().insert_header((LOCATION, "/#/expired")).finish())
            }
            token => Ok(signed_in(to_the_page(), &server, &request, token?)),
        }
    })
    .await
}

fn is_from_a_form(request: &HttpRequest) -> bool {
    request.headers().get(ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}

pub fn to_the_page() -> HttpResponseBuilder {
    let mut response = HttpResponse::SeeOther();
    response.insert_header((LOCATION, "/"));
    response
}

pub fn signed_in(
    mut response: HttpResponseBuilder,
    server: &Server,
    request: &HttpRequest,
    token: String,
) -> HttpResponse {
    let seconds = TokenKind::Browser.lifetime().unwrap_or_default().as_secs();
    response.cookie(server.site.cookie(request, COOKIE, token, seconds)).finish()
}
