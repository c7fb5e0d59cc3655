//! What goes into a provider call and what comes out of it, whatever the protocol.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Capabilities, Role, Session, TurnError, Usage};

/// The name under which [`ProviderRequest::document`] is uploaded.
pub const DOCUMENT_NAME: &str = "page-context.md";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProviderRequest {
    pub model: Arc<str>,
    pub system: Option<Arc<str>>,
    /// Alternates between the two roles, ends with the user's, and has no blank text.
    pub history: Vec<HistoryMessage>,
    /// Context that goes as a file, beside the last message.
    pub document: Option<Arc<str>>,
    /// Fields of the request that a caller has set, such as `temperature`.
    pub sampling: serde_json::Map<String, serde_json::Value>,
    /// The agent's session so far.
    pub session: Option<Session>,
}

impl ProviderRequest {
    /// The user's words, and the system prompt if this is the only way to give it to `session`.
    pub fn last_text(&self, capabilities: &Capabilities, session: Option<&Session>) -> String {
        let words = self.history.last().map_or("", |entry| &entry.text);
        let briefed = capabilities.takes_system_prompt
            || session.is_some_and(|session| session.system_prompt_digest == self.system_prompt_digest());
        match self.system.as_ref().filter(|_| !briefed) {
            Some(system) => format!("{words}\n\nInstructions for this whole conversation:\n{system}"),
            None => words.to_owned(),
        }
    }

    /// In bytes of text, with an allowance for each image.
    pub fn size(&self) -> usize {
        let history: usize =
            self.history.iter().map(|entry| entry.text.len() + 4000 * entry.images.len()).sum();
        history + self.system.as_deref().map_or(0, str::len) + self.document.as_deref().map_or(0, str::len)
    }

    pub fn system_prompt_digest(&self) -> Option<String> {
        self.system.as_deref().map(super::digest)
    }
}

/// A request as a person may see it.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = PromptView)]
pub struct Prompt {
    model: Arc<str>,
    /// Null where the provider has no place for one. It then follows the text of a session's first turn.
    system: Option<Arc<str>>,
    messages: Vec<HistoryMessage>,
    /// Uploaded beside the message, as `page-context.md`.
    document: Option<Arc<str>>,
}

impl Prompt {
    pub fn new(mut request: ProviderRequest, capabilities: &Capabilities) -> Self {
        let text = request.last_text(capabilities, request.session.as_ref());
        request.history.last_mut().into_iter().for_each(|last| last.text = text.as_str().into());
        let system = request.system.filter(|_| capabilities.takes_system_prompt);
        Self { model: request.model, system, messages: request.history, document: request.document }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HistoryMessage {
    pub role: Role,
    pub text: Arc<str>,
    /// As URLs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Arc<str>>,
}

impl HistoryMessage {
    pub fn new(role: Role, text: Arc<str>) -> Self {
        Self { role, text, images: Vec::new() }
    }

    /// A message with images, given as URLs.
    pub fn with_images(role: Role, text: Arc<str>, images: Vec<Arc<str>>) -> Self {
        Self { role, text, images }
    }

    /// The message's text.
    pub fn text(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.text)
    }

    /// The URLs of the message's images, in order.
    pub fn images(&self) -> impl Iterator<Item = &Arc<str>> {
        self.images.iter()
    }

    pub fn has_images(&self) -> bool {
        !self.images.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub usage: Usage,
    /// An agent's own version of the answer, which replaces the streamed text.
    pub text: Option<String>,
    pub end: Result<Stop, TurnError>,
    /// Set if a smaller request might not have failed.
    pub overflow: Option<Overflow>,
}

impl From<Result<Stop, TurnError>> for Outcome {
    fn from(end: Result<Stop, TurnError>) -> Self {
        Self { usage: Usage::default(), text: None, end, overflow: None }
    }
}

impl From<TurnError> for Outcome {
    fn from(failure: TurnError) -> Self {
        Err(failure).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overflow {
    /// The share of the request that would have fitted, if the provider says.
    pub room: Option<f64>,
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
pub enum StatusUpdate {
    /// The turn waits for its place, for example behind a concurrency limit.
    Queued(String),
    /// An attempt failed, and another will follow.
    Retrying(String),
    /// A fact that changes how the answer should be read. It is stored as a part of the answer.
    Notice(String),
    /// A passing remark that matters only while the turn runs. It is shown but not stored.
    Progress(String),
}
