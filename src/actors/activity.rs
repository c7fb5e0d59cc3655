//! Says that something has changed. What changed, the listener reads for itself.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Services, Tidings};
use crate::model::{Conversation, UserId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bell {
    /// This person's list of conversations.
    List(UserId),
    /// What waits for an answer, or who may see it.
    Inbox,
    /// The conversations that need a host.
    Orphans,
}

#[derive(Default)]
pub struct Activity(RwLock<HashMap<Bell, watch::Sender<()>>>);

impl Activity {
    pub fn watch(&self, bell: Bell) -> watch::Receiver<()> {
        self.0.write().entry(bell).or_default().subscribe()
    }

    pub fn ring_here(&self, bell: &Bell) {
        self.0.read().get(bell).into_iter().for_each(|bell| bell.send_replace(()));
    }

    /// For when some may have been missed.
    pub fn ring_all_here(&self) {
        self.0.read().values().for_each(|bell| bell.send_replace(()));
    }
}

impl Services {
    pub fn ring(&self, bell: Bell) {
        self.activity.ring_here(&bell);
        self.peers.tell(Tidings::Rung(bell));
    }

    /// For everyone who can see `conversation`.
    pub fn ring_about(self: &Arc<Self>, conversation: &Conversation) {
        self.ring(Bell::List(conversation.owner.clone()));
        if conversation.shared {
            let (services, id) = (self.clone(), conversation.id);
            actix::spawn(async move {
                let members = services.store.members(id).await.unwrap_or_default();
                members.into_iter().for_each(|member| services.ring(Bell::List(member.user)));
            });
        }
    }
}
