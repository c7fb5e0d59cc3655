//! What can be asked of a conversation. Each command, with its reply, can travel between nodes.

use std::sync::Arc;

use actix::prelude::*;
use serde::{Deserialize, Serialize};

use super::state::Page;
use crate::accounts::AdmissionError;
use crate::fanout::Follow;
use crate::fanout::Subscriber;
use crate::model::{
    Attached, AttachmentId, Conversation, MessageId, ModelChoice, NodeId, Prompt, TurnId, UserId, WhenBusy,
    with_content,
};
use crate::relay::{Answer, Answered};
use crate::store::StoreError;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum CommandError {
    #[error("there is no such conversation")]
    Gone,
    #[error("a turn is running. Wait for it, cancel it, or send with `when_busy` as `queue` or `interrupt`")]
    Busy,
    #[error("a turn is running or queued. Wait for it or cancel it, and then change the history")]
    NotIdle,
    #[error("there is no such finished message on this branch of the conversation")]
    NotOnBranch,
    /// With the reasons why its images were left out.
    #[error("`text` is empty and nothing is attached. Put some text in it. {0}")]
    Empty(String),
    #[error("at most 64 attachments and 16 MiB may wait for one message. Send these first")]
    TooMuchAttached,
    #[error("no such attachment waits for the next message")]
    NotWaiting,
    #[error("under this provider's approval policy, only its author may regenerate or edit a message")]
    NotYours,
    #[error("this idempotency key was used for a different message. Use a new key for each message")]
    KeyReused,
    #[error("too many messages are waiting in this conversation. Let some be answered, or cancel them")]
    QueueFull,
    #[error("the server is at its capacity. Try again shortly")]
    Full,
    #[error("the server is shutting down. Send the message again once it is back")]
    ShuttingDown,
    #[error("greenroom hit a bug. Read the conversation to see whether the request took effect")]
    Panicked,
    /// With its host, if it has one.
    #[error("this conversation is moving to another node. Try again shortly")]
    Elsewhere(Option<NodeId>),
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    NotAdmitted(AdmissionError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<AdmissionError> for CommandError {
    fn from(error: AdmissionError) -> Self {
        match error {
            AdmissionError::Store(error) => Self::Store(error),
            other => Self::NotAdmitted(other),
        }
    }
}

/// Sends a user's message. It is stored by the time of the reply.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<TurnId, CommandError>")]
pub struct Submit {
    pub author: UserId,
    /// `None` repeats the text of the message that it replaces.
    pub text: Option<Arc<str>>,
    #[serde(with = "with_content")]
    pub attached: Attached,
    /// Either message of the turn that this one is a new version of.
    pub replaces: Option<MessageId>,
    pub backfill: bool,
    pub when_busy: WhenBusy,
    pub idempotency_key: Option<String>,
    /// The id that the turn is to have, so that this command can be repeated, and the turn followed later.
    pub turn: Option<TurnId>,
    /// Gets the turn's events, up to its last.
    #[serde(skip)]
    pub viewer: Option<Arc<Subscriber>>,
}

impl Submit {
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
            viewer: None,
        }
    }
}

/// The first request that a message would make.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Prompt, CommandError>")]
pub struct Preview(pub Submit);

/// Replies with all that now waits for the next message.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Attached, CommandError>")]
pub struct Attach(pub UserId, #[serde(with = "with_content")] pub Attached);

#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Detach(pub AttachmentId);

/// Makes the latest branch through this message the current one.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Switch(pub MessageId);

/// Stops that turn, else the running one. Replies with the turn that it stopped, if any.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Option<TurnId>, CommandError>")]
pub struct Cancel(pub Option<TurnId>);

/// The record, its newest messages and what is pending.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Page, CommandError>")]
pub struct Read;

impl Message for Follow {
    type Result = Result<(), CommandError>;
}

/// For the relay, which has a request on the node that hosts its conversation.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<Answered, CommandError>")]
pub struct Decide(pub Answer);

/// Changes what is given. A running turn is not affected.
#[derive(Clone, Default, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Edit {
    pub title: Option<Arc<str>>,
    pub choice: Option<ModelChoice>,
    pub instructions: Option<Arc<str>>,
    pub backfill: Option<bool>,
    /// From now on each message names its author.
    pub share: bool,
}

/// Stores `copy` with this conversation's turns, up to that of `message` or else the last finished one.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Fork {
    pub copy: Conversation,
    pub message: Option<MessageId>,
}

/// Stores `thread` as a thread of this conversation, with `quote` waiting for its first message.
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
pub struct StopWork {
    pub author: UserId,
    /// If not set, only their queued messages are withdrawn, and their running turn and its requests go on.
    pub includes_running: bool,
}

/// Leaves a tombstone in the store. The sender then deletes the threads, and has the content erased.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Result<(), CommandError>")]
pub struct Delete;

/// Why this node will not host the conversation for much longer.
#[derive(Clone, Copy, Message)]
#[rtype(result = "()")]
pub enum Quit {
    /// The node is stopping or cut off. Unless a turn is running, another can take over now.
    HandOver,
    /// The running turn has had its time.
    Interrupt,
    /// The lease is lost, so nothing more may be done in its name.
    Depose,
}
