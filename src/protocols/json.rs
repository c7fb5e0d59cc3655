//! Helpers for untyped JSON from outside, where any field may be missing, null or of another type.
//! JSON whose shape is known is read into structs instead, with the field types of `lenient`.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::{Map, Value};

/// The most values in one JSON document from outside.
pub const MAX_VALUES: usize = 250_000;

/// Whether `json` has more than [`MAX_VALUES`] values, counted without parsing it.
///
/// Once parsed, a small value takes about forty times as much memory as its text, so a limit in bytes does
/// not bound memory.
pub fn has_too_many_values(json: &[u8]) -> bool {
    /// Matches a whole string, so that its contents are skipped, or a byte after which a value starts.
    static STRING_OR_SEPARATOR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"?|[,\[{]"#).expect("the pattern is a literal"));
    let is_separator = |byte: &u8| b",[{".contains(byte);
    // Two cheap upper bounds settle nearly every case.
    if json.len() <= MAX_VALUES || json.iter().filter(|byte| is_separator(byte)).count() <= MAX_VALUES {
        return false;
    }
    let mut separators =
        STRING_OR_SEPARATOR.find_iter(json).filter(|found| is_separator(&json[found.start()]));
    separators.nth(MAX_VALUES).is_some()
}

/// The string in `value`, or the empty string if it holds anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of the array in `value`, or none if it holds anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The strings in an array field.
pub fn strings(value: &Value) -> Vec<String> {
    items(value).iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// Whether an `error` field really holds an error. Healthy events may have it as null, false, 0 or empty.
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

/// Copies the fields of `extra` into `base`. Objects are merged at every depth; any other value is replaced.
pub fn merge(base: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (name, value) in extra {
        match (base.entry(name).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(extra)) => merge(base, extra),
            (slot, value) => *slot = value.clone(),
        }
    }
}
