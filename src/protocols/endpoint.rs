//! A provider's address and credentials, and the one place where they are scrubbed from text.

use std::sync::LazyLock;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use regex::Regex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use url::{Host, Url};

use super::AgentOptions;
pub use super::http::POOLED;
use super::http::{CONNECT_TIMEOUT, Client, Error, USER_AGENT};

/// Why a provider's settings cannot be used with its protocol.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("`extra_body` may not set `{0}`, which greenroom fills in for each request. Remove it")]
    ReservedField(String),
    #[error("`extra_body.{0}` must be a positive whole number")]
    Budget(&'static str),
    #[error("the API key has characters that cannot go in an HTTP header. Copy it again")]
    Key,
    #[error("`headers.{0}` is not a valid HTTP header. Check its name and value")]
    Header(String),
}

pub struct Endpoint {
    pub base_url: Url,
    pub key: Option<SecretString>,
    pub headers: Vec<(String, SecretString)>,
    pub extra_body: Map<String, Value>,
    pub options: AgentOptions,
}

/// Which segment of a base URL's path can show that it already names an API version.
#[derive(Clone, Copy)]
pub enum Versioned {
    AnySegment,
    LastSegment,
}

impl Endpoint {
    pub(super) fn client(&self) -> Result<Client, Error> {
        Client::new(&self.base_url)
    }

    /// The protocol's own headers, then the key, then the operator's headers, which win.
    pub(super) fn header_map(
        &self,
        fixed: &[(&'static str, &'static str)],
        key_header: Option<&'static str>,
    ) -> Result<HeaderMap, SetupError> {
        let secret = |text: &str| {
            let mut value = HeaderValue::from_str(text).ok()?;
            value.set_sensitive(true);
            Some(value)
        };
        let mut map = HeaderMap::new();
        for (name, value) in [("content-type", "application/json")].iter().chain(fixed) {
            map.insert(*name, HeaderValue::from_static(value));
        }
        if let Some(key) = self.key.as_ref().map(ExposeSecret::expose_secret) {
            map.insert(header::AUTHORIZATION, secret(&format!("Bearer {key}")).ok_or(SetupError::Key)?);
            for name in key_header.into_iter().chain(self.is_azure().then_some("api-key")) {
                map.insert(name, secret(key).ok_or(SetupError::Key)?);
            }
        }
        for (name, value) in &self.headers {
            let parsed = HeaderName::try_from(name.trim()).ok().zip(secret(value.expose_secret().trim()));
            let (name, value) = parsed.ok_or_else(|| SetupError::Header(name.clone()))?;
            map.insert(name, value);
        }
        Ok(map)
    }

    /// Refuses an `extra_body` that would replace one of the protocol's own `fields`.
    pub(super) fn reserve(&self, fields: &[&str]) -> Result<(), SetupError> {
        let taken = self.extra_body.keys().find(|name| fields.contains(&name.as_str()));
        taken.map_or(Ok(()), |name| Err(SetupError::ReservedField(name.clone())))
    }

    pub(super) fn with_extra_body(&self, mut body: Value) -> Value {
        body.as_object_mut().into_iter().for_each(|body| super::json::merge(body, &self.extra_body));
        body
    }

    fn is_azure(&self) -> bool {
        self.base_url.path().contains("/openai/deployments/")
            || self.base_url.domain().is_some_and(|domain| domain.ends_with(".azure.com"))
    }

    /// Where `route` is. The base may already end with `own_route`, the protocol's main one.
    pub(super) fn url(&self, own_route: &str, route: &str, versioned: Versioned) -> Url {
        static VERSION: LazyLock<Regex> = LazyLock::new(|| super::error::pattern(r"^v\d+[a-z]*\d*$"));
        let path = self.base_url.path().trim_end_matches('/');
        let has_version = match versioned {
            Versioned::AnySegment => {
                path.contains("/deployments/") || path.split('/').any(|segment| VERSION.is_match(segment))
            }
            Versioned::LastSegment => path.rsplit('/').take(1).any(|segment| VERSION.is_match(segment)),
        };
        let mut url = self.base_url.clone();
        url.set_path(&match path.strip_suffix(own_route) {
            Some(root) => format!("{root}{route}"),
            None if has_version => format!("{path}{route}"),
            None => format!("{path}/v1{route}"),
        });
        url
    }

    pub(super) fn redact(&self, text: &str) -> String {
        let key = self.key.iter().map(|key| key.expose_secret()).chain(self.base_url.password());
        let headers = self.headers.iter().flat_map(|(_, value)| value.expose_secret().split_whitespace());
        let query = self.base_url.query().into_iter().flat_map(|query| query.split('&'));
        let query = query.filter_map(|pair| Some(pair.split_once('=')?.1));
        // Short values are ordinary words, such as a team's name or a placeholder key.
        let long = headers.chain(query).filter(|value| value.len() >= 8);
        redact(text, key.filter(|key| key.len() >= 4).chain(long).collect())
    }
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

/// Removes `secrets`, and anything else shaped like an API key.
pub(super) fn redact(text: &str, mut secrets: Vec<&str>) -> String {
    static KEY_LIKE: LazyLock<Regex> = LazyLock::new(|| super::error::pattern(r"\bsk-[\w*.-]{6,}\w"));
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let text = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
    KEY_LIKE.replace_all(&text, "[redacted]").into_owned()
}

/// For a backend that makes no HTTP request.
pub(super) fn no_client() -> Result<Client, Error> {
    Ok(Client::without_server())
}

/// Whether `url` is on this machine, so that no proxy should stand in between.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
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
