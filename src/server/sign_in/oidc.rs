//! Sign-in through an OpenID provider: the code flow, with PKCE.

use actix_web::http::header::LOCATION;
use actix_web::web::{Data, Query};
use actix_web::{HttpRequest, HttpResponse};
use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    TokenResponse,
};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::session;
use crate::config::Oidc;
use crate::model::{is_same_name, shorten};
use crate::protocols::client_for;
use crate::protocols::json::{strings, text};
use crate::server::error::{ApiError, ErrorKind};
use crate::server::routes::people::read_name;
use crate::server::{Server, to_the_end};

pub const LOGIN: &str = "/auth/login";
pub const CALLBACK: &str = "/auth/callback";
/// Holds the state, nonce and verifier, which ties a sign-in to the browser that began it.
const FLOW_COOKIE: &str = "greenroom-sign-in";
const FLOW_SECONDS: u64 = 600;
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub async fn login(server: Data<Server>, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let settings = settings(&server)?;
    let client = discover(settings, server.site.origin(&request)).await.map_err(upstream)?;
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let (url, state, nonce) = client
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(settings.scopes.iter().cloned().chain(["email".into()]).map(Scope::new))
        .set_pkce_challenge(challenge)
        .url();
    let flow = format!("{}.{}.{}", state.secret(), nonce.secret(), verifier.secret());
    let cookie = server.site.cookie(&request, FLOW_COOKIE, flow, FLOW_SECONDS);
    Ok(HttpResponse::SeeOther().insert_header((LOCATION, url.as_str())).cookie(cookie).finish())
}

#[derive(Deserialize)]
pub struct Returned {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

pub async fn callback(
    server: Data<Server>,
    request: HttpRequest,
    Query(returned): Query<Returned>,
) -> Result<HttpResponse, ApiError> {
    let (settings, flow) = (settings(&server)?, request.cookie(FLOW_COOKIE));
    let flow: Vec<_> = flow.iter().flat_map(|cookie| cookie.value().split('.')).collect();
    let (code, nonce, verifier) = match (&flow[..], returned.code) {
        (&[state, nonce, verifier], Some(code)) if returned.state.as_deref() == Some(state) => {
            (code, nonce, verifier)
        }
        _ => {
            let why =
                returned.error.map_or("it did not begin in this browser, or took too long".into(), |error| {
                    shorten(&error, 100)
                });
            return Err(ApiError::invalid(format!("the sign-in failed: {why}. Start again at {LOGIN}")));
        }
    };
    let claims =
        claims(settings, server.site.origin(&request), code, nonce, verifier).await.map_err(upstream)?;

    // Anyone may be able to claim an address that is not verified.
    let email = claims["email"].as_str().filter(|_| claims["email_verified"] == true);
    let groups = claims.get("groups").map(strings).or((!settings.groups.is_empty()).then(Vec::new));
    let is_listed = |listed: &[String], own: &str| listed.iter().any(|other| is_same_name(other, own));
    let by_domain = email
        .and_then(|email| email.rsplit_once('@'))
        .is_some_and(|(_, domain)| is_listed(&settings.domains, domain));
    if !by_domain && !groups.iter().flatten().any(|group| is_listed(&settings.groups, group)) {
        return Err(ApiError::new(
            ErrorKind::Forbidden,
            "your account has neither a verified address nor a group that this server admits",
        ));
    }
    let identity = serde_json::json!([settings.issuer, claims["sub"]]).to_string();
    let name = read_name(
        "name",
        &shorten(&email.map_or_else(|| format!("oidc {}", text(&claims["sub"])), Into::into), 100),
    )?;
    to_the_end(async move {
        let token = server.directory.services.roster.sign_in(&identity, name.into(), groups).await?;
        Ok(session::signed_in(session::to_the_page(), &server, &request, token))
    })
    .await
}

/// The verified ID token's claims, and any more that the provider gives for the same subject.
async fn claims(
    settings: &Oidc,
    origin: String,
    code: String,
    nonce: &str,
    verifier: &str,
) -> anyhow::Result<Value> {
    let client = discover(settings, origin).await?;
    let exchange = client
        .exchange_code(AuthorizationCode::new(code))?
        .set_pkce_verifier(PkceCodeVerifier::new(verifier.into()));
    let tokens = exchange.request_async(&fetch).await?;
    let id_token = tokens.id_token().context("it sent no ID token")?;
    id_token.claims(&client.id_token_verifier(), &Nonce::new(nonce.into()))?;
    // The library's type for the claims has no place for groups.
    let payload =
        BASE64_URL_SAFE_NO_PAD.decode(id_token.to_string().split('.').nth(1).unwrap_or_default())?;
    let mut claims: Map<String, Value> = serde_json::from_slice(&payload)?;
    if let Some(url) = client.user_info_url().map(|url| url.url()) {
        let request =
            client_for(url)?.get(url.clone()).bearer_auth(tokens.access_token().secret()).timeout(TIMEOUT);
        let more: Map<String, Value> = request.send().await?.json().await.unwrap_or_default();
        if more.get("sub") == claims.get("sub") {
            claims.extend(more);
        }
    }
    Ok(claims.into())
}

async fn discover(settings: &Oidc, origin: String) -> anyhow::Result<Client> {
    let metadata =
        CoreProviderMetadata::discover_async(IssuerUrl::new(settings.issuer.clone())?, &fetch).await?;
    let secret =
        settings.client_secret.as_ref().map(|secret| ClientSecret::new(secret.expose_secret().into()));
    let client =
        CoreClient::from_provider_metadata(metadata, ClientId::new(settings.client_id.clone()), secret);
    Ok(client.set_redirect_uri(RedirectUrl::new(origin + CALLBACK)?))
}

async fn fetch(request: openidconnect::HttpRequest) -> reqwest::Result<openidconnect::HttpResponse> {
    let mut request = reqwest::Request::try_from(request)?;
    *request.timeout_mut() = Some(TIMEOUT);
    let response = client_for(request.url())?.execute(request).await?;
    let mut converted = openidconnect::HttpResponse::default();
    (*converted.status_mut(), *converted.headers_mut()) = (response.status(), response.headers().clone());
    *converted.body_mut() = response.bytes().await?.into();
    Ok(converted)
}

fn settings(server: &Server) -> Result<&Oidc, ApiError> {
    server
        .site
        .oidc
        .as_ref()
        .ok_or_else(|| ApiError::not_found("this server has no `[oidc]`. Ask an admin for an invitation"))
}

fn upstream(error: anyhow::Error) -> ApiError {
    tracing::warn!(error = format!("{error:#}"), "an OpenID sign-in failed");
    ApiError::new(
        ErrorKind::Upstream,
        "the identity provider did not complete the sign-in. The server's log says why",
    )
}
