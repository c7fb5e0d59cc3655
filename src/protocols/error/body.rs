//! Reads the body of a provider's error, whatever its format: JSON of any shape, JSON quoted inside JSON,
//! an HTML page or plain text.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::Value;

use super::pattern::pattern;

/// The most bytes of an error that are read. Errors are a few sentences, and reading more only costs time.
pub const ERROR_BODY_LIMIT: usize = 64 * 1024;
/// JSON that is nested more deeply than this is not searched.
const MAX_DEPTH: usize = 16;

/// What was found in an error's body.
#[derive(Default)]
pub struct ErrorBody {
    /// Every string in the body that may say something about the error.
    pub strings: Vec<String>,
    /// The innermost message. Behind a proxy, that is the real provider's.
    pub message: Option<String>,
    /// An HTTP error status that the body states.
    pub status: Option<u16>,
    /// The wait that the body asks for, as Gemini's does.
    pub retry_delay: Option<Duration>,
    /// How deeply `message` was nested.
    message_depth: usize,
}

impl ErrorBody {
    pub fn read(body: &str) -> Self {
        static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?is)<head\b.*?</head>|<script\b.*?</script>|<style\b.*?</style>|<[^>]*>")
        });
        let mut found = Self::default();
        let body = body.trim_start_matches('\u{feff}').trim();
        // The whole body is read as if it were the value of a field called `message`.
        match serde_json::from_str(body) {
            Ok(json) => found.visit("message", &json, 0),
            Err(_) if body.starts_with('<') => {
                found.read_string("message", &MARKUP.replace_all(body, " "), 0);
            }
            Err(_) => found.read_string("message", body, 0),
        }
        found
    }

    /// Searches `value`, which is the value of a field called `key`.
    fn visit(&mut self, key: &str, value: &Value, depth: usize) {
        // Ids are noise, and an echo of the request or the answer would be mistaken for the error's own
        // words.
        let is_skipped = matches!(key, "id" | "request_id" | "input" | "instructions" | "output" | "delta");
        if is_skipped || depth > MAX_DEPTH {
            return;
        }
        match value {
            Value::Object(fields) => {
                // Among fields at one depth the last message wins. In sorted order, `message` beats `error`,
                // which often holds only the name of the status.
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_unstable_by_key(|(key, _)| *key);
                for (key, value) in fields {
                    self.visit(key, value, depth + 1);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.visit(key, item, depth);
                }
            }
            Value::Number(number) => self.read_status(key, &number.to_string()),
            Value::String(text) => match serde_json::from_str(text) {
                Ok(quoted @ (Value::Object(_) | Value::Array(_))) => self.visit(key, &quoted, depth + 1),
                _ => self.read_string(key, text, depth),
            },
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn read_string(&mut self, key: &str, text: &str, depth: usize) {
        let text = &text[..text.floor_char_boundary(ERROR_BODY_LIMIT)];
        let is_message = matches!(key, "message" | "msg" | "detail" | "error" | "raw") && !text.is_empty();
        if is_message && depth >= self.message_depth {
            self.message = Some(text.to_owned());
            self.message_depth = depth;
        } else if key == "retryDelay" {
            self.retry_delay = parse_seconds(text.trim_end_matches('s'));
        }
        self.read_status(key, text);
        // A string of only digits is a code or a trace id, which could be mistaken for a token limit.
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            self.strings.push(text.to_owned());
        }
    }

    fn read_status(&mut self, key: &str, text: &str) {
        if self.status.is_none() && matches!(key, "code" | "status" | "status_code") {
            self.status = text.parse().ok().filter(|status| (400..600).contains(status));
        }
    }
}

/// Reads a number of seconds, which may have a fraction.
pub fn parse_seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}
