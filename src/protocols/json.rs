//! Lenient reading of JSON from outside, where any field may be missing, null or of another type.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::{Map, Value};

pub const MAX_VALUES: usize = 250_000;

/// Parsed, a small value takes forty times its text, so a limit in bytes is not enough.
pub fn has_too_many_values(json: &[u8]) -> bool {
    static STRING_OR_VALUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"?|[,\[{]"#).expect("the pattern is a literal"));
    let is_start = |byte: &u8| b",[{".contains(byte);
    json.len() > MAX_VALUES
        && json.iter().filter(|byte| is_start(byte)).count() > MAX_VALUES
        && STRING_OR_VALUE
            .find_iter(json)
            .filter(|found| is_start(&json[found.start()]))
            .nth(MAX_VALUES)
            .is_some()
}

/// A string field, with anything else as empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array field, with anything else as empty.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The strings in an array field.
pub fn strings(value: &Value) -> Vec<String> {
    items(value).iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// An id that may be a string or a number.
pub fn id_text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

/// Whether an `error` field holds an error: healthy events have it null, false or blank.
pub fn is_error(error: &Value) -> bool {
    match error {
        Value::Object(fields) => fields.values().any(is_error),
        Value::Array(items) => items.iter().any(is_error),
        Value::String(text) => !text.is_empty(),
        Value::Number(code) => code.as_u64() != Some(0),
        Value::Bool(flag) => *flag,
        Value::Null => false,
    }
}

pub fn merge(base: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (name, value) in extra {
        match (base.entry(name).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(extra)) => merge(base, extra),
            (slot, value) => *slot = value.clone(),
        }
    }
}
