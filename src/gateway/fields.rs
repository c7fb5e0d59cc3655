//! Reads single fields of a request, and leaves the others unparsed.
//!
//! [`Fields`] maps each top-level field of the request's JSON to its raw text.

use serde::de::DeserializeOwned;

use crate::model::shorten;
use crate::protocols::Fields;
use crate::server::error::ApiError;

/// The most characters of a parser's message that an error repeats, since the message can quote the field's value.
const MAX_ERROR_LENGTH: usize = 300;

/// Parses the field `name`. A null is the same as a missing field.
pub fn field<T: DeserializeOwned>(fields: &Fields, name: &str) -> Result<Option<T>, ApiError> {
    let Some(raw) = fields.get(name) else { return Ok(None) };
    serde_json::from_str(raw.get()).map_err(|error| {
        ApiError::invalid(format!("`{name}`: {}", shorten(&error.to_string(), MAX_ERROR_LENGTH)))
    })
}
