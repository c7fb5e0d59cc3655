//! The actors, and the directory that finds a conversation's actor.
//!
//! A task of the `provider` actor decodes each token and hands it to its `conversation`, which publishes it
//! through `fanout`. Both actors of one turn run on the same `worker` thread.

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
