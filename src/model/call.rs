//! What goes into a provider call and what comes out of it, whatever the protocol.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Capabilities, Channel, Part, Role, Session, TurnError, Usage, digest};

/// The file name under which [`ProviderRequest::document`] is uploaded.
pub const DOCUMENT_NAME: &str = "page-context.md";
/// How many bytes of text an image counts as when a request's size is estimated.
const IMAGE_SIZE_ESTIMATE: usize = 4000;

/// One request to a provider, before it is written in the provider's protocol.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProviderRequest {
    pub model: Arc<str>,
    /// The system prompt.
    pub system: Option<Arc<str>>,
    /// The messages, oldest first. They alternate between the two roles, end with a user message, and have
    /// no blank text.
    pub history: Vec<HistoryMessage>,
    /// Attached text that is uploaded as a file beside the last message.
    pub document: Option<Arc<str>>,
    /// The sampling parameters that a caller of the gateway has set, such as `temperature`.
    pub sampling: serde_json::Map<String, serde_json::Value>,
    /// The agent's session, if it already has one.
    pub session: Option<Session>,
}

impl ProviderRequest {
    /// The text of the last message. The system prompt follows it if the provider has no other place for
    /// one, unless `session` has already been given this prompt.
    pub fn last_text(&self, capabilities: &Capabilities, session: Option<&Session>) -> String {
        let text = self.history.last().map(HistoryMessage::text).unwrap_or_default();
        // `takes_system_prompt` says that the protocol has a place for one. A digest is a short hash.
        let has_prompt = capabilities.takes_system_prompt
            || session.is_some_and(|session| session.system_prompt_digest == self.system_prompt_digest());
        match &self.system {
            Some(system) if !has_prompt => {
                format!("{text}\n\nInstructions for this whole conversation:\n{system}")
            }
            _ => text.into_owned(),
        }
    }

    /// Estimates the size of the prompt in bytes of text. An image counts as a fixed amount, because its
    /// cost in tokens does not follow the size of its file.
    pub fn size(&self) -> usize {
        let part_size = |part: &Part| match part {
            Part::Image { .. } => IMAGE_SIZE_ESTIMATE,
            other => other.size(),
        };
        let history: usize = self.history.iter().flat_map(|message| &message.parts).map(part_size).sum();
        history + self.system.as_deref().map_or(0, str::len) + self.document.as_deref().map_or(0, str::len)
    }

    /// A digest by which a session remembers which system prompt it has been given.
    pub fn system_prompt_digest(&self) -> Option<String> {
        self.system.as_deref().map(digest)
    }
}

/// One message of a request, made of the same parts as a stored message.
///
/// Whoever builds the request chooses the parts. A protocol writes the texts, a user message's images, and
/// any reasoning whose signature is in that protocol's format. It never writes a notice or an agent's step.
#[derive(Clone, Debug, PartialEq)]
pub struct HistoryMessage {
    pub role: Role,
    pub parts: Vec<Part>,
}

impl HistoryMessage {
    /// A message that is one text.
    pub fn new(role: Role, text: Arc<str>) -> Self {
        Self { role, parts: vec![Part::Text { text }] }
    }

    /// A message with images, given as URLs. They come before the text, where models read them best.
    pub fn with_images(role: Role, text: Arc<str>, images: Vec<Arc<str>>) -> Self {
        let mut parts: Vec<_> = images.into_iter().map(|url| Part::Image { url }).collect();
        parts.push(Part::Text { text });
        Self { role, parts }
    }

    /// The message's texts as one. A single text is not copied.
    pub fn text(&self) -> Cow<'_, str> {
        let mut texts = self.parts.iter().filter_map(|part| part.written(Channel::Text));
        let mut joined = Cow::Borrowed(texts.next().map_or("", |first| &**first));
        for text in texts {
            joined.to_mut().push_str(text);
        }
        joined
    }

    /// The URLs of the message's images, in order.
    pub fn images(&self) -> impl Iterator<Item = &Arc<str>> {
        self.parts.iter().filter_map(|part| if let Part::Image { url } = part { Some(url) } else { None })
    }

    pub fn has_images(&self) -> bool {
        self.images().next().is_some()
    }
}

/// The first request that a message would make, as a person may see it.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = PromptView)]
// This is a preview: nothing is sent to the provider.
pub struct Prompt {
    model: Arc<str>,
    /// Null if the provider has no place for a system prompt. The prompt then follows the text of the first
    /// message that a session is sent.
    system: Option<Arc<str>>,
    messages: Vec<PromptMessage>,
    /// Attached text that is uploaded beside the message, as `page-context.md`.
    document: Option<Arc<str>>,
}

/// One message of a previewed request.
#[derive(Serialize, Deserialize, ToSchema)]
struct PromptMessage {
    role: Role,
    text: String,
    /// The URLs of the message's images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<Arc<str>>,
}

impl Prompt {
    /// Shows `request` as a provider with `capabilities` would receive it.
    pub fn new(request: ProviderRequest, capabilities: &Capabilities) -> Self {
        let preview = |message: &HistoryMessage| PromptMessage {
            role: message.role,
            text: message.text().into_owned(),
            images: message.images().cloned().collect(),
        };
        let mut messages: Vec<_> = request.history.iter().map(preview).collect();
        if let Some(last) = messages.last_mut() {
            last.text = request.last_text(capabilities, request.session.as_ref());
        }
        let system = if capabilities.takes_system_prompt { request.system } else { None };
        Self { model: request.model, system, messages, document: request.document }
    }
}

/// How a call ended. Its output has already gone to its sink.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The tokens of all the requests that the call made.
    pub usage: Usage,
    /// An agent's own final version of the answer, which replaces the streamed text.
    pub text: Option<String>,
    /// Why the model stopped writing, or why the call failed.
    pub end: Result<Stop, TurnError>,
    /// Set if the request was rejected for its size, so that a smaller one might succeed.
    pub overflow: Option<Overflow>,
}

impl From<Result<Stop, TurnError>> for Outcome {
    fn from(end: Result<Stop, TurnError>) -> Self {
        Self { usage: Usage::default(), text: None, end, overflow: None }
    }
}

impl From<TurnError> for Outcome {
    fn from(error: TurnError) -> Self {
        Err(error).into()
    }
}

/// What is known about a request that was too large.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overflow {
    /// The fraction of the request that would have fitted, from 0 to 1, if the provider's error gives sizes.
    pub room: Option<f64>,
}

/// Why the model stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The answer is complete.
    Done,
    /// The model used up its output budget.
    Length,
    /// The model's context window is full.
    Window,
    /// An agent's run was cancelled, by greenroom or in the agent's own interface.
    Aborted,
}

/// Something that a person waiting for an answer should know. Each variant holds the text to show.
#[derive(Clone, Debug, PartialEq)]
pub enum StatusUpdate {
    /// The call has to wait, for example because of the provider's concurrency limit.
    Queued(String),
    /// An attempt failed, and another will follow.
    Retrying(String),
    /// A fact that changes how the answer should be read. It is stored as a part of the answer.
    Notice(String),
    /// A passing remark that matters only while the turn runs. It is shown but not stored.
    Progress(String),
}
