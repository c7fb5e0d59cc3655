//! The reasons for which a conversation refuses a command. Each text is shown to the client.

use serde::{Deserialize, Serialize};

use crate::accounts::AdmissionError;
use crate::model::NodeId;
use crate::store::StoreError;

/// Why a command did not take effect. It can travel between nodes.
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
    /// Holds the reasons why the message's images were left out, if any were.
    #[error("`text` is empty and nothing is attached. Put some text in it. {0}")]
    Empty(String),
    #[error("at most 64 attachments and 16 MiB may wait for one message. Send these first")]
    TooMuchAttached,
    /// The attachment to remove is not among those that wait for the next user message.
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
    /// Holds the conversation's host, if it has one.
    #[error("this conversation is moving to another node. Try again shortly")]
    Elsewhere(Option<NodeId>),
    /// The conversation's host did not answer.
    #[error("{0}")]
    Unreachable(String),
    /// The author may not use the provider, or has reached a limit.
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
