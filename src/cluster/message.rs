//! What nodes say to each other, as lines of JSON.

use std::borrow::Cow;
use std::sync::Arc;

use actix::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::actors::{
    AddAttachments, Cancel, CommandError, Decide, Delete, Directory, Edit, Fork, OpenThread, Preview, Read,
    RemoveAttachment, StopTurnsOfAuthor, Submit, SwitchBranch,
};
use crate::fanout::{Follow, SubscriberUpdate};
use crate::model::{Attached, ConversationId, Prompt, TurnId, UserId};
use crate::notify::Topic;
use crate::relay::ReplyResult;

/// One message from a node to another.
///
/// `Update` is generic so that it can be sent by reference, as [`Outgoing`], and received as an owned value.
#[derive(Serialize, Deserialize)]
pub enum PeerMessage<'a, Update = SubscriberUpdate> {
    /// The receiver sends a `Reply` with the same number.
    Request(u64, Cow<'a, PeerRequest>),
    Reply(u64, Box<RawValue>),
    /// For the receiver's subscribers of a conversation.
    Update(ConversationId, Update),
    /// The sender has no subscribers of this conversation, and needs no more updates.
    NoSubscribers(ConversationId),
    /// The receiver is to notify its listeners on this topic, such as one person's list of conversations or inbox.
    Notified(Topic),
    /// Some of the receiver's messages never arrived, so its open requests may get no reply.
    MessagesLost,
    /// The sender is shutting down.
    Leaving,
}

/// A message that is being sent, and only borrows its update.
pub type Outgoing<'a> = PeerMessage<'a, &'a SubscriberUpdate>;

/// What one node asks another to do.
#[derive(Clone, Serialize, Deserialize)]
pub enum PeerRequest {
    /// Run a command on the conversation `id`, which belongs to `owner`.
    Command { id: ConversationId, owner: UserId, command: Box<RemoteCommand> },
    /// Apply every stored invalidation. The reply says whether that worked.
    ApplyInvalidations,
}

/// A command that can be sent to a conversation's actor from any node.
pub trait Command: Message + Clone + Into<RemoteCommand> {
    type Reply: Serialize + DeserializeOwned;

    /// Delivers the command to the actor on this node.
    async fn run(
        self,
        directory: &Arc<Directory>,
        id: ConversationId,
        owner: &UserId,
    ) -> Result<Self::Reply, CommandError>;
}

/// From lines of the form `Command -> Reply`, defines [`RemoteCommand`] and implements [`Command`] for each.
macro_rules! commands {
    ($($command:ident -> $reply:ty),+ $(,)?) => {
        /// Any command, in the form in which it travels to another node.
        #[derive(Clone, Serialize, Deserialize)]
        pub enum RemoteCommand { $($command($command)),+ }

        impl RemoteCommand {
            /// Delivers the command to the actor on this node, and returns its result as JSON.
            pub async fn run(self, directory: &Arc<Directory>, id: ConversationId, owner: &UserId) -> Box<RawValue> {
                match self { $(Self::$command(command) => encode(&command.run(directory, id, owner).await)),+ }
            }
        }

        $(impl From<$command> for RemoteCommand {
            fn from(command: $command) -> Self {
                Self::$command(command)
            }
        }

        impl Command for $command {
            type Reply = $reply;

            async fn run(self, directory: &Arc<Directory>, id: ConversationId, owner: &UserId) -> Result<$reply, CommandError> {
                directory.ask(id, owner, self).await
            }
        })+
    };
}

commands! {
    Submit -> TurnId,
    Follow -> (),
    Read -> crate::actors::Page,
    Cancel -> Option<TurnId>,
    Decide -> ReplyResult,
    Preview -> Prompt,
    AddAttachments -> Attached,
    RemoveAttachment -> (),
    SwitchBranch -> (),
    Edit -> (),
    Fork -> (),
    OpenThread -> (),
    StopTurnsOfAuthor -> (),
    Delete -> (),
}

impl RemoteCommand {
    /// Whether the command can be carried out twice without harm. A cancel that names no turn cannot: the second one
    /// could stop the next turn.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Cancel(Cancel(None)))
    }
}

/// Encodes the body of a [`PeerMessage::Reply`].
pub fn encode(reply: &impl Serialize) -> Box<RawValue> {
    to_raw_value(reply).expect("replies hold only what JSON can express")
}
