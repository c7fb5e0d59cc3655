//! Shares each reading of a person's inbox among their sockets, so that a change costs one reading.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::conversations::{ConversationError, Conversations};
use crate::model::{Card, UserId};

#[derive(Default)]
pub struct Inboxes(Mutex<HashMap<UserId, Weak<SharedInbox>>>);

pub struct SharedInbox {
    user: UserId,
    latest: tokio::sync::Mutex<Option<Reading>>,
}

struct Reading {
    /// How often the person's inbox had changed when the reading began.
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
    /// The cards, as they are after at least this many `changes`.
    pub async fn after(
        &self,
        changes: u64,
        conversations: &Conversations,
    ) -> Result<Arc<[Card]>, ConversationError> {
        let mut latest = self.latest.lock().await;
        if let Some(reading) = latest.as_ref().filter(|reading| reading.changes >= changes) {
            return Ok(reading.cards.clone());
        }
        let cards = Arc::<[Card]>::from(conversations.inbox(&self.user).await?);
        *latest = Some(Reading { changes, cards: cards.clone() });
        Ok(cards)
    }
}
