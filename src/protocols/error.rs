//! Why one attempt failed: the class of a provider's error, and whether to try again.
//!
//! Statuses mislead and envelopes vary, so an error is judged by its status and all of its text.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::Regex;
use serde_json::Value;

use super::http::{self, HeaderMap};
use crate::model::{TurnError, TurnErrorKind, shorten};

/// Errors are a few sentences. Reading more only costs time.
pub const ERROR_BODY_LIMIT: usize = 64 * 1024;
const SHOWN_LIMIT: usize = 500;

/// Not yet redacted, so it must not leave `protocols`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProviderError {
    pub kind: TurnErrorKind,
    pub retry: Retry,
    /// The sentence to show.
    pub message: String,
    /// Everything that the provider wrote, in lower case. Empty if the fault is our own finding.
    pub prose: String,
    /// The status of the reply, if there was one.
    pub status: Option<u16>,
    /// The provider has certainly not acted on the request.
    pub unsent: bool,
    /// What to do about it, where that differs from the usual for its kind.
    pub hint: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    Soon,
    After(Duration),
}

impl ProviderError {
    pub fn new(kind: TurnErrorKind, message: impl Into<String>) -> Self {
        let passing =
            matches!(kind, TurnErrorKind::RateLimit | TurnErrorKind::Upstream | TurnErrorKind::Network);
        let retry = if passing { Retry::Soon } else { Retry::Never };
        Self {
            kind,
            retry,
            message: message.into(),
            prose: String::new(),
            status: None,
            unsent: false,
            hint: None,
        }
    }

    pub fn hinting(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// No reply came.
    pub fn is_transport(&self) -> bool {
        self.kind == TurnErrorKind::Network
    }

    /// For a request to end something, which has done its job if that thing is gone.
    pub fn unless_missing(self) -> Result<(), Self> {
        if self.status == Some(404) { Ok(()) } else { Err(self) }
    }

    /// An error that an agent reports as text or as an object. It is usually its own model's.
    pub fn of_agent(error: &Value) -> Self {
        static STATUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:HTTP|status|Error:) ([45]\d\d)\b"));
        let (body, message) =
            (error.to_string(), error.as_str().or(error["message"].as_str()).unwrap_or_default());
        let named = STATUS.captures(message).and_then(|found| found[1].parse().ok());
        let message =
            format!("The agent reported an error: {}", if message.is_empty() { &body } else { message });
        let fault = Self { message, status: None, ..Self::classify(named, &body) };
        fault.hinting("The cause is on the agent's side; its own log may say more.")
    }

    pub fn filtered() -> Self {
        Self::new(TurnErrorKind::ContentFilter, "The provider's content filter stopped the answer")
    }

    pub fn transport(error: impl Into<http::Error>) -> Self {
        let error = error.into();
        let unsent = matches!(error, http::Error::Unsent(_));
        let what = if unsent { "Could not connect to" } else { "Lost the connection to" };
        Self { unsent, ..Self::new(TurnErrorKind::Network, format!("{what} the provider: {error}")) }
    }

    /// An error that arrived inside a 200.
    pub fn in_stream(body: &str) -> Self {
        Self::classify(None, body)
    }

    pub fn refusal(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        if let (300..400, Some(location)) = (status, header("location")) {
            let message = format!("The provider redirects to {location}, and redirects are not followed");
            return Self::new(TurnErrorKind::NotFound, message);
        }
        let mut fault = Self::classify(Some(status), body);
        let wait = header("retry-after-ms").and_then(|ms| seconds(ms).map(|wait| wait / 1000));
        let wait = wait.or_else(|| header("retry-after").and_then(|at| seconds(at).or_else(|| until(at))));
        if fault.retry == Retry::Never || header("x-should-retry") == Some("false") {
            fault.retry = Retry::Never;
        } else if let Some(wait) = wait {
            fault.retry = Retry::After(wait);
        }
        fault
    }

    fn classify(status: Option<u16>, body: &str) -> Self {
        let report = Report::read(body);
        let prose = report.strings.join("\n").to_lowercase();
        let kind = kind(status.or(report.code), &prose);
        let said = report.message.or(report.strings.into_iter().max_by_key(String::len));
        let message = match (status, said.filter(|said| !said.trim().is_empty())) {
            (Some(status), Some(said)) => format!("The provider answered {status}: {said}"),
            (Some(status), None) => format!("The provider answered {status}"),
            (None, Some(said)) => format!("The provider reported an error: {said}"),
            (None, None) => "The provider reported an error".to_owned(),
        };
        let mut fault = Self { prose, status, ..Self::new(kind, message) };
        if let (Retry::Soon, Some(delay)) = (fault.retry, report.retry_delay) {
            fault.retry = Retry::After(delay);
        }
        fault
    }

    /// The form that people see: on one line, redacted before it is shortened, and with a hint.
    pub fn shown(&self, redact: impl Fn(&str) -> String) -> TurnError {
        let line = redact(&self.message).split_whitespace().collect::<Vec<_>>().join(" ");
        let sentence = shorten(line.trim_end_matches('.'), SHOWN_LIMIT);
        TurnError::new(self.kind, format!("{sentence}. {}", self.hint.unwrap_or(self.kind.hint())).trim_end())
    }
}

/// Compiles a pattern that is written in this module's source.
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a literal that the tests compile")
}

/// The first class whose status or words fit wins.
fn kind(status: Option<u16>, prose: &str) -> TurnErrorKind {
    use TurnErrorKind::*;
    type Sign = (TurnErrorKind, fn(u16) -> bool, Regex);
    static SIGNS: LazyLock<[Sign; 8]> = LazyLock::new(|| {
        // "Quota" and "billing" alone prove nothing: Gemini and Groq say them of rate limits.
        let quota = r"insufficient[ _](quota|balance|credit|funds)|billing_(error|hard_limit|not_active)
            |\b(balance|credits?|funds|(spend|spending|usage|billing) (limit|cap)s?)\b[^.\n]{0,40}
            (exhausted|used up|spent|exceeded|too low|not enough|depleted|insufficient|reached|run out)
            |(reached|exceeded|hit|used all)[^.\n]{0,40}\b(credits|(spend|spending|usage) (limit|cap))
            |\b(out of|no|not enough|requires more) (credits?|funds|balance)\b|budget_exceeded|arrearage|余额不足|欠费|[a-z]perday";
        let auth = r"api[ _-]?key[^.\n]{0,24}(invalid|not valid|expired|missing|revoked|disabled|incorrect)
            |(invalid|incorrect|expired|missing|wrong)[ _](x-)?api[ _-]?key
            |authentication_error|permission_error|unauthenticated|unauthorized";
        let rate = r"rate_limit_(exceeded|error)|too[ _]many[ _]requests|rate limit (reached|exceeded)";
        let overflow = r"context[ _](length|size|window|limit)|maximum (context|prompt length|input length)
            |(prompt|input|context|conversation|messages?) (is |are )?too (long|large)
            |input token count[^.\n]{0,30}exceeds|model token limit|range of input length|输入过长|上下文长度";
        let filter =
            r"content_filter|responsibleaipolicyviolation|content_policy_violation|data_inspection_failed";
        let missing = r"not_found_error|model_not_found|unexpected endpoint or method";
        let upstream = r"overloaded_error|\bapi_error|server_error";
        let words = |source: &str| pattern(&source.lines().map(str::trim_start).collect::<String>());
        [
            (Quota, |status| status == 402, words(quota)),
            (Auth, |status| matches!(status, 401 | 403), words(auth)),
            (RateLimit, |status| status == 429, words(rate)),
            (ContextOverflow, |_| false, words(overflow)),
            (ContentFilter, |_| false, words(filter)),
            (NotFound, |status| status == 404, words(missing)),
            (Upstream, |status| matches!(status, 408 | 500..), words(upstream)),
            (
                BadRequest,
                |status| matches!(status, 400..500),
                words("invalid_request_error|invalid_?parameter"),
            ),
        ]
    });
    static BRIEF_LIMIT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"rate[ _]limit[ _](reached|exceeded)|per[ -](minute|second)"));
    // A rate limit may advertise credits, or call itself a usage limit.
    let is_brief = status == Some(429)
        && BRIEF_LIMIT.is_match(prose)
        && !prose.contains("perday")
        && !prose.contains("insufficient");
    let fits = |(_, by_status, words): &&Sign| status.is_some_and(by_status) || words.is_match(prose);
    SIGNS.iter().filter(|sign| !(is_brief && sign.0 == Quota)).find(fits).map_or(Upstream, |sign| sign.0)
}

/// What an error's body says, out of whatever envelopes it came in.
#[derive(Default)]
struct Report {
    strings: Vec<String>,
    /// The innermost message, which behind a gateway is the real provider's.
    message: Option<String>,
    message_depth: usize,
    code: Option<u16>,
    retry_delay: Option<Duration>,
}

impl Report {
    const DEEPEST: usize = 16;

    fn read(body: &str) -> Self {
        static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?is)<head\b.*?</head>|<script\b.*?</script>|<style\b.*?</style>|<[^>]*>")
        });
        let mut report = Self::default();
        let body = body.trim_start_matches('\u{feff}').trim();
        match serde_json::from_str(body) {
            Ok(json) => report.visit("message", &json, 0),
            Err(_) if body.starts_with('<') => report.note("message", &MARKUP.replace_all(body, " "), 0),
            Err(_) => report.note("message", body, 0),
        }
        report
    }

    fn visit(&mut self, key: &str, value: &Value, depth: usize) {
        match value {
            _ if depth > Self::DEEPEST => {}
            // Ids are noise, and echoes of the request or the answer would pass for the error's words.
            _ if matches!(key, "id" | "request_id" | "input" | "instructions" | "output" | "delta") => {}
            Value::Object(fields) => fields.iter().for_each(|(key, value)| self.visit(key, value, depth + 1)),
            Value::Array(items) => items.iter().for_each(|item| self.visit(key, item, depth)),
            Value::Number(number) => self.note_code(key, &number.to_string()),
            Value::String(text) => match serde_json::from_str(text) {
                Ok(quoted @ (Value::Object(_) | Value::Array(_))) => self.visit(key, &quoted, depth + 1),
                _ => self.note(key, text, depth),
            },
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn note(&mut self, key: &str, text: &str, depth: usize) {
        let text = &text[..text.floor_char_boundary(ERROR_BODY_LIMIT)];
        let is_message = matches!(key, "message" | "msg" | "detail" | "error" | "raw") && !text.is_empty();
        if is_message && depth >= self.message_depth {
            (self.message, self.message_depth) = (Some(text.to_owned()), depth);
        } else if key == "retryDelay" {
            self.retry_delay = seconds(text.trim_end_matches('s'));
        }
        self.note_code(key, text);
        // A field that is all digits is a code or a trace, and would pass for a limit.
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            self.strings.push(text.to_owned());
        }
    }

    fn note_code(&mut self, key: &str, text: &str) {
        if matches!(key, "code" | "status" | "status_code") {
            self.code = self.code.or(text.parse().ok().filter(|code| (400..600).contains(code)));
        }
    }
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

fn until(date: &str) -> Option<Duration> {
    Some(httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::TurnErrorKind::*;
    use super::*;

    fn refusal(status: u16, headers: &[(&'static str, &str)], body: &str) -> ProviderError {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        ProviderError::refusal(status, &headers.collect(), body)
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
            assert_eq!(refusal(status, &[], body).kind, expected, "{body}");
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
        let shown = |status, body| refusal(status, &[], body).shown(str::to_owned).message;
        assert!(shown(400, gateway).starts_with("The provider answered 400: No such tool. Check"));
        assert!(
            shown(502, "<html><h1>Bad\nGateway</h1></html>")
                .starts_with("The provider answered 502: Bad Gateway.")
        );
    }

    #[test]
    fn the_wait_comes_from_the_most_exact_source() {
        let after = |ms| Retry::After(Duration::from_millis(ms));
        let body = r#"{"error":{"details":[{"retryDelay":"7s"}]}}"#;
        assert_eq!(refusal(429, &[("retry-after-ms", "250"), ("retry-after", "9")], body).retry, after(250));
        assert_eq!(refusal(429, &[("retry-after", "1.5")], body).retry, after(1500));
        assert_eq!(refusal(429, &[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], body).retry, after(0));
        assert_eq!(refusal(429, &[("retry-after", "-1")], body).retry, after(7000));
        assert_eq!(refusal(503, &[("x-should-retry", "false")], "").retry, Retry::Never);
        assert_eq!(refusal(401, &[("retry-after", "1")], "").retry, Retry::Never);
    }
}
