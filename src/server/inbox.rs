//! Caches each person's inbox for their open sockets, so that a change costs one query however many they have.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::conversations::{ConversationError, Conversations};
use crate::model::{Card, UserId};

/// The inbox of each person who has a socket that follows it.
#[derive(Default)]
pub struct Inboxes(Mutex<HashMap<UserId, Weak<SharedInbox>>>);

/// One person's inbox, shared by their sockets.
pub struct SharedInbox {
    user: UserId,
    latest: tokio::sync::Mutex<Option<CachedCards>>,
}

struct CachedCards {
    /// How many times the inbox had changed when the query began.
    changes: u64,
    cards: Arc<[Card]>,
}

impl Inboxes {
    pub fn of(&self, user: &UserId) -> Arc<SharedInbox> {
        let mut inboxes = self.0.lock();
        inboxes.get(user).and_then(Weak::upgrade).unwrap_or_else(|| {
            let inbox = Arc::new(SharedInbox { user: user.clone(), latest: Default::default() });
            inboxes.insert(user.clone(), Arc::downgrade(&inbox));
            inbox
        })
    }
}

impl SharedInbox {
    /// The cards as they are after the inbox has changed at least `changes` times.
    pub async fn cards(
        &self,
        changes: u64,
        conversations: &Conversations,
    ) -> Result<Arc<[Card]>, ConversationError> {
        let mut latest = self.latest.lock().await;
        if let Some(cached) = latest.as_ref().filter(|cached| cached.changes >= changes) {
            return Ok(cached.cards.clone());
        }
        let cards = Arc::<[Card]>::from(conversations.inbox(&self.user).await?);
        *latest = Some(CachedCards { changes, cards: cards.clone() });
        Ok(cards)
    }
}
