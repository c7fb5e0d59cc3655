//! The things that can be watched for changes, and their listeners on this node.

use std::collections::HashMap;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::model::UserId;

/// Something that listeners can watch for changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    /// This person's list of conversations.
    List(UserId),
    /// The cards that wait for this person.
    Inbox(UserId),
    /// The conversations that have unfinished work and no node to host them.
    Orphans,
}

/// Counts the notifications on each topic that has had a listener.
#[derive(Default)]
pub struct Topics(RwLock<HashMap<Topic, watch::Sender<u64>>>);

impl Topics {
    /// Returns a receiver that wakes at each notification on `topic`.
    pub fn watch(&self, topic: Topic) -> watch::Receiver<u64> {
        self.0.write().entry(topic).or_default().subscribe()
    }

    pub fn notify(&self, topic: &Topic) {
        if let Some(counter) = self.0.read().get(topic) {
            counter.send_modify(|count| *count += 1);
        }
    }

    pub fn notify_all(&self) {
        for counter in self.0.read().values() {
            counter.send_modify(|count| *count += 1);
        }
    }
}
