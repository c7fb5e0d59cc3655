//! Says that something has changed. What changed, the listener reads for itself.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Services, Tidings};
use crate::model::{Conversation, Pending, UserId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bell {
    /// This person's list of conversations.
    List(UserId),
    /// What waits for this person's answer.
    Inbox(UserId),
    /// The conversations that need a host.
    Orphans,
}

/// Counts how often each bell has rung.
#[derive(Default)]
pub struct Activity(RwLock<HashMap<Bell, watch::Sender<u64>>>);

impl Activity {
    pub fn watch(&self, bell: Bell) -> watch::Receiver<u64> {
        self.0.write().entry(bell).or_default().subscribe()
    }

    pub fn ring_here(&self, bell: &Bell) {
        if let Some(rings) = self.0.read().get(bell) {
            rings.send_modify(|count| *count += 1);
        }
    }

    /// For when some may have been missed.
    pub fn ring_all_here(&self) {
        for rings in self.0.read().values() {
            rings.send_modify(|count| *count += 1);
        }
    }
}

impl Services {
    pub fn ring(&self, bell: Bell) {
        self.activity.ring_here(&bell);
        self.peers.tell(Tidings::Rung(bell));
    }

    /// For everyone whose inbox can have `request`.
    pub async fn ring_inboxes(&self, request: &Pending) {
        let members = self.store.members(request.conversation).await;
        let approvers = &self.policy(request).approvers;
        for person in self.roster.people() {
            // If the members cannot be read, anyone may be one.
            let is_member = members.as_ref().map_or(true, |all| all.iter().any(|one| one.user == person.id));
            if person.id == request.owner || is_member || approvers.holds(&person) {
                self.ring(Bell::Inbox(person.id.clone()));
            }
        }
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
