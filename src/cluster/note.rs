//! What nodes say to each other, as lines of JSON.

use std::borrow::Cow;
use std::sync::Arc;

use actix::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::actors::{
    Attach, Bell, Cancel, Cue, Decide, Delete, Detach, Directory, Edit, Follow, Fork, OpenThread, Preview,
    Read, Refusal, StopWork, Submit, Switch,
};
use crate::model::{Attached, ConversationId, Prompt, TurnId, UserId};
use crate::relay::Answered;

/// A cue is sent by reference, since it is the same for every node.
#[derive(Serialize, Deserialize)]
pub enum Note<'a, C = Cue> {
    /// It gets a `Reply` with the same number.
    Request(u64, Cow<'a, Request>),
    Reply(u64, Box<RawValue>),
    Cue(ConversationId, C),
    /// The sender has no viewers of it.
    Unwatched(ConversationId),
    Rung(Bell),
    /// Some of the receiver's notes never arrived.
    Missed,
    Bye,
}

pub type Outgoing<'a> = Note<'a, &'a Cue>;

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Order {
        id: ConversationId,
        owner: UserId,
        order: Box<Order>,
    },
    /// The reply comes once every bulletin so far has been applied.
    CatchUp,
}

/// What a conversation can be asked from any node.
pub trait Command: Message + Clone + Into<Order> {
    type Reply: Serialize + DeserializeOwned;

    async fn run(
        self,
        directory: &Arc<Directory>,
        id: ConversationId,
        owner: &UserId,
    ) -> Result<Self::Reply, Refusal>;
}

macro_rules! commands {
    ($($command:ident -> $reply:ty),+ $(,)?) => {
        #[derive(Clone, Serialize, Deserialize)]
        pub enum Order { $($command($command)),+ }

        impl Order {
            pub async fn run(self, directory: &Arc<Directory>, id: ConversationId, owner: &UserId) -> Box<RawValue> {
                match self { $(Self::$command(command) => encode(&command.run(directory, id, owner).await)),+ }
            }
        }

        $(impl From<$command> for Order {
            fn from(command: $command) -> Self {
                Self::$command(command)
            }
        }

        impl Command for $command {
            type Reply = $reply;

            async fn run(self, directory: &Arc<Directory>, id: ConversationId, owner: &UserId) -> Result<$reply, Refusal> {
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

impl Order {
    /// Whether it does no harm to carry it out twice. A second cancel could stop the next turn.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Cancel(Cancel(None)))
    }
}

pub fn encode(reply: &impl Serialize) -> Box<RawValue> {
    to_raw_value(reply).expect("replies hold only what JSON can express")
}
