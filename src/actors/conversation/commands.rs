//! The messages that a conversation's actor takes.
//!
//! A command and its reply can travel between nodes. [`CardChanged`] and [`Quit`] stay on the host.

use std::sync::Arc;

use actix::Message;
use serde::{Deserialize, Serialize};

use super::error::CommandError;
use super::page::Page;
use crate::fanout::{Follow, Subscriber};
use crate::model::{
    Attached, AttachmentId, Conversation, MessageId, ModelChoice, Prompt, TurnId, UserId, WhenBusy,
    with_content,
};
use crate::relay::{CardUpdate, ReplyResult, SubmitReply};

/// Sends a user message, and replies with its turn. The message is stored by then.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<TurnId, CommandError>")]
pub struct Submit {
    pub author: UserId,
    /// `None` repeats the text of the message that it replaces.
    pub text: Option<Arc<str>>,
    /// The files, pages and images that come with the message. `with_content` serializes their content too.
    #[serde(with = "with_content")]
    pub attached: Attached,
    /// Makes this a new version of an earlier turn. The id may be that of its user message or of its answer.
    pub replaces: Option<MessageId>,
    /// Whether an agent is also to get the earlier turns that its session lacks.
    pub backfill: bool,
    /// What to do with the message if a turn is running.
    pub when_busy: WhenBusy,
    /// The client's own id for this message. Sending it again with the same key gives the same turn.
    pub idempotency_key: Option<String>,
    /// The id that the turn is to have. Another node sets it, so that it can repeat the command or follow the turn.
    pub turn: Option<TurnId>,
    /// A subscriber that gets the turn's events, from its first to its last.
    #[serde(skip)]
    pub subscriber: Option<Arc<Subscriber>>,
}

impl Submit {
    /// Creates a message with only text, which waits if a turn is running.
    pub fn new(author: UserId, text: Arc<str>) -> Self {
        Self {
            author,
            text: Some(text),
            attached: Attached::default(),
            replaces: None,
            backfill: false,
            when_busy: WhenBusy::Queue,
            idempotency_key: None,
            turn: None,
            subscriber: None,
        }
    }
}

/// Replies with the first request that a user message would make. Nothing is sent or stored.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Prompt, CommandError>")]
pub struct Preview(pub Submit);

/// Keeps this person's attachments for the next user message. Replies with all the attachments that now wait.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Attached, CommandError>")]
pub struct AddAttachments(pub UserId, #[serde(with = "with_content")] pub Attached);

/// Removes an attachment that waits for the next user message.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct RemoveAttachment(pub AttachmentId);

/// Makes the latest branch through this message the current one.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct SwitchBranch(pub MessageId);

/// Stops the given turn, or else the running one. Replies with the turn that it stopped, if any.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Option<TurnId>, CommandError>")]
pub struct Cancel(pub Option<TurnId>);

/// Replies with the conversation's record, its newest messages and its open cards.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Page, CommandError>")]
pub struct Read;

// `Follow` subscribes to the conversation's events. It is defined in `fanout`, which cannot name `CommandError`.
impl Message for Follow {
    type Result = Result<(), CommandError>;
}

/// Passes a person's decision or reply to the relay of the conversation's host, which is the one that has the card.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<ReplyResult, CommandError>")]
pub struct Decide(pub SubmitReply);

/// Changes the settings that are given. A running turn is not affected.
#[derive(Clone, Default, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Edit {
    pub title: Option<Arc<str>>,
    /// The provider and model of later turns.
    pub choice: Option<ModelChoice>,
    /// An empty text removes the instructions.
    pub instructions: Option<Arc<str>>,
    /// Whether an agent is to get the earlier turns that its session lacks, with the next user message.
    pub backfill: Option<bool>,
    /// Marks the conversation as shared, so that from now on each user message names its author.
    pub share: bool,
}

/// Stores `copy` with this conversation's turns, up to that of `message` or else the last finished one.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Fork {
    pub copy: Conversation,
    pub message: Option<MessageId>,
}

/// Stores `thread` as a thread of this conversation. `quote` is the excerpt that it is about, as an attachment that
/// waits for its first message.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct OpenThread {
    pub thread: Conversation,
    #[serde(with = "with_content")]
    pub quote: Attached,
}

/// Cancels what one person has under way.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct StopTurnsOfAuthor {
    pub author: UserId,
    /// If not set, only their queued messages are withdrawn, and their running turn and its cards stay.
    pub includes_running: bool,
}

/// Leaves a tombstone in the store. The sender then deletes the threads, and has the content erased.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Delete;

/// The relay's report on one of this conversation's cards. The reply comes once subscribers have been told.
#[derive(Clone, Message)]
#[rtype(result = "Result<(), CommandError>")]
pub struct CardChanged(pub CardUpdate);

/// Tells the actor that this node will not host the conversation for much longer.
#[derive(Clone, Copy, Message)]
#[rtype(result = "()")]
pub enum Quit {
    /// The node is stopping or cut off. Unless a turn is running, the actor stops so that another node can take over.
    HandOver,
    /// The grace period of a shutdown is over, so the running turn ends as interrupted.
    Interrupt,
    /// The lease is lost. The actor stops at once, and neither writes to the store nor speaks to an agent.
    LeaseLost,
}
