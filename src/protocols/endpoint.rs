//! A provider's address and credentials, and the one place where they are scrubbed from text.

use std::sync::LazyLock;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use regex::Regex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use url::Url;

use super::agents::AgentOptions;
use super::error::pattern;
use super::http::{CONNECT_TIMEOUT, Client, Error, USER_AGENT, is_loopback};

/// A key or password shorter than this is a placeholder, and redacting it would damage ordinary words.
const MIN_KEY_LENGTH: usize = 4;
/// A header's or parameter's value shorter than this is an ordinary word, such as a team's name.
const MIN_SECRET_VALUE_LENGTH: usize = 8;

/// Why a provider's settings cannot be used with its protocol.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("`extra_body` may not set `{0}`, which greenroom fills in for each request. Remove it")]
    ReservedField(String),
    /// The named field, which limits the output tokens, has a bad value.
    #[error("`extra_body.{0}` must be a positive whole number")]
    Budget(&'static str),
    #[error("the API key has characters that cannot go in an HTTP header. Copy it again")]
    Key,
    #[error("`headers.{0}` is not a valid HTTP header. Check its name and value")]
    Header(String),
}

/// The settings with which a provider is reached over the network.
pub struct Endpoint {
    pub base_url: Url,
    /// The API key.
    pub key: Option<SecretString>,
    /// Headers that the operator adds to every request.
    pub headers: Vec<(String, SecretString)>,
    /// Fields that the operator adds to the body of every prompt.
    pub extra_body: Map<String, Value>,
    /// Timeouts, and whether an agent may act without asking. An LLM uses only the limit on silence.
    pub options: AgentOptions,
}

/// Where a base URL's path may already name the API's version. If it does not, `/v1` is added.
#[derive(Clone, Copy)]
pub enum Versioned {
    /// Anywhere in the path, as in `/v1beta/openai`.
    AnySegment,
    /// Only at the end. Proxies put Anthropic's API under versioned paths of their own.
    LastSegment,
}

impl Endpoint {
    /// Makes an HTTP client for this provider's server.
    pub(super) fn client(&self) -> Result<Client, Error> {
        Client::new(&self.base_url)
    }

    /// The headers of every request: the protocol's `fixed` ones, then the key, then the operator's. A later
    /// header replaces an earlier one. The key goes in `Authorization`, and also in `key_header` if given.
    pub(super) fn header_map(
        &self,
        fixed: &[(&'static str, &'static str)],
        key_header: Option<&'static str>,
    ) -> Result<HeaderMap, SetupError> {
        let mut map = HeaderMap::new();
        map.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in fixed {
            map.insert(*name, HeaderValue::from_static(value));
        }
        if let Some(key) = self.key.as_ref().map(ExposeSecret::expose_secret) {
            map.insert(header::AUTHORIZATION, sensitive(&format!("Bearer {key}")).ok_or(SetupError::Key)?);
            let bare_key = sensitive(key).ok_or(SetupError::Key)?;
            if let Some(name) = key_header {
                map.insert(name, bare_key.clone());
            }
            if self.is_azure() {
                map.insert("api-key", bare_key);
            }
        }
        for (name, value) in &self.headers {
            let invalid = || SetupError::Header(name.clone());
            let parsed_name = HeaderName::try_from(name.trim()).map_err(|_| invalid())?;
            map.insert(parsed_name, sensitive(value.expose_secret().trim()).ok_or_else(invalid)?);
        }
        Ok(map)
    }

    /// Fails if `extra_body` would replace one of `fields`, which the protocol fills in itself.
    pub(super) fn reserve(&self, fields: &[&str]) -> Result<(), SetupError> {
        match self.extra_body.keys().find(|name| fields.contains(&name.as_str())) {
            Some(name) => Err(SetupError::ReservedField(name.clone())),
            None => Ok(()),
        }
    }

    /// Merges the operator's `extra_body` into a request's `body`.
    pub(super) fn with_extra_body(&self, mut body: Value) -> Value {
        if let Some(fields) = body.as_object_mut() {
            super::json::merge(fields, &self.extra_body);
        }
        body
    }

    fn is_azure(&self) -> bool {
        self.base_url.path().contains("/openai/deployments/")
            || self.base_url.domain().is_some_and(|domain| domain.ends_with(".azure.com"))
    }

    /// The full URL of `route`. The operator may have given a base URL that already ends with `main_route`,
    /// the route that the protocol posts prompts to.
    pub(super) fn url(&self, main_route: &str, route: &str, versioned: Versioned) -> Url {
        static VERSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^v\d+[a-z]*\d*$"));
        let path = self.base_url.path().trim_end_matches('/');
        let has_version = match versioned {
            // An Azure deployment has its version in the query.
            Versioned::AnySegment => {
                path.contains("/deployments/") || path.split('/').any(|segment| VERSION.is_match(segment))
            }
            Versioned::LastSegment => {
                path.rsplit('/').next().is_some_and(|segment| VERSION.is_match(segment))
            }
        };
        let full_path = match path.strip_suffix(main_route) {
            Some(root) => format!("{root}{route}"),
            None if has_version => format!("{path}{route}"),
            None => format!("{path}/v1{route}"),
        };
        let mut url = self.base_url.clone();
        url.set_path(&full_path);
        url
    }

    /// Removes this provider's credentials from `text`, wherever the operator put them.
    pub(super) fn redact(&self, text: &str) -> String {
        let mut secrets: Vec<&str> = Vec::new();
        secrets.extend(self.key.as_ref().map(ExposeSecret::expose_secret));
        secrets.extend(self.base_url.password());
        secrets.retain(|key| key.len() >= MIN_KEY_LENGTH);

        let header_words =
            self.headers.iter().flat_map(|(_, value)| value.expose_secret().split_whitespace());
        let query_pairs = self.base_url.query().unwrap_or_default().split('&');
        let query_values = query_pairs.filter_map(|pair| pair.split_once('=')).map(|(_, value)| value);
        secrets
            .extend(header_words.chain(query_values).filter(|value| value.len() >= MIN_SECRET_VALUE_LENGTH));
        redact(text, secrets)
    }
}

/// A header value that is kept out of logs, or `None` if `text` cannot go in a header.
fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// A client for an occasional request to an address that is not a provider's, such as a webhook.
pub fn client_for(url: &Url) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would carry the key to an address that nobody configured.
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // Plain HTTP must work on a machine without root certificates.
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

/// Removes `secrets` from `text`, and anything else that is shaped like an API key.
pub(super) fn redact(text: &str, mut secrets: Vec<&str>) -> String {
    static KEY_LIKE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bsk-[\w*.-]{6,}\w"));
    // The longest goes first, in case it contains a shorter one.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let mut text = text.to_owned();
    for secret in secrets {
        text = text.replace(secret, "[redacted]");
    }
    KEY_LIKE.replace_all(&text, "[redacted]").into_owned()
}

/// The client of a backend that makes no HTTP request.
pub(super) fn no_client() -> Result<Client, Error> {
    Ok(Client::without_server())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn endpoint(base_url: &str) -> Endpoint {
        Endpoint {
            base_url: base_url.parse().unwrap(),
            key: Some("hunter2-key".into()),
            headers: vec![("x-gateway".into(), "Token gate-0123456789".into())],
            extra_body: Map::new(),
            options: AgentOptions { silence: Duration::MAX, approval: None, unattended: false },
        }
    }

    #[test]
    fn a_base_url_gains_v1_only_if_it_names_no_version() {
        let chat = "/chat/completions";
        for (base, expected) in [
            ("", "/v1/chat/completions"),
            ("/v1/", "/v1/chat/completions"),
            ("/api/v3", "/api/v3/chat/completions"),
            ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
            ("/vendor", "/vendor/v1/chat/completions"),
            ("/own/chat/completions", "/own/chat/completions"),
            ("/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions?api-version=1"),
        ] {
            let url = endpoint(&format!("https://host.test{base}")).url(chat, chat, Versioned::AnySegment);
            assert_eq!(url.as_str(), format!("https://host.test{expected}"));
        }
    }

    #[test]
    fn for_anthropic_only_a_final_version_counts() {
        let path =
            |base, route| endpoint(base).url("/messages", route, Versioned::LastSegment).path().to_owned();
        assert_eq!(
            path("https://host.test/v1/team/anthropic", "/messages"),
            "/v1/team/anthropic/v1/messages"
        );
        assert_eq!(path("https://host.test/v1", "/messages"), "/v1/messages");
        assert_eq!(path("https://host.test/v1/messages", "/models"), "/v1/models");
    }

    #[test]
    fn azure_gets_its_key_in_its_own_header() {
        let has_header = |base| endpoint(base).header_map(&[], None).unwrap().contains_key("api-key");
        assert!(has_header("https://team.openai.azure.com/openai/v1"));
        assert!(!has_header("https://host.test/v1"));
    }

    #[test]
    fn every_credential_is_redacted() {
        let text = "hunter2-key, gate-0123456789, query-secret, url-password and sk-proj-ab****yz.";
        assert_eq!(
            endpoint("https://me:url-password@host.test/v1?key=query-secret").redact(text),
            "[redacted], [redacted], [redacted], [redacted] and [redacted]."
        );
    }
}
