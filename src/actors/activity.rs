//! Tells people that their list of conversations has changed. What changed, they read from the store.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;

use super::Services;
use crate::model::{Conversation, UserId};

#[derive(Default)]
pub struct Activity(RwLock<HashMap<UserId, watch::Sender<()>>>);

impl Activity {
    pub fn watch(&self, user: &UserId) -> watch::Receiver<()> {
        self.0.write().entry(user.clone()).or_default().subscribe()
    }

    pub fn ring(&self, user: &UserId) {
        self.0.read().get(user).into_iter().for_each(|bell| bell.send_replace(()));
    }
}

impl Services {
    /// For everyone who can see `conversation`.
    pub fn ring_about(self: &Arc<Self>, conversation: &Conversation) {
        self.activity.ring(&conversation.owner);
        if conversation.shared {
            let (services, id) = (self.clone(), conversation.id);
            actix::spawn(async move {
                let members = services.store.members(id).await.unwrap_or_default();
                members.iter().for_each(|member| services.activity.ring(&member.user));
            });
        }
    }
}
