//! The messages that a conversation sends itself when a timer or a background job ends.
//!
//! They come through the mailbox, and are not callbacks. actix may poll an actor's timers and futures while it is
//! about to wait for a commit, so a callback could change the state between a decision and its commit.

use actix::Message;

use super::state::Mark;
use crate::model::{MessageId, TurnId};

/// Something that the driver was waiting for has happened.
#[derive(Message)]
#[rtype(result = "()")]
pub enum Alarm {
    /// It is time to save the running answer.
    CheckpointDue,
    /// The store has this turn's answer as far as the mark, which is the point in it that the checkpoint reached.
    CheckpointStored(TurnId, Mark),
    CheckpointFailed,
    /// The store refused to commit a turn's start or end, and it is time to try again.
    RetryCommit,
    /// The naming actor has given the agent's session its title, or has given up.
    TitleEnded,
    /// The idle timeout may have passed.
    CheckIdle,
    /// A large history can leave memory, if this message is still the last of the branch.
    UnloadHistory(MessageId),
    /// The node is stopping, and the commands that were in the mailbox have been answered. So the actor can stop,
    /// and another node can take the conversation over.
    HandOver,
}
