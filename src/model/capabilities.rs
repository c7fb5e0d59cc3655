//! What each kind of backend can take in a request. The request builder reads this instead of asking which
//! protocol it is building for.

use std::time::Duration;

/// What differs between backends, as data that each declares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    /// Whether the backend acts on the world. If so, a turn must be stored before its prompt is sent.
    pub is_agent: bool,
    /// Whether the backend keeps the conversation in a session, and so is sent only the messages that the
    /// session lacks.
    pub holds_transcript: bool,
    /// Whether requests have a place for a system prompt. If not, it follows the text of a session's first turn.
    pub takes_system_prompt: bool,
    /// Whether every message must say again which language to answer in, because the agent's own system prompt
    /// outweighs a single mention.
    pub forgets_language: bool,
    /// The URL prefixes of the image links that the backend takes. Images in `data:` URLs are always taken.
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
