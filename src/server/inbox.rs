//! Caches each person's inbox for their open sockets, so that a change costs one query however many sockets they have.
//!
//! An inbox is the list of open cards that a person may decide or reply to.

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
    /// Locked during the query, so that the person's other sockets wait for its result.
    latest: tokio::sync::Mutex<Option<CachedCards>>,
}

struct CachedCards {
    /// How many times the inbox had changed when the query began.
    changes: u64,
    cards: Arc<[Card]>,
}

impl Inboxes {
    /// Returns the inbox that the sockets of `user` share, creating it for the first of them.
    pub fn for_user(&self, user: &UserId) -> Arc<SharedInbox> {
        let mut inboxes = self.0.lock();
        inboxes.get(user).and_then(Weak::upgrade).unwrap_or_else(|| {
            let inbox = Arc::new(SharedInbox { user: user.clone(), latest: Default::default() });
            inboxes.insert(user.clone(), Arc::downgrade(&inbox));
            inbox
        })
    }
}

impl SharedInbox {
    /// Returns the inbox's cards. `changes` is the notifier's count of changes to this inbox, as the socket last saw
    /// it. The cards are loaded again only if the cached ones are from a lower count.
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
