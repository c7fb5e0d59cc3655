//! What goes into a provider call and what comes out of it, whatever the protocol.

use std::sync::Arc;

use super::{Failure, Role, Session, Usage};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub model: Arc<str>,
    pub system: Option<String>,
    /// Alternates between the two roles, ends with the user's, and has no blank text.
    pub history: Vec<(Role, Arc<str>)>,
    /// The agent's session so far.
    pub session: Option<Session>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub usage: Usage,
    /// An agent's own version of the answer, which replaces the streamed text.
    pub text: Option<String>,
    pub end: Result<Stop, Failure>,
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { usage: Usage::default(), text: None, end: Err(failure) }
    }
}

/// Why the model stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Done,
    /// It used up its output budget.
    Length,
    /// Its context window is full.
    Window,
    /// An agent's run was cancelled, here or in its own interface.
    Aborted,
}

/// Something that a person waiting for an answer should know.
#[derive(Clone, Debug, PartialEq)]
pub enum Remark {
    Queued(String),
    Retrying(String),
    Notice(String),
}
