//! Caps an agent's processes, and keeps each warm for its session's next turn for a while.
//!
//! A process serves one session: that is the only layout that every agent is known to bear.

use std::sync::{Arc, Weak};
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::child::WorkingFolder;
use super::modes::Modes;
use super::setup::Initialized;

/// A child with its one session.
pub struct Process {
    pub agent: Initialized,
    /// Where the session works.
    pub folder: String,
    pub modes: Modes,
    /// The entry in `configOptions` that lists the models, as it was when the session was opened.
    pub model_option: Option<Value>,
    pub chosen_model: Mutex<Option<String>>,
}

pub struct Pool {
    size: u32,
    idle: Duration,
    places: Arc<Semaphore>,
    /// By session, the least recently used first.
    kept: Mutex<IndexMap<String, Kept>>,
    freed: Notify,
}

struct Kept {
    process: Arc<Process>,
    /// `None` while a turn uses it.
    idle_since: Option<Instant>,
}

/// A process in use by a turn. Unless it is marked as fit, it ends with the turn.
pub struct Lease {
    pub process: Arc<Process>,
    pub fit: std::cell::Cell<bool>,
    session: String,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(size: u32, idle: Duration) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(size as usize));
        Arc::new(Self { size, idle, places, kept: Mutex::default(), freed: Notify::new() })
    }

    pub fn find(&self, session: &str) -> Option<Arc<Process>> {
        self.kept
            .lock()
            .get(session)
            .map(|kept| kept.process.clone())
            .filter(|process| process.agent.child.is_alive())
    }

    pub fn lease(self: &Arc<Self>, session: &str, process: Arc<Process>) -> Lease {
        self.kept.lock().insert(session.to_owned(), Kept { process: process.clone(), idle_since: None });
        Lease { process, fit: true.into(), session: session.to_owned(), pool: self.clone() }
    }

    /// Room for one more process, made by ending an idle one if need be. Calls `waiting` if all are busy.
    pub async fn place(&self, waiting: impl FnOnce()) -> WorkingFolder {
        let mut waiting = Some(waiting);
        let evicting = async {
            loop {
                let freed = self.freed.notified();
                if self.evict() {
                    return std::future::pending().await;
                }
                waiting.take().into_iter().for_each(|waiting| waiting());
                freed.await;
            }
        };
        tokio::select! {
            biased;
            place = self.places.clone().acquire_owned() => Arc::new(place.expect("the semaphore is never closed")),
            never = evicting => never,
        }
    }

    pub fn end(&self, session: &str) {
        self.kept.lock().shift_remove(session);
    }

    /// Ends every process, and waits for them.
    pub async fn close(&self) {
        self.kept.lock().clear();
        drop(self.places.acquire_many(self.size).await);
    }

    fn evict(&self) -> bool {
        let mut kept = self.kept.lock();
        kept.retain(|_, kept| kept.process.agent.child.is_alive());
        let oldest = kept.values().position(|kept| kept.idle_since.is_some());
        oldest.and_then(|index| kept.shift_remove_index(index)).is_some()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (mut kept, now) = (self.pool.kept.lock(), Instant::now());
        if let Some(entry) = kept.shift_remove(&self.session).filter(|_| self.fit.get()) {
            kept.insert(self.session.clone(), Kept { idle_since: Some(now), ..entry });
            tokio::spawn(expire(Arc::downgrade(&self.pool), now, self.pool.idle));
        }
        self.pool.freed.notify_waiters();
    }
}

async fn expire(pool: Weak<Pool>, since: Instant, idle: Duration) {
    tokio::time::sleep_until(since + idle).await;
    pool.upgrade()
        .inspect(|pool| pool.kept.lock().retain(|_, kept| kept.idle_since.is_none_or(|own| own > since)));
}
