//! Pairs requests with their responses, on a connection that carries other messages too.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

pub struct Calls {
    next_id: AtomicU64,
    /// `None` once the connection is closed.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<Value>>>>,
}

impl Default for Calls {
    fn default() -> Self {
        Self { next_id: AtomicU64::new(1), waiting: Mutex::new(Some(HashMap::new())) }
    }
}

impl Calls {
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// An id for a request, and its response, which fails if the connection closes first.
    pub fn expect(&self) -> (u64, oneshot::Receiver<Value>) {
        let (id, (sender, response)) = (self.next_id(), oneshot::channel());
        if let Some(waiting) = &mut *self.waiting.lock() {
            waiting.retain(|_, sender| !sender.is_closed());
            waiting.insert(id, sender);
        }
        (id, response)
    }

    /// Hands `response` back if no call expects it.
    pub fn resolve(&self, response: Value) -> Option<Value> {
        let id = response["id"].as_u64().or_else(|| response["id"].as_str()?.parse().ok());
        match id.and_then(|id| self.waiting.lock().as_mut()?.remove(&id)) {
            Some(sender) => sender.send(response).err(),
            None => Some(response),
        }
    }

    pub fn close(&self) {
        self.waiting.lock().take();
    }

    pub fn is_open(&self) -> bool {
        self.waiting.lock().is_some()
    }
}
