//! Invitations and recovery links. Each signs one browser in, once.

use actix_web::http::StatusCode;
use actix_web::http::header::{ACCEPT, LOCATION};
use actix_web::web::{Data, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;

use super::{prompt, session};
use crate::accounts::UserError;
use crate::model::TokenKind;
use crate::notify::Topic;
use crate::server::Server;
use crate::server::error::ApiError;

pub const INVITATION: &str = "/auth/invitation";
pub const RECOVERY: &str = "/auth/recovery";

pub fn url(origin: &str, kind: TokenKind, code: &str) -> String {
    let path = if kind == TokenKind::Recovery { RECOVERY } else { INVITATION };
    format!("{origin}{path}?code={code}")
}

#[derive(Deserialize)]
pub struct LinkQuery {
    #[serde(default)]
    code: String,
}

/// Only the page's button uses the link up, since chat and mail programs open links to preview them.
pub async fn show(server: Data<Server>, request: HttpRequest, query: Query<LinkQuery>) -> HttpResponse {
    let users = &server.accounts.users;
    let title =
        if request.path() == RECOVERY { "Get back into greenroom" } else { "You are invited to greenroom" };
    let mut paragraphs = Vec::new();
    let mut controls =
        String::from(r#"<form method="post"><button type="submit" class="primary">Sign in</button></form>"#);
    if let Some((person, _)) = users.link(&query.code) {
        paragraphs.push(format!("This link signs one browser in as {}, once.", person.name));
        if let Some(cookie) = session::cookie(&server, &request).filter(|held| held.token.user != person.id) {
            let name = users.name_of(&cookie.token.user);
            paragraphs.push(format!(
                "This browser is signed in as {name}. Going on signs {name} out, in every tab. If the link is \
                 for someone else, send it to them instead."
            ));
            controls.push_str(r#"<a class="button" href="/">Keep the present account</a>"#);
        }
    } else {
        paragraphs.push("This link signs one browser in, once.".into());
    }
    prompt::page(StatusCode::OK, title, &paragraphs, &controls)
}

pub async fn accept(
    server: Data<Server>,
    request: HttpRequest,
    query: Query<LinkQuery>,
) -> Result<HttpResponse, ApiError> {
    server.site.check_origin(&request)?;
    let link = server.accounts.users.link(&query.code);
    let cookie = session::cookie(&server, &request);
    let token = match server.accounts.users.redeem(&query.code, cookie.as_deref()).await {
        Err(UserError::NoSuchLink) if is_from_a_form(&request) => {
            return Ok(HttpResponse::SeeOther().insert_header((LOCATION, "/#/expired")).finish());
        }
        token => token?,
    };
    if let Some((person, TokenKind::Recovery)) = link {
        server.notifier.notify(Topic::List(person.id.clone()));
    }
    Ok(session::signed_in(session::to_the_page(), &server, &request, token).await)
}

fn is_from_a_form(request: &HttpRequest) -> bool {
    request.headers().get(ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}
