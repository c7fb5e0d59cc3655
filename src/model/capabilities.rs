//! What each kind of backend can take in a request. The request builder reads this instead of asking which
//! protocol it is building for.

use std::time::Duration;

/// What differs between backends, as data that each declares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    /// Whether the backend acts on the world. If so, its prompt must be stored before it is sent.
    pub is_agent: bool,
    /// Whether the backend keeps the conversation in a session, and so is sent only what that has not seen.
    pub holds_transcript: bool,
    /// Whether requests have a place for a system prompt. If not, it follows the text of a session's first turn.
    pub takes_system_prompt: bool,
    /// Whether the reply language must be repeated in every message, because the agent's own prompt outweighs
    /// a single mention.
    pub forgets_language: bool,
    /// The URL prefixes of the image links that the backend takes. Embedded images are always taken.
    pub image_links: &'static [&'static str],
    /// Whether the images of earlier turns are sent again.
    pub images_in_history: bool,
    /// If set, attached text of more characters than this is uploaded as a file.
    pub uploads_over: Option<usize>,
    /// Whether the agent rejects a session title that another session has.
    pub unique_titles: bool,
    /// How long a card may wait for a person, unless the operator says otherwise.
    pub timeout: Duration,
}

impl Capabilities {
    /// A model behind a stateless API.
    pub const LLM: Self = Self {
        is_agent: false,
        holds_transcript: false,
        takes_system_prompt: true,
        forgets_language: false,
        image_links: &["https://", "http://"],
        images_in_history: true,
        uploads_over: None,
        unique_titles: false,
        timeout: Duration::from_secs(300),
    };

    /// An agent with sessions of its own. Each agent's protocol adjusts this.
    pub const AGENT: Self = Self {
        is_agent: true,
        holds_transcript: true,
        takes_system_prompt: false,
        image_links: &[],
        images_in_history: false,
        ..Self::LLM
    };
}
