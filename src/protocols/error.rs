//! Why one request to a provider failed, and whether to try it again.
//!
//! Providers often use misleading statuses, and each wraps its errors differently. So an error is judged by
//! its status together with all of its text.
//!
//! `body` reads an error's body, `kind` classifies it, and `pattern` compiles a regular expression.

mod body;
mod kind;
mod pattern;

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::Regex;
use serde_json::Value;

pub use body::ERROR_BODY_LIMIT;
pub use pattern::pattern;

use super::http::{self, HeaderMap};
use crate::model::{TurnError, TurnErrorKind, shorten};
use body::{ErrorBody, parse_seconds};

/// The most characters of an error's message that people are shown.
const MAX_SHOWN_CHARS: usize = 500;

/// The error of one request. It may hold secrets, so it leaves `protocols` only through [`Self::to_turn_error`].
#[derive(Clone, Debug, PartialEq)]
pub struct ProviderError {
    pub kind: TurnErrorKind,
    pub retry: Retry,
    /// The sentence that people are shown, once it has been redacted.
    pub message: String,
    /// All the text of the provider's error, in lower case, for searching. It is empty if greenroom itself
    /// found the problem.
    pub full_text: String,
    /// The HTTP status, if there was an error response.
    pub status: Option<u16>,
    /// Whether it is certain that the provider has not acted on the request.
    pub unsent: bool,
    /// What to do about the error, if that differs from the usual advice for its kind.
    pub hint: Option<&'static str>,
}

/// Whether and when a failed request is worth sending again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    /// After a short wait of the caller's choosing.
    Soon,
    /// After the wait that the provider asked for.
    After(Duration),
}

impl ProviderError {
    /// An error that may be retried if its kind is usually transient.
    pub fn new(kind: TurnErrorKind, message: impl Into<String>) -> Self {
        let is_transient =
            matches!(kind, TurnErrorKind::RateLimit | TurnErrorKind::Upstream | TurnErrorKind::Network);
        Self {
            kind,
            retry: if is_transient { Retry::Soon } else { Retry::Never },
            message: message.into(),
            full_text: String::new(),
            status: None,
            unsent: false,
            hint: None,
        }
    }

    /// The error for a response whose status is not a success.
    pub fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        if (300..400).contains(&status)
            && let Some(location) = header(headers, "location")
        {
            let message = format!("The provider redirects to {location}, and redirects are not followed");
            // `NotFound` is the kind for a wrong address, which is what a redirect suggests.
            return Self::new(TurnErrorKind::NotFound, message);
        }
        let mut error = Self::from_body(Some(status), body);
        if error.retry == Retry::Never || header(headers, "x-should-retry") == Some("false") {
            error.retry = Retry::Never;
        } else if let Some(wait) = requested_wait(headers) {
            error.retry = Retry::After(wait);
        }
        error
    }

    /// The error that `body` reports, when it arrived inside a 200 response.
    pub fn in_stream(body: &str) -> Self {
        Self::from_body(None, body)
    }

    /// The error that an agent reports, as a string or as an object. It usually comes from the agent's model.
    pub fn from_agent(error: &Value) -> Self {
        static STATUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:HTTP|status|Error:) ([45]\d\d)\b"));
        let body = error.to_string();
        let agent_message = error.as_str().or(error["message"].as_str()).unwrap_or_default();
        let quoted_status = STATUS.captures(agent_message).and_then(|found| found[1].parse().ok());
        let detail = if agent_message.is_empty() { &body } else { agent_message };
        Self {
            message: format!("The agent reported an error: {detail}"),
            // The quoted status helps to classify the error, but the agent did not answer us with it.
            status: None,
            hint: Some("The cause is on the agent's side; its own log may say more."),
            ..Self::from_body(quoted_status, &body)
        }
    }

    /// The error for an answer that the provider's content filter stopped.
    pub fn filtered() -> Self {
        Self::new(TurnErrorKind::ContentFilter, "The provider's content filter stopped the answer")
    }

    /// The error for a connection that could not be made, or was lost.
    pub fn transport(error: impl Into<http::Error>) -> Self {
        let error = error.into();
        let unsent = matches!(error, http::Error::Unsent(_));
        let what = if unsent { "Could not connect to" } else { "Lost the connection to" };
        Self { unsent, ..Self::new(TurnErrorKind::Network, format!("{what} the provider: {error}")) }
    }

    /// Replaces the usual advice for this kind of error.
    pub fn with_hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Whether the connection failed or went silent, so that the provider itself has reported nothing.
    pub fn is_transport(&self) -> bool {
        self.kind == TurnErrorKind::Network
    }

    /// Treats a 404 as success. A request to stop or delete something has done its job if that is gone.
    pub fn ignore_not_found(self) -> Result<(), Self> {
        if self.status == Some(404) { Ok(()) } else { Err(self) }
    }

    /// The form of this error that people see: one line with no secrets, followed by advice.
    pub fn to_turn_error(&self, redact: impl Fn(&str) -> String) -> TurnError {
        // Redacting comes first, since a secret that has been cut short would no longer be recognised.
        let line = redact(&self.message).split_whitespace().collect::<Vec<_>>().join(" ");
        let sentence = shorten(line.trim_end_matches('.'), MAX_SHOWN_CHARS);
        let hint = self.hint.unwrap_or(self.kind.hint());
        TurnError::new(self.kind, format!("{sentence}. {hint}").trim_end())
    }

    fn from_body(status: Option<u16>, body: &str) -> Self {
        let body = ErrorBody::read(body);
        let text = body.strings.join("\n").to_lowercase();
        let kind = kind::classify(status.or(body.status), &text);
        let mut message = match status {
            Some(status) => format!("The provider answered {status}"),
            None => "The provider reported an error".to_owned(),
        };
        // If no field is named like a message, the longest string is the likeliest to be one.
        if let Some(detail) = body.message.or(body.strings.into_iter().max_by_key(String::len))
            && !detail.trim().is_empty()
        {
            message = format!("{message}: {detail}");
        }
        let mut error = Self { full_text: text, status, ..Self::new(kind, message) };
        if error.retry == Retry::Soon
            && let Some(delay) = body.retry_delay
        {
            error.retry = Retry::After(delay);
        }
        error
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// The wait that a response's headers ask for: in milliseconds, in seconds, or until a date.
fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    // The number is parsed as if it were seconds, and then scaled down.
    if let Some(milliseconds_as_seconds) = header(headers, "retry-after-ms").and_then(parse_seconds) {
        return Some(milliseconds_as_seconds / 1000);
    }
    let retry_after = header(headers, "retry-after")?;
    if let Some(wait) = parse_seconds(retry_after) {
        return Some(wait);
    }
    let date = httpdate::parse_http_date(retry_after).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::TurnErrorKind::{
        Auth, BadRequest, ContentFilter, ContextOverflow, Quota, RateLimit, Upstream,
    };
    use super::*;

    fn from_response(status: u16, headers: &[(&'static str, &str)], body: &str) -> ProviderError {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        ProviderError::from_response(status, &headers.collect(), body)
    }

    #[test]
    fn words_outrank_a_misleading_status() {
        for (status, body, expected) in [
            (403, r#"{"error":"This team has used all of its credits."}"#, Quota),
            (429, r#"{"error":{"message":"Monthly spend limit reached"}}"#, Quota),
            (429, r#"{"error":{"details":[{"quotaId":"RequestsPerDayPerModel"}]}}"#, Quota),
            (429, r#"{"error":"Slow down, or see the billing page about your quota"}"#, RateLimit),
            (400, r#"{"detail":"Incorrect API key"}"#, Auth),
            (500, r#"{"error":{"type":"exceed_context_size_error"}}"#, ContextOverflow),
            (400, r#"{"msg":"输入过长"}"#, ContextOverflow),
            (400, r#"{"error":{"innererror":{"code":"ResponsibleAIPolicyViolation"}}}"#, ContentFilter),
            (503, "the load balancer's queue is exhausted", Upstream),
            (429, "You have hit your usage limit of 20 requests per minute", RateLimit),
            (429, "Rate limit exceeded, add credits to raise it", RateLimit),
            (400, "The API key you provided has been revoked", Auth),
            (403, "Your credits have been spent", Quota),
            (400, "The context is too long for this model", ContextOverflow),
            (408, "", Upstream),
            (422, r#"{"detail":[{"msg":"bad role","input":"my context window is full"}]}"#, BadRequest),
        ] {
            assert_eq!(from_response(status, &[], body).kind, expected, "{body}");
        }
    }

    #[test]
    fn inside_a_stream_a_numeric_code_stands_in_for_the_status() {
        assert_eq!(ProviderError::in_stream(r#"{"error":{"code":429,"message":"busy"}}"#).kind, RateLimit);
        assert_eq!(ProviderError::in_stream(r#"{"error":{"code":"401"}}"#).kind, Auth);
        assert_eq!(ProviderError::in_stream(r#"{"error":{"code":1234,"message":"odd"}}"#).kind, Upstream);
    }

    #[test]
    fn the_innermost_message_is_shown_without_markup() {
        let gateway = r#"{"error":{"message":"Upstream error","metadata":{"raw":"{\"error\":{\"message\":\"No such tool.\"}}"}}}"#;
        let shown = |status, body| from_response(status, &[], body).to_turn_error(str::to_owned).message;
        assert!(shown(400, gateway).starts_with("The provider answered 400: No such tool. Check"));
        let with_status_name = r#"{"message":"No such tool.","error":"Bad Request"}"#;
        assert!(shown(400, with_status_name).starts_with("The provider answered 400: No such tool."));
        assert!(
            shown(502, "<html><h1>Bad\nGateway</h1></html>")
                .starts_with("The provider answered 502: Bad Gateway.")
        );
    }

    #[test]
    fn the_wait_comes_from_the_most_exact_source() {
        let after = |ms| Retry::After(Duration::from_millis(ms));
        let body = r#"{"error":{"details":[{"retryDelay":"7s"}]}}"#;
        assert_eq!(
            from_response(429, &[("retry-after-ms", "250"), ("retry-after", "9")], body).retry,
            after(250)
        );
        assert_eq!(from_response(429, &[("retry-after", "1.5")], body).retry, after(1500));
        assert_eq!(
            from_response(429, &[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], body).retry,
            after(0)
        );
        assert_eq!(from_response(429, &[("retry-after", "-1")], body).retry, after(7000));
        assert_eq!(from_response(503, &[("x-should-retry", "false")], "").retry, Retry::Never);
        assert_eq!(from_response(401, &[("retry-after", "1")], "").retry, Retry::Never);
    }
}
