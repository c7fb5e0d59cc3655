//! Tells other nodes about what has happened on this one.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::message::PeerMessage;
use super::node::Node;
use crate::fanout::SubscriberUpdate;
use crate::model::ConversationId;
use crate::notify::PeerEvent;

/// Notifications on one topic within this time are sent to the other nodes as one.
const NOTIFICATION_INTERVAL: Duration = Duration::from_millis(10);

impl Node {
    /// Acts on the events that the rest of the program sends through [`Peers`](crate::notify::Peers).
    pub async fn forward_events(self: Arc<Self>, mut events: mpsc::UnboundedReceiver<PeerEvent>) {
        let mut batch = Vec::new();
        let mut topics = HashSet::new();
        while events.recv_many(&mut batch, usize::MAX).await > 0 {
            for event in batch.drain(..) {
                let node = self.clone();
                match event {
                    // A topic names what has changed, such as one person's list of conversations.
                    PeerEvent::Notified(topic) => {
                        topics.insert(topic);
                    }
                    // This node has taken the conversation's lease.
                    PeerEvent::Claimed(id) => self.announce_new_host(id),
                    // The sender waits until this node's caches are up to date.
                    PeerEvent::ApplyInvalidations(reply) => {
                        self.spawn(async move { reply.send(node.apply_invalidations().await) });
                    }
                    // The sender waits until no node serves from an outdated cache.
                    PeerEvent::AnnounceInvalidations(reply) => self.spawn(async move {
                        node.announce_invalidations().await;
                        reply.send(())
                    }),
                }
            }
            if !topics.is_empty() {
                for topic in topics.drain() {
                    self.bus.broadcast(&PeerMessage::Notified(topic));
                }
                sleep(NOTIFICATION_INTERVAL).await;
            }
        }
    }

    /// Has the conversation's subscribers on every node attach to this node, which has begun to host it.
    fn announce_new_host(self: &Arc<Self>, id: ConversationId) {
        self.bus.broadcast(&PeerMessage::Update(id, &SubscriberUpdate::Reattach));
        // Taking the lease has already detached this node's own subscribers from the previous host.
        if let Some((subscribers, owner)) = self.local.directory.subscribers(id) {
            self.reattach_detached(&subscribers, &owner);
        }
    }
}
