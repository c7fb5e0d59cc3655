//! A change to a conversation that has been decided, but not yet stored or applied.

use std::sync::Arc;

use crate::model::{Attachment, AttachmentId, Conversation, Message};
use crate::relay::CardUpdate;
use crate::turn::RequestBuilder;

/// What a command will do. If the store refuses the change, it is dropped and the state is as it was.
pub struct Change {
    /// The conversation's record as it will be.
    pub conversation: Conversation,
    pub kind: ChangeKind,
    /// The attachments whose content the store does not have yet.
    pub attachments: Vec<Attachment>,
}

impl Change {
    pub(super) fn new(conversation: Conversation, kind: ChangeKind) -> Self {
        Self { conversation, kind, attachments: Vec::new() }
    }
}

/// What changes besides the conversation's record.
pub enum ChangeKind {
    /// A user message waits for earlier turns.
    Queue {
        user_message: Arc<Message>,
    },
    /// A turn starts.
    Start(TurnStart),
    /// The running turn ends.
    End {
        answer: Arc<Message>,
        /// Whether the store may hold checkpoints of the answer, which are then deleted.
        has_checkpoints: bool,
    },
    /// A queued turn is cancelled before it starts.
    Withdraw {
        user_message: Arc<Message>,
        answer: Arc<Message>,
    },
    /// Another branch becomes the current one.
    SwitchBranch {
        branch: Vec<Arc<Message>>,
    },
    /// The title, model or another setting changes.
    Edit {
        is_renamed: bool,
    },
    /// The attachments that wait for the next message change.
    Attach {
        removed: Option<AttachmentId>,
    },
    /// An agent's session changes.
    Session,
    /// A card is opened, decided or settled.
    Card(CardChange),
    Delete,
}

/// A turn that is about to start.
pub struct TurnStart {
    pub user_message: Arc<Message>,
    /// The answer, still empty.
    pub answer: Arc<Message>,
    /// Builds each request that the turn sends to its provider.
    pub request_builder: Box<RequestBuilder>,
    /// For a turn that replaces another: how many messages of the branch come before it.
    pub replaces_from: Option<usize>,
    /// The notices that the answer begins with.
    pub notices: Vec<String>,
}

/// What the relay has reported about a card.
pub struct CardChange {
    pub event: CardUpdate,
    /// The name of the person who decided, if one did.
    pub decider_name: Option<Arc<str>>,
    /// If the card's turn has already ended: that turn's answer, with the decision added to its step.
    pub amended_answer: Option<Arc<Message>>,
}
