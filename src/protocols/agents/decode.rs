//! Reads an agent's JSON into serde types.
//!
//! A field that decides what an approval permits is required, and is a [`NonBlank`] if it is text, so that
//! a renamed field is an error and never an empty string. A field that is only shown is marked
//! `#[serde(default, deserialize_with = "lenient")]`, since real servers send nulls and odd types.
//!
//! A *protocol error* says that the agent sent something that its protocol does not allow.

use std::fmt::Display;
use std::ops::Deref;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::model::TurnErrorKind;
use crate::protocols::error::ProviderError;

/// Reads `json` as a `T`. The error is a protocol error that names the field at fault, and uses `what` as
/// its description of the whole message, such as "an approval request".
pub fn decode<'a, T: Deserialize<'a>>(what: &str, json: &'a Value) -> Result<T, ProviderError> {
    // Tracking the path costs an allocation for each field, so it is done only after a failure.
    if let Ok(decoded) = T::deserialize(json) {
        return Ok(decoded);
    }
    serde_path_to_error::deserialize(json).map_err(|error| malformed(what, error))
}

/// The protocol error for a message that cannot be used because of `problem`. `what` describes the message.
pub fn malformed(what: &str, problem: impl Display) -> ProviderError {
    let message = format!("The agent sent {what} in a form that greenroom cannot read: {problem}");
    ProviderError::new(TurnErrorKind::Protocol, message)
        .with_hint("This version of the agent may not be supported.")
}

/// Reads a field that is null, or of an unexpected type, as its default. Use it with `deserialize_with`.
pub fn lenient<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let json = Value::deserialize(deserializer)?;
    Ok(T::deserialize(json).unwrap_or_default())
}

/// Reads a list and skips the items that cannot be read. Anything other than a list is read as empty.
/// Use it with `deserialize_with`.
pub fn readable_items<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    let items: Vec<Value> = lenient(deserializer)?;
    Ok(items.into_iter().filter_map(|item| T::deserialize(item).ok()).collect())
}

/// A string with something other than white space in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NonBlank(String);

impl<'de> Deserialize<'de> for NonBlank {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if text.trim().is_empty() {
            return Err(D::Error::custom("the text is blank"));
        }
        Ok(Self(text))
    }
}

impl Deref for NonBlank {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<NonBlank> for String {
    fn from(text: NonBlank) -> Self {
        text.0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Approval {
        command: NonBlank,
        #[serde(default, deserialize_with = "lenient")]
        reason: String,
        #[serde(default, deserialize_with = "readable_items")]
        choices: Vec<String>,
    }

    #[test]
    fn a_required_field_that_is_renamed_null_or_blank_is_a_protocol_error_that_names_it() {
        for sent in [json!({"cmd": "ls"}), json!({"command": null}), json!({"command": " "})] {
            let error = decode::<Approval>("an approval", &sent).unwrap_err();
            assert_eq!(error.kind, TurnErrorKind::Protocol);
            assert!(error.message.contains("command"), "{}", error.message);
        }
    }

    #[test]
    fn odd_values_in_other_fields_and_unknown_fields_are_skipped() {
        let sent = json!({"command": "ls", "reason": 7, "choices": ["once", null], "new": true});
        let approval: Approval = decode("an approval", &sent).unwrap();
        assert_eq!((&*approval.command, &*approval.reason), ("ls", ""));
        assert_eq!(approval.choices, ["once"]);
    }
}
