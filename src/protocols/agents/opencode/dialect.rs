//! Reads events and stored messages with the module for the server's major version of OpenCode, `v1` or `v2`.

use serde_json::Value;

use super::events::{Event, Part, Routing, StoredTurn};
use super::version::Version;
use super::{v1, v2};
use crate::protocols::error::ProviderError;

/// Reads just enough of `event` to find the turn that it belongs to. [`Routing`] has the event's session, any
/// helper session that it reveals, and whether it is an approval or a question.
pub fn routing(version: Version, event: &Value) -> Routing<'_> {
    match version {
        Version::V1 => v1::routing(event),
        Version::V2 => v2::routing(event),
    }
}

/// Translates an event into the [`Event`]s that both versions share, and skips any that is unknown. An approval
/// or a question that cannot be read is an error, since its run would wait for ever.
pub fn translate(version: Version, event: &Value) -> Result<Vec<Event>, ProviderError> {
    match version {
        Version::V1 => v1::translate(event),
        Version::V2 => v2::translate(event),
    }
}

/// Finds the answer to the user message whose id is `prompt`, among a session's stored `messages`.
pub fn stored_turn(version: Version, messages: &[Value], prompt: &str) -> StoredTurn {
    match version {
        Version::V1 => v1::stored_turn(messages, prompt),
        Version::V2 => v2::stored_turn(messages, prompt),
    }
}

/// The parts of one stored message. A [`Part`] is OpenCode's own: text, an image, a tool call or a usage report.
pub fn stored_parts(version: Version, message: &Value) -> Vec<Part> {
    match version {
        Version::V1 => v1::stored_parts(message),
        Version::V2 => v2::stored_parts(message),
    }
}
