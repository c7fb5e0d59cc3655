//! Pairs requests with their responses, on a connection that carries other messages too. It knows only a
//! response's `id`; the protocol reads the rest.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::oneshot;

/// The requests on one connection that still wait for their responses.
pub struct PendingRequests {
    next_id: AtomicU64,
    /// The waiting requests by id, or `None` once the connection is closed.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<Value>>>>,
}

/// The part of a response that says which request it is for.
#[derive(Deserialize)]
struct ResponseHeader {
    id: ResponseId,
}

/// The id that greenroom gave the request. Some protocols carry that number as a string.
#[derive(Deserialize)]
#[serde(untagged)]
enum ResponseId {
    Number(u64),
    Text(String),
}

impl Default for PendingRequests {
    fn default() -> Self {
        Self { next_id: AtomicU64::new(1), waiting: Mutex::new(Some(HashMap::new())) }
    }
}

impl PendingRequests {
    /// An id for a request whose response will not be awaited here.
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Registers a new request, and returns its id and the receiver of its response. The receiver fails if
    /// the connection closes first.
    pub fn expect(&self) -> (u64, oneshot::Receiver<Value>) {
        let id = self.next_id();
        let (sender, receiver) = oneshot::channel();
        if let Some(waiting) = &mut *self.waiting.lock() {
            // Drops the requests whose callers have given up.
            waiting.retain(|_, sender| !sender.is_closed());
            waiting.insert(id, sender);
        }
        (id, receiver)
    }

    /// Gives `response` to the request that waits for it. If no request does, the response is handed back.
    pub fn resolve(&self, response: Value) -> Option<Value> {
        match self.take_sender(&response) {
            Some(sender) => sender.send(response).err(),
            None => Some(response),
        }
    }

    fn take_sender(&self, response: &Value) -> Option<oneshot::Sender<Value>> {
        let id = match ResponseHeader::deserialize(response).ok()?.id {
            ResponseId::Number(id) => id,
            ResponseId::Text(id) => id.parse().ok()?,
        };
        self.waiting.lock().as_mut()?.remove(&id)
    }

    /// Fails every waiting request, and every later one.
    pub fn close(&self) {
        self.waiting.lock().take();
    }

    pub fn is_open(&self) -> bool {
        self.waiting.lock().is_some()
    }
}
