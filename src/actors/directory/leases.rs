//! The right to run a conversation's actor. `cluster` implements it for servers that share a store.

use futures_util::future::LocalBoxFuture;

use crate::fanout::Subscribers;
use crate::model::{ConversationId, NodeId};
use crate::store::StoreError;

/// Ensures that at most one process runs each conversation's actor.
pub trait Leases: Send + Sync {
    /// Called before an actor is loaded for the conversation of `subscribers`.
    fn acquire<'a>(&'a self, subscribers: &'a Subscribers) -> LocalBoxFuture<'a, Result<(), LeaseError>>;

    /// Called after the actor's last write.
    fn release(&self, conversation: ConversationId) -> LocalBoxFuture<'_, ()>;
}

pub enum LeaseError {
    /// This other node has the lease. `None` means that nobody has it, and this node is shutting down.
    Elsewhere(Option<NodeId>),
    Store(StoreError),
}

/// The leases of a server that has the store to itself, and so may run every conversation.
pub struct SoleHost;

impl Leases for SoleHost {
    fn acquire<'a>(&'a self, _: &'a Subscribers) -> LocalBoxFuture<'a, Result<(), LeaseError>> {
        Box::pin(async { Ok(()) })
    }

    fn release(&self, _: ConversationId) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
