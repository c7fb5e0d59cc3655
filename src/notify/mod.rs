//! Tells listeners on every node that something has changed. A listener reads the change itself from the store.
//!
//! A *listener* is a task that watches a [`Topic`], such as one person's list of conversations.
//!
//! | Module | Job |
//! | --- | --- |
//! | `peers` | Hands events to `cluster`, which passes them to the other nodes (the *peers*) |
//! | `topics` | What can be watched, and the listeners on this node |

mod peers;
mod topics;

use std::sync::Arc;

use tokio::sync::watch;

pub use peers::{PeerEvent, Peers};
pub use topics::Topic;

use crate::model::Conversation;
use crate::store::Store;
use topics::Topics;

/// Sends notifications to the listeners on this node and, through [`Peers`], to those on other nodes.
pub struct Notifier {
    /// The way to the other nodes. On a single server it drops what it is told.
    pub peers: Peers,
    topics: Topics,
    store: Store,
}

impl Notifier {
    pub fn new(store: Store, peers: Peers) -> Self {
        Self { peers, topics: Topics::default(), store }
    }

    /// Returns a receiver whose value counts the notifications on `topic`.
    pub fn watch(&self, topic: Topic) -> watch::Receiver<u64> {
        self.topics.watch(topic)
    }

    /// Notifies the listeners on every node.
    pub fn notify(&self, topic: Topic) {
        self.topics.notify(&topic);
        self.peers.tell(PeerEvent::Notified(topic));
    }

    /// Notifies only the listeners on this node.
    pub fn notify_local(&self, topic: &Topic) {
        self.topics.notify(topic);
    }

    /// Notifies every listener on this node. Used when notifications from other nodes may have been lost.
    pub fn notify_all_local(&self) {
        self.topics.notify_all();
    }

    /// Notifies everyone whose list of conversations shows `conversation`.
    pub fn notify_list_changed(self: &Arc<Self>, conversation: &Conversation) {
        self.notify(Topic::List(conversation.owner.clone()));
        // Only a conversation that has ever been shared can have members: people besides its owner who may see it.
        if !conversation.shared {
            return;
        }
        let notifier = self.clone();
        let id = conversation.id;
        actix::spawn(async move {
            for member in notifier.store.members(id).await.unwrap_or_default() {
                notifier.notify(Topic::List(member.user));
            }
        });
    }
}
