//! The ways in which a simulated answer can end.

use serde_json::{Value, json};

/// What follows the last token of a simulated answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// The answer is complete.
    Done,
    /// The answer is cut for length.
    Length,
    /// An error arrives inside the stream.
    Error(SimulatedError),
    /// A content filter stops the answer.
    Filtered,
    /// The stream closes with no finish signal.
    Cut,
    /// Nothing more comes, and the stream stays open.
    Stall,
}

/// An error as a provider would report it.
#[derive(Clone, Debug, PartialEq)]
pub struct SimulatedError {
    /// The HTTP status, which is used if the error comes before the stream begins.
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl SimulatedError {
    pub fn bad_request(message: String) -> Self {
        Self { status: 400, code: "invalid_request_error", message }
    }

    /// The error as JSON, in a form that all three LLM protocols read as an error.
    pub fn body(&self) -> Value {
        json!({"type": "error", "error": {"type": self.code, "code": self.code, "message": self.message}})
    }
}
