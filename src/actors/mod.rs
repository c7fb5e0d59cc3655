//! The actors, and the directory that finds a conversation's actor.
//!
//! A task of the `provider` actor decodes each token and hands it to its `conversation`, which publishes it
//! through `fanout`. Both actors of one turn run on the same `worker` thread.
//!
//! - `conversation` has the actor of one conversation. Its commands, such as [`Submit`], are re-exported here with
//!   their error, and with [`Page`], the reply to [`Read`].
//! - `directory` finds or starts that actor, once [`Leases`] allows it. On a single server, [`SoleHost`] always does.
//! - `provider` runs calls, and `naming` gives each agent session a title.
//! - `worker` is a thread that runs conversations.
//! - `dependencies` is what all of them are given. Its [`HostingRules`] are the precautions that a cluster needs.

mod conversation;
mod dependencies;
mod directory;
mod naming;
mod provider;
mod worker;

pub use conversation::{
    AddAttachments, Cancel, CommandError, Decide, Delete, Edit, Fork, OpenThread, Page, Preview, Read,
    RemoveAttachment, StopTurnsOfAuthor, Submit, SwitchBranch,
};
pub use dependencies::{ConversationSettings, Dependencies, HostingRules};
pub use directory::{Directory, LeaseError, Leases, SoleHost};

#[cfg(test)]
mod tests;
