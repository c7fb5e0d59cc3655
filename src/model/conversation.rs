//! A conversation's stored record, and the settings that a client can choose for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Attached, ConversationId, Epoch, MessageId, Session, TurnId, UserId, shorten};

/// Everything about a conversation except its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub id: ConversationId,
    pub owner: UserId,
    /// The owner's own identifier for the conversation, such as a browser tab's id.
    pub key: Option<Arc<str>>,
    pub title: Option<Arc<str>>,
    pub provider: Arc<str>,
    pub model: Arc<str>,
    /// Whether the model's reasoning is shown apart from the answer or inside it.
    pub thinking: Thinking,
    /// Text for the system prompt of this one conversation.
    pub instructions: Option<Arc<str>>,
    /// The current session with each agent, by provider.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sessions: BTreeMap<Arc<str>, Session>,
    /// The sessions that an edit or a regeneration has left behind. They are kept so that they can be deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_sessions: Vec<ProviderSession>,
    /// The last message of the current branch.
    pub head: Option<MessageId>,
    /// The latest epoch in which events may have been sent.
    pub epoch: Epoch,
    /// In milliseconds since 1970.
    pub updated_at: u64,
    /// The conversation that this one is a thread of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ConversationId>,
    /// The answer in `parent` that this thread is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<MessageId>,
    /// Whether the gateway made this conversation. If so, `instructions` is its whole system prompt, and a turn makes
    /// only one call: greenroom never asks for the answer to be continued or rewritten.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bare: bool,
    /// Whether the conversation has ever been shared. If so, each new user message names its author.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The attachments that wait for the next user message.
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
    /// What the latest model's context window had no room for. It is stored under its old name.
    #[serde(rename = "fit", skip_serializing_if = "Option::is_none")]
    pub context_trim: Option<ContextTrim>,
    /// Whether the next turn is to send the agent the earlier turns that its session lacks, such as those that
    /// another provider answered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backfill: bool,
    /// The user messages that were edited or regenerated. Each list has one message's versions, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<Vec<MessageId>>,
}

/// An agent's session, with the provider that has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProviderSession {
    pub provider: Arc<str>,
    pub session: Session,
}

/// What had to be left out of requests so that they fit one model. It is remembered for later turns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContextTrim {
    pub provider: Arc<str>,
    pub model: Arc<str>,
    /// The turn whose request was too large. The trim applies only on branches that have this turn.
    pub turn: TurnId,
    /// How many of the oldest turns are not sent.
    pub skipped: usize,
    /// How many of the oldest turns are sent without their images and large attachments.
    pub stubbed: usize,
    /// How many of the oldest turns are sent without their images.
    pub imageless: usize,
}

impl ContextTrim {
    pub fn leaves_out_anything(&self) -> bool {
        self.skipped + self.stubbed + self.imageless > 0
    }
}

impl Conversation {
    /// The most characters in a title.
    pub const TITLE_LIMIT: usize = 200;
    /// The most characters in `instructions`.
    pub const INSTRUCTIONS_LIMIT: usize = 100_000;

    pub fn new(owner: UserId, provider: Arc<str>, model: Arc<str>) -> Self {
        let id = ConversationId::generate();
        Self {
            id,
            owner,
            key: None,
            title: None,
            provider,
            model,
            thinking: Thinking::default(),
            instructions: None,
            sessions: BTreeMap::new(),
            earlier_sessions: Vec::new(),
            head: None,
            epoch: Epoch::default(),
            updated_at: id.created_at(),
            parent: None,
            about: None,
            shared: false,
            bare: false,
            attached: Attached::default(),
            context_trim: None,
            backfill: false,
            versions: Vec::new(),
        }
    }

    /// Makes the next turn with the present provider start a new session.
    pub fn leave_session(&mut self) {
        if let Some((provider, session)) = self.sessions.remove_entry(&self.provider) {
            self.earlier_sessions.push(ProviderSession { provider, session });
        }
    }

    /// Returns every session that an agent may have for this conversation.
    pub fn all_sessions(&self) -> Vec<ProviderSession> {
        let mut all = Vec::new();
        for (provider, session) in &self.sessions {
            all.push(ProviderSession { provider: provider.clone(), session: session.clone() });
        }
        all.extend_from_slice(&self.earlier_sessions);
        all
    }

    /// Records that the user message `new` is another version of `old`.
    pub fn add_version(&mut self, old: MessageId, new: MessageId) {
        match self.versions.iter_mut().find(|versions| versions.contains(&old)) {
            Some(versions) => versions.push(new),
            None => self.versions.push(vec![old, new]),
        }
    }

    /// Takes the first line of `text` as the title, unless there already is one.
    pub fn title_from(&mut self, text: &str) {
        if self.title.is_none() {
            let line = text.trim_start().split(['\n', '\r']).next().unwrap_or_default();
            self.title = Some(shorten(line.trim_end(), Self::TITLE_LIMIT).into());
        }
    }
}

/// How a model's reasoning reaches the caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    /// Apart from the answer: as `reasoning` events and in `message.reasoning`.
    #[default]
    Omit,
    /// In the deltas and the text, as one `<thinking>` block before the answer.
    Inline,
}

/// What becomes of a message that is sent while a turn is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenBusy {
    #[default]
    Queue,
    /// Cancels the running turn and goes ahead of any queued ones.
    Interrupt,
    Reject,
}
