use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ConversationId, Epoch, MessageId, Session, UserId, shorten};

/// Everything about a conversation except its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub id: ConversationId,
    pub owner: UserId,
    /// The owner's own name for it, such as a tab's id.
    pub key: Option<Arc<str>>,
    pub title: Option<Arc<str>>,
    pub provider: Arc<str>,
    pub model: Arc<str>,
    pub thinking: Thinking,
    pub instructions: Option<Arc<str>>,
    /// By provider.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sessions: BTreeMap<Arc<str>, Session>,
    /// The last message of the current branch.
    pub head: Option<MessageId>,
    /// The latest epoch in which events may have been sent.
    pub epoch: Epoch,
    pub updated_at: u64,
}

impl Conversation {
    pub const TITLE_LIMIT: usize = 200;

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
            head: None,
            epoch: Epoch::default(),
            updated_at: id.created_at(),
        }
    }

    /// Takes the first line of `text` as the title, unless there already is one.
    pub fn title_from(&mut self, text: &str) {
        self.title.get_or_insert_with(|| {
            let line = text.trim_start().split(['\n', '\r']).next().unwrap_or_default();
            shorten(line.trim_end(), Self::TITLE_LIMIT).into()
        });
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
