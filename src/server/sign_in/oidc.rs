//! Single sign-on through an OpenID provider, by the authorization code flow with PKCE.
//!
//! This file talks to the identity provider. `claims` decides from what the provider says who gets in.

use std::time::Duration;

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
use super::names::{CALLBACK_PATH, LOGIN_PATH};
use super::{prompt, session};
use crate::config::Oidc;
use crate::model::shorten;
use crate::protocols::client_for;
use crate::server::Server;
use crate::server::detach::to_the_end;
use crate::server::error::{ApiError, ErrorKind};

/// The cookie that holds the [`LoginState`], which ties a sign-in to the browser that began it.
const LOGIN_COOKIE: &str = "greenroom-sign-in";
/// How long a person has to sign in at the identity provider.
const LOGIN_COOKIE_SECONDS: u64 = 600;
/// The time limit of each request to the identity provider.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How much is kept of the error code and the description that come back in the callback's query string.
const MAX_ERROR_CHARS: usize = 100;
const MAX_DESCRIPTION_CHARS: usize = 500;

/// An OpenID client as discovery configures it: it has an authorization endpoint, and may have token and
/// UserInfo endpoints.
type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The secrets and options of a sign-in in progress. The browser keeps them, so any node can finish it.
#[derive(Serialize, Deserialize)]
struct LoginState {
    /// Must come back in the callback's query string.
    state: CsrfToken,
    /// Must come back in the ID token.
    nonce: Nonce,
    /// Sent with the code, to prove that whoever redeems the code also began the sign-in.
    verifier: PkceCodeVerifier,
    options: LoginOptions,
}

impl LoginState {
    fn from_cookie(request: &HttpRequest) -> Option<Self> {
        let cookie = request.cookie(LOGIN_COOKIE)?;
        let json = BASE64_URL_SAFE_NO_PAD.decode(cookie.value()).ok()?;
        serde_json::from_slice(&json).ok()
    }

    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).expect("the state holds only text and flags"))
    }
}

/// The query string of the login route.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoginOptions {
    /// Makes the provider ask who is signing in, even if someone is signed in there already.
    other_account: bool,
    /// Leaves out the `profile` scope, after the provider has refused that scope.
    without_profile: bool,
}

/// The query string with which the identity provider sends the browser back: a code, or an error.
#[derive(Deserialize)]
pub struct CallbackQuery {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

/// Starts a sign-in.
pub async fn login(
    server: Data<Server>,
    request: HttpRequest,
    Query(options): Query<LoginOptions>,
) -> HttpResponse {
    redirect_to_provider(&server, &request, options).await.unwrap_or_else(|error| error_page(&server, &error))
}

/// Finishes a sign-in. The work goes on if the browser disconnects, since a change to the users must not be
/// cancelled part-way.
pub async fn callback(
    server: Data<Server>,
    request: HttpRequest,
    Query(query): Query<CallbackQuery>,
) -> HttpResponse {
    let finishing = to_the_end(complete_sign_in(server.clone(), request, query));
    finishing.await.unwrap_or_else(|error| error_page(&server, &error))
}

/// Shows `error` as a page with buttons to try again, since a person's browser visits these routes.
fn error_page(server: &Server, error: &ApiError) -> HttpResponse {
    let mut controls = String::new();
    if server.site.oidc.is_some() {
        controls = format!(
            r#"<a class="button primary" href="{LOGIN_PATH}">Try again</a><a class="button" href="{LOGIN_PATH}?other_account=true">Use another account</a>"#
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

/// Sends the browser to the identity provider, with a new [`LoginState`] in its cookie.
async fn redirect_to_provider(
    server: &Server,
    request: &HttpRequest,
    options: LoginOptions,
) -> Result<HttpResponse, ApiError> {
    let settings = settings(server)?;
    let client = discover(settings, server.site.origin(request)).await.map_err(provider_error)?;
    let mut scopes = IndexSet::from(["email"]);
    // Entra and Authentik send a name only with the `profile` scope. Authentik also needs it to send groups.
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
        // Google does not support `prompt=login`, and most others do not support `select_account`.
        let prompt = if settings.is_google() { CoreAuthPrompt::SelectAccount } else { CoreAuthPrompt::Login };
        authorization = authorization.add_prompt(prompt);
    }
    let (url, state, nonce) = authorization.url();
    let login_state = LoginState { state, nonce, verifier, options };
    let cookie = server.site.cookie(request, LOGIN_COOKIE, login_state.encode(), LOGIN_COOKIE_SECONDS);
    Ok(HttpResponse::SeeOther().insert_header((LOCATION, url.as_str())).cookie(cookie).finish())
}

/// Checks that this browser began the sign-in, fetches the person's claims, and opens a session if the claims
/// admit them.
async fn complete_sign_in(
    server: Data<Server>,
    request: HttpRequest,
    query: CallbackQuery,
) -> Result<HttpResponse, ApiError> {
    let settings = settings(&server)?;
    let login_state = LoginState::from_cookie(&request)
        .filter(|login_state| query.state.as_ref() == Some(login_state.state.secret()))
        .ok_or_else(|| ApiError::invalid("the sign-in did not begin in this browser, or took too long"))?;
    let Some(code) = query.code else {
        let error = shorten(query.error.as_deref().unwrap_or("no code"), MAX_ERROR_CHARS);
        if error == "invalid_scope" && !login_state.options.without_profile {
            return redirect_to_provider(
                &server,
                &request,
                LoginOptions { without_profile: true, ..login_state.options },
            )
            .await;
        }
        let description = query.error_description.map(|text| shorten(&text, MAX_DESCRIPTION_CHARS));
        tracing::warn!(error, description, "the identity provider refused a sign-in");
        return Err(ApiError::invalid(format!("the identity provider answered {error:?}")));
    };
    let claims = fetch_claims(settings, server.site.origin(&request), code, login_state)
        .await
        .map_err(provider_error)?;
    let Admitted { person, update_groups } = claims.admit(settings).map_err(|reasons| {
        let reasons = reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        tracing::warn!(sub = claims.subject(), "an OpenID sign-in was refused: {reasons}");
        let message = "your account has neither a verified address nor a group that this server admits. \
                       The server's log tells its admins what is missing";
        ApiError::new(ErrorKind::Forbidden, message)
    })?;
    // The issuer and the subject together identify the person for good, whatever their name becomes.
    let identity = serde_json::json!([settings.issuer, claims.subject()]).to_string();
    let current = session::cookie_credential(&server, &request);
    let users = &server.accounts.users;
    let token = users.sign_in(&identity, person, update_groups, current.as_deref()).await?;
    Ok(session::respond_with_session(session::redirect_to_app(), &server, &request, token).await)
}

/// Exchanges `code` for an ID token and verifies that token. Returns its claims, with those that the UserInfo
/// endpoint gives for the same subject.
async fn fetch_claims(
    settings: &Oidc,
    origin: String,
    code: String,
    login_state: LoginState,
) -> anyhow::Result<Claims> {
    let client = discover(settings, origin).await?;
    let exchange =
        client.exchange_code(AuthorizationCode::new(code))?.set_pkce_verifier(login_state.verifier);
    let tokens = exchange.request_async(&send_request).await?;
    let id_token = tokens.id_token().context("it sent no ID token")?;
    // This verifies the token's signature, issuer, audience, expiry and nonce.
    id_token.claims(&client.id_token_verifier(), &login_state.nonce)?;
    // The library's type for claims has no field for groups, so read the verified payload again as JSON.
    let payload =
        BASE64_URL_SAFE_NO_PAD.decode(id_token.to_string().split('.').nth(1).unwrap_or_default())?;
    let mut claims = Claims { id_token: serde_json::from_slice(&payload)?, user_info: Map::new() };
    if let Some(url) = client.user_info_url().map(|url| url.url()) {
        let request =
            client_for(url)?.get(url.clone()).bearer_auth(tokens.access_token().secret()).timeout(TIMEOUT);
        let user_info: Map<String, Value> = request.send().await?.json().await.unwrap_or_default();
        if user_info.get("sub") == claims.id_token.get("sub") {
            claims.user_info = user_info;
        }
    }
    Ok(claims)
}

/// Builds a client from the identity provider's discovery document.
async fn discover(settings: &Oidc, origin: String) -> anyhow::Result<Client> {
    let metadata =
        CoreProviderMetadata::discover_async(IssuerUrl::new(settings.issuer.clone())?, &send_request)
            .await
            .context(
            "discovery failed. `oidc.issuer` must be exactly the `issuer` that the provider publishes",
        )?;
    let secret =
        settings.client_secret.as_ref().map(|secret| ClientSecret::new(secret.expose_secret().into()));
    let client =
        CoreClient::from_provider_metadata(metadata, ClientId::new(settings.client_id.clone()), secret);
    Ok(client.set_redirect_uri(RedirectUrl::new(origin + CALLBACK_PATH)?))
}

/// Sends one of the `openidconnect` crate's requests with greenroom's own HTTP client.
async fn send_request(request: openidconnect::HttpRequest) -> reqwest::Result<openidconnect::HttpResponse> {
    let mut request = reqwest::Request::try_from(request)?;
    *request.timeout_mut() = Some(TIMEOUT);
    let response = client_for(request.url())?.execute(request).await?;
    let mut converted = openidconnect::HttpResponse::default();
    *converted.status_mut() = response.status();
    *converted.headers_mut() = response.headers().clone();
    *converted.body_mut() = response.bytes().await?.into();
    Ok(converted)
}

/// Returns the OpenID settings, or a 404 if single sign-on is not configured.
fn settings(server: &Server) -> Result<&Oidc, ApiError> {
    server.site.oidc.as_ref().ok_or_else(|| ApiError::not_found("this server has no single sign-on"))
}

/// Logs why the identity provider failed. The browser gets an error without those details.
fn provider_error(error: anyhow::Error) -> ApiError {
    tracing::warn!(error = format!("{error:#}"), "an OpenID sign-in failed");
    ApiError::new(
        ErrorKind::Upstream,
        "the identity provider did not complete the sign-in. The server's log says why",
    )
}
