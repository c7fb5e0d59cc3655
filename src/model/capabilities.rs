use std::time::Duration;

/// What differs between backends, as data that each declares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    /// It acts on the world, so its prompt must be on record before it is sent.
    pub is_agent: bool,
    /// It needs only what its session has not had.
    pub holds_transcript: bool,
    /// If not, the system prompt follows the text of the session's first turn.
    pub takes_system_prompt: bool,
    /// Its own prompt outweighs a reply language that was named only once.
    pub forgets_language: bool,
    /// The beginnings of the image links that it takes, besides embedded images.
    pub image_links: &'static [&'static str],
    pub images_in_history: bool,
    /// Context of more characters than this goes as a file.
    pub uploads_over: Option<usize>,
    /// It refuses a title that another session has.
    pub unique_titles: bool,
    /// How long a request may wait for a person, unless the operator says otherwise.
    pub timeout: Duration,
}

impl Capabilities {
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

    pub const AGENT: Self = Self {
        is_agent: true,
        holds_transcript: true,
        takes_system_prompt: false,
        image_links: &[],
        images_in_history: false,
        ..Self::LLM
    };
}
