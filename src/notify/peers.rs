//! The channel through which the rest of the program reaches other nodes. On a single server it has no receiver.

use tokio::sync::{mpsc, oneshot};

use super::topics::Topic;
use crate::model::{ConversationId, Invalidation};
use crate::store::{SettingsLock, Store, StoreError, Write};

/// A handle that sends [`PeerEvent`]s to `cluster`. The default handle is a single server's, and drops them.
#[derive(Clone, Default)]
pub struct Peers {
    sender: Option<mpsc::UnboundedSender<PeerEvent>>,
}

/// Something that has happened on this node, and that `cluster` must act on.
pub enum PeerEvent {
    /// Other nodes are to notify their listeners on this topic.
    Notified(Topic),
    /// This node has begun to host the conversation.
    Claimed(ConversationId),
    /// This node is to apply every stored invalidation, and then reply.
    ApplyInvalidations(oneshot::Sender<Result<(), StoreError>>),
    /// Every node is to apply every stored invalidation. The reply comes when they have.
    AnnounceInvalidations(oneshot::Sender<()>),
}

impl Peers {
    pub fn new(sender: mpsc::UnboundedSender<PeerEvent>) -> Self {
        Self { sender: Some(sender) }
    }

    /// Hands `event` to `cluster`, without waiting.
    pub fn tell(&self, event: PeerEvent) {
        if let Some(sender) = &self.sender {
            let _ = sender.send(event);
        }
    }

    /// Takes the cluster's lock on the settings that nodes cache (people, tokens and providers), and brings this node's
    /// caches up to date. While the lock is held, a change can be checked against the caches, because no other node can
    /// make one.
    pub async fn lock_settings(&self, store: &Store) -> Result<SettingsLock, StoreError> {
        let lock = store.lock_settings().await?;
        let (reply, applied) = oneshot::channel();
        self.tell(PeerEvent::ApplyInvalidations(reply));
        // On a single server the event is dropped, and there is nothing to apply.
        applied.await.unwrap_or(Ok(()))?;
        Ok(lock)
    }

    /// Stores `write` with `invalidation`, and waits until no node can still act on the cached value that it replaces.
    pub async fn publish(
        &self,
        store: &Store,
        write: Write,
        invalidation: &Invalidation,
    ) -> Result<(), StoreError> {
        store.write(write.invalidation(invalidation)).await?;
        let (reply, announced) = oneshot::channel();
        self.tell(PeerEvent::AnnounceInvalidations(reply));
        let _ = announced.await;
        Ok(())
    }
}
