//! Sign-in links: invitations and recovery links. Each link signs one browser in, once.
//!
//! An invitation is for a new person. A recovery link is for someone who has lost all of their tokens.

use actix_web::http::StatusCode;
use actix_web::http::header::{ACCEPT, LOCATION};
use actix_web::web::{Data, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;

use super::names::{INVITATION_PATH, RECOVERY_PATH};
use super::{prompt, session};
use crate::accounts::UserError;
use crate::model::TokenKind;
use crate::notify::Topic;
use crate::server::Server;
use crate::server::error::ApiError;

/// Builds the link that carries the one-time `code`.
pub fn url(origin: &str, kind: TokenKind, code: &str) -> String {
    let path = if kind == TokenKind::Recovery { RECOVERY_PATH } else { INVITATION_PATH };
    format!("{origin}{path}?code={code}")
}

/// The query string of a sign-in link.
#[derive(Deserialize)]
pub struct LinkQuery {
    #[serde(default)]
    code: String,
}

/// Shows the page that a link opens. Only the button on that page uses the link up, because chat and mail
/// programs open links to preview them.
pub async fn show(server: Data<Server>, request: HttpRequest, query: Query<LinkQuery>) -> HttpResponse {
    let users = &server.accounts.users;
    let title = if request.path() == RECOVERY_PATH {
        "Get back into greenroom"
    } else {
        "You are invited to greenroom"
    };
    let mut paragraphs = Vec::new();
    let mut controls =
        String::from(r#"<form method="post"><button type="submit" class="primary">Sign in</button></form>"#);
    // `link` finds the person whom the code would sign in, without using the code up.
    if let Some((person, _)) = users.link(&query.code) {
        paragraphs.push(format!("This link signs one browser in as {}, once.", person.name));
        if let Some(current) = session::cookie_credential(&server, &request)
            && current.token.user != person.id
        {
            let name = users.name_of(&current.token.user);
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

/// Handles the page's button: uses the link up, and signs the browser in.
pub async fn accept(
    server: Data<Server>,
    request: HttpRequest,
    query: Query<LinkQuery>,
) -> Result<HttpResponse, ApiError> {
    server.site.check_origin(&request)?;
    let link = server.accounts.users.link(&query.code);
    let current = session::cookie_credential(&server, &request);
    let token = match server.accounts.users.redeem(&query.code, current.as_deref()).await {
        Err(UserError::NoSuchLink) if is_form_submission(&request) => {
            return Ok(HttpResponse::SeeOther().insert_header((LOCATION, "/#/expired")).finish());
        }
        result => result?,
    };
    if let Some((person, TokenKind::Recovery)) = link {
        // This makes the person's open tabs reload their account, and so show a banner about the recovery.
        server.notifier.notify(Topic::List(person.id.clone()));
    }
    Ok(session::respond_with_session(session::redirect_to_app(), &server, &request, token).await)
}

/// Whether a browser's form sent `request`, so that an error should be shown as a page instead of JSON.
fn is_form_submission(request: &HttpRequest) -> bool {
    request.headers().get(ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}
