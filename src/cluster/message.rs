//! What nodes say to each other, as lines of JSON.

use std::borrow::Cow;
use std::sync::Arc;

use actix::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::actors::{
    Attach, Cancel, CommandError, Decide, Delete, Detach, Directory, Edit, Fork, OpenThread, Preview, Read,
    StopWork, Submit, Switch,
};
use crate::fanout::Follow;
use crate::fanout::SubscriberUpdate;
use crate::model::{Attached, ConversationId, Prompt, TurnId, UserId};
use crate::notify::Topic;
use crate::relay::Answered;

/// A cue is sent by reference, since it is the same for every node.
#[derive(Serialize, Deserialize)]
pub enum PeerMessage<'a, C = SubscriberUpdate> {
    /// It gets a `Reply` with the same number.
    PeerRequest(u64, Cow<'a, PeerRequest>),
    Reply(u64, Box<RawValue>),
    SubscriberUpdate(ConversationId, C),
    /// The sender has no viewers of it.
    Unwatched(ConversationId),
    Notified(Topic),
    /// Some of the receiver's notes never arrived.
    Missed,
    Bye,
}

pub type Outgoing<'a> = PeerMessage<'a, &'a SubscriberUpdate>;

#[derive(Clone, Serialize, Deserialize)]
pub enum PeerRequest {
    RemoteCommand {
        id: ConversationId,
        owner: UserId,
        order: Box<RemoteCommand>,
    },
    /// The reply comes once every bulletin so far has been applied.
    CatchUp,
}

/// What a conversation can be asked from any node.
pub trait Command: Message + Clone + Into<RemoteCommand> {
    type Reply: Serialize + DeserializeOwned;

    async fn run(
        self,
        directory: &Arc<Directory>,
        id: ConversationId,
        owner: &UserId,
    ) -> Result<Self::Reply, CommandError>;
}

macro_rules! commands {
    ($($command:ident -> $reply:ty),+ $(,)?) => {
        #[derive(Clone, Serialize, Deserialize)]
        pub enum RemoteCommand { $($command($command)),+ }

        impl RemoteCommand {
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
    Decide -> Answered,
    Preview -> Prompt,
    Attach -> Attached,
    Detach -> (),
    Switch -> (),
    Edit -> (),
    Fork -> (),
    OpenThread -> (),
    StopWork -> (),
    Delete -> (),
}

impl RemoteCommand {
    /// Whether it does no harm to carry it out twice. A second cancel could stop the next turn.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Cancel(Cancel(None)))
    }
}

pub fn encode(reply: &impl Serialize) -> Box<RawValue> {
    to_raw_value(reply).expect("replies hold only what JSON can express")
}
