//! Lets one task at a time act on each session.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::model::Session;

#[derive(Default)]
pub struct SessionLocks(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl SessionLocks {
    /// A session that does not exist yet needs no lane.
    pub async fn enter(&self, session: Option<&Session>) -> Option<OwnedMutexGuard<()>> {
        Some(self.lane(&session?.id).lock_owned().await)
    }

    fn lane(&self, session: &str) -> Arc<Mutex<()>> {
        let mut session_locks = self.0.lock();
        if session_locks.len() == session_locks.capacity() {
            session_locks.retain(|_, lane| lane.strong_count() > 0);
        }
        let lane = session_locks.get(session).and_then(Weak::upgrade).unwrap_or_default();
        session_locks.insert(session.to_owned(), Arc::downgrade(&lane));
        lane
    }
}
