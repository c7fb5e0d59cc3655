//! Sign-in through an OpenID provider: the code flow, with PKCE. `claims` decides who gets in.

use actix_web::http::header::LOCATION;
use actix_web::web::{Data, Query};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use indexmap::IndexSet;
use openidconnect::core::{CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreProviderMetadata};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    TokenResponse,
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::claims::{Admitted, Claims};
use super::{prompt, session};
use crate::config::Oidc;
use crate::model::shorten;
use crate::protocols::client_for;
use crate::server::Server;
use crate::server::detach::to_the_end;
use crate::server::error::{ApiError, ErrorKind};

pub const LOGIN: &str = "/auth/login";
pub const CALLBACK: &str = "/auth/callback";
/// Holds the [`Flow`], which ties a sign-in to the browser that began it.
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

/// A sign-in in progress.
#[derive(Serialize, Deserialize)]
struct Flow {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    options: LoginOptions,
}

impl Flow {
    fn of(request: &HttpRequest) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(request.cookie(FLOW_COOKIE)?.value()).ok()?)
            .ok()
    }

    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).expect("a flow holds only text and flags"))
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoginOptions {
    /// Has the provider ask who is signing in, even if it knows.
    other_account: bool,
    /// Leaves out the `profile` scope, which the provider has refused.
    without_profile: bool,
}

#[derive(Deserialize)]
pub struct Returned {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

pub async fn login(
    server: Data<Server>,
    request: HttpRequest,
    Query(options): Query<LoginOptions>,
) -> HttpResponse {
    begin(&server, &request, options).await.unwrap_or_else(|error| refusal(&server, &error))
}

pub async fn callback(
    server: Data<Server>,
    request: HttpRequest,
    Query(returned): Query<Returned>,
) -> HttpResponse {
    let finishing = to_the_end(finish(server.clone(), request, returned));
    finishing.await.unwrap_or_else(|error| refusal(&server, &error))
}

/// A browser is sent to these routes, so an error is a page with a way on from it.
fn refusal(server: &Server, error: &ApiError) -> HttpResponse {
    let mut controls = String::new();
    if server.site.oidc.is_some() {
        controls = format!(
            r#"<a class="button primary" href="{LOGIN}">Try again</a><a class="button" href="{LOGIN}?other_account=true">Use another account</a>"#
        );
    }
    controls.push_str(r#"<a class="button" href="/">Back to the sign-in page</a>"#);
    prompt::page(
        error.status_code(),
        "You could not be signed in",
        &[format!("The reason: {error}.")],
        &controls,
    )
}

async fn begin(
    server: &Server,
    request: &HttpRequest,
    options: LoginOptions,
) -> Result<HttpResponse, ApiError> {
    let settings = settings(server)?;
    let client = discover(settings, server.site.origin(request)).await.map_err(upstream)?;
    let mut scopes = IndexSet::from(["email"]);
    // Entra and Authentik send a name only with this scope, and Authentik its groups too.
    if !options.without_profile {
        scopes.insert("profile");
    }
    scopes.extend(settings.scopes.iter().map(String::as_str));
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let mut authorization = client
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(scopes.into_iter().map(|scope| Scope::new(scope.into())))
        .set_pkce_challenge(challenge);
    if options.other_account {
        // Google has no `login`, and most others have no `select_account`.
        let prompt = if settings.is_google() { CoreAuthPrompt::SelectAccount } else { CoreAuthPrompt::Login };
        authorization = authorization.add_prompt(prompt);
    }
    let (url, state, nonce) = authorization.url();
    let flow = Flow { state, nonce, verifier, options };
    let cookie = server.site.cookie(request, FLOW_COOKIE, flow.encode(), FLOW_SECONDS);
    Ok(HttpResponse::SeeOther().insert_header((LOCATION, url.as_str())).cookie(cookie).finish())
}

async fn finish(
    server: Data<Server>,
    request: HttpRequest,
    returned: Returned,
) -> Result<HttpResponse, ApiError> {
    let settings = settings(&server)?;
    let flow = Flow::of(&request)
        .filter(|flow| returned.state.as_ref() == Some(flow.state.secret()))
        .ok_or_else(|| ApiError::invalid("the sign-in did not begin in this browser, or took too long"))?;
    let Some(code) = returned.code else {
        let error = shorten(returned.error.as_deref().unwrap_or("no code"), 100);
        if error == "invalid_scope" && !flow.options.without_profile {
            return begin(&server, &request, LoginOptions { without_profile: true, ..flow.options }).await;
        }
        let description = returned.error_description.map(|text| shorten(&text, 500));
        tracing::warn!(error, description, "the identity provider refused a sign-in");
        return Err(ApiError::invalid(format!("the identity provider answered {error:?}")));
    };
    let claims = claims(settings, server.site.origin(&request), code, flow).await.map_err(upstream)?;
    let Admitted { person, update_groups } = claims.admit(settings).map_err(|reasons| {
        let reasons = reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        tracing::warn!(sub = claims.subject(), "an OpenID sign-in was refused: {reasons}");
        let message = "your account has neither a verified address nor a group that this server admits. \
                       The server's log tells its admins what is missing";
        ApiError::new(ErrorKind::Forbidden, message)
    })?;
    let identity = serde_json::json!([settings.issuer, claims.subject()]).to_string();
    let cookie = session::cookie(&server, &request);
    let users = &server.accounts.users;
    let token = users.sign_in(&identity, person, update_groups, cookie.as_deref()).await?;
    Ok(session::signed_in(session::to_the_page(), &server, &request, token).await)
}

/// The verified ID token's claims, and any more that the provider gives for the same subject.
async fn claims(settings: &Oidc, origin: String, code: String, flow: Flow) -> anyhow::Result<Claims> {
    let client = discover(settings, origin).await?;
    let exchange = client.exchange_code(AuthorizationCode::new(code))?.set_pkce_verifier(flow.verifier);
    let tokens = exchange.request_async(&fetch).await?;
    let id_token = tokens.id_token().context("it sent no ID token")?;
    id_token.claims(&client.id_token_verifier(), &flow.nonce)?;
    // The library's type for the claims has no place for groups.
    let payload =
        BASE64_URL_SAFE_NO_PAD.decode(id_token.to_string().split('.').nth(1).unwrap_or_default())?;
    let mut claims = Claims { id_token: serde_json::from_slice(&payload)?, user_info: Map::new() };
    if let Some(url) = client.user_info_url().map(|url| url.url()) {
        let request =
            client_for(url)?.get(url.clone()).bearer_auth(tokens.access_token().secret()).timeout(TIMEOUT);
        let more: Map<String, Value> = request.send().await?.json().await.unwrap_or_default();
        if more.get("sub") == claims.id_token.get("sub") {
            claims.user_info = more;
        }
    }
    Ok(claims)
}

async fn discover(settings: &Oidc, origin: String) -> anyhow::Result<Client> {
    let metadata = CoreProviderMetadata::discover_async(IssuerUrl::new(settings.issuer.clone())?, &fetch)
        .await
        .context(
            "discovery failed. `oidc.issuer` must be exactly the `issuer` that the provider publishes",
        )?;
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
    server.site.oidc.as_ref().ok_or_else(|| ApiError::not_found("this server has no single sign-on"))
}

fn upstream(error: anyhow::Error) -> ApiError {
    tracing::warn!(error = format!("{error:#}"), "an OpenID sign-in failed");
    ApiError::new(
        ErrorKind::Upstream,
        "the identity provider did not complete the sign-in. The server's log says why",
    )
}
