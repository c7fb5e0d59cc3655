//! Lets one task at a time act on each of an agent's sessions. The locks are local to this process.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::model::Session;

/// Keeps other tasks off a session until it is dropped.
pub type SessionGuard = OwnedMutexGuard<()>;

/// A lock for each session id. A lock exists only while a task holds it or waits for it.
#[derive(Default)]
pub struct SessionLocks(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl SessionLocks {
    /// Waits for the lock on `session`. A session that does not exist yet needs no lock.
    pub async fn lock(&self, session: Option<&Session>) -> Option<SessionGuard> {
        let mutex = self.mutex_for(&session?.id);
        Some(mutex.lock_owned().await)
    }

    /// The session's mutex, which is created if no task holds it or waits for it.
    fn mutex_for(&self, session_id: &str) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        // Unused entries are swept only when the map would otherwise grow, which keeps the cost amortized.
        if locks.len() == locks.capacity() {
            locks.retain(|_, mutex| mutex.strong_count() > 0);
        }
        let mutex = locks.get(session_id).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(session_id.to_owned(), Arc::downgrade(&mutex));
        mutex
    }
}
