//! The leases that decide which node hosts a conversation. They are rows in the shared store.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use crate::activity::Activity;
use crate::actors::{HostingRules, LeaseError, Leases};
use crate::fanout::{SubscriberUpdate, Subscribers};
use crate::model::ConversationId;
use crate::notify::{Notifier, PeerEvent, Topic};
use crate::store::{Host, Store, Write};

/// On a node, any conversation can move to another node, so its actor takes every precaution.
pub const NODE_HOSTING_RULES: HostingRules =
    HostingRules { hands_over_at_shutdown: true, keeps_cards_with_actor: true, lists_cards_from_store: true };

pub struct NodeLeases {
    pub store: Store,
    pub notifier: Arc<Notifier>,
    pub activity: Arc<Activity>,
}

impl Leases for NodeLeases {
    fn acquire<'a>(&'a self, subscribers: &'a Subscribers) -> LocalBoxFuture<'a, Result<(), LeaseError>> {
        Box::pin(async move {
            let id = subscribers.conversation;
            let is_willing = !self.activity.is_shutting_down();
            // This finds the host. If there is none and this node is willing, it takes the lease.
            match self.store.host(id, is_willing).await.map_err(LeaseError::Store)? {
                Host::Here => {
                    // Subscribers on every node were attached to the previous host, and must attach again.
                    subscribers.receive(&SubscriberUpdate::Reattach);
                    self.notifier.peers.tell(PeerEvent::Claimed(id));
                    Ok(())
                }
                Host::Other(node) => Err(LeaseError::Elsewhere(Some(node))),
                // There is no host, and this node is shutting down. `Elsewhere(None)` asks for any other node.
                Host::Nobody => Err(LeaseError::Elsewhere(None)),
            }
        })
    }

    fn release(&self, conversation: ConversationId) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            // If this write fails, the lease stays with this node, and the next command starts an actor here.
            let _ = self.store.write(Write::default().release(conversation)).await;
            if self.activity.is_shutting_down() {
                // The conversation may have queued messages, which another node is to start.
                // This topic has every node look for conversations that have unfinished work and no host.
                self.notifier.notify(Topic::Orphans);
            }
        })
    }
}
