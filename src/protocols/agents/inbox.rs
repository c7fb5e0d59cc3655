//! Carries an agent's messages from the task that reads its connection to the turn that they are for.
//!
//! The reader never waits, since other turns or a response may be behind. The bound is in bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use tokio::sync::{Mutex, mpsc};

const MAX_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Post {
    sender: mpsc::UnboundedSender<(Value, usize)>,
    bytes: Arc<AtomicUsize>,
}

pub struct Inbox {
    receiver: Mutex<mpsc::UnboundedReceiver<(Value, usize)>>,
    bytes: Arc<AtomicUsize>,
}

pub fn inbox() -> (Post, Inbox) {
    let ((sender, receiver), bytes) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
    (Post { sender, bytes: bytes.clone() }, Inbox { receiver: Mutex::new(receiver), bytes })
}

impl Post {
    /// `size` is the message's length as it was received. After `false`, drop every clone of this.
    pub fn send(&self, message: Value, size: usize) -> bool {
        self.bytes.fetch_add(size, Ordering::Relaxed) < MAX_BYTES && self.sender.send((message, size)).is_ok()
    }

    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    pub fn leads_to_same(&self, other: &Self) -> bool {
        self.sender.same_channel(&other.sender)
    }
}

impl Inbox {
    /// `None` once the connection is lost and all that came before has been taken.
    pub async fn next(&self) -> Option<Value> {
        self.receiver.lock().await.recv().await.map(|taken| self.count(taken))
    }

    /// A message that has already arrived.
    pub fn next_now(&self) -> Option<Value> {
        self.receiver.try_lock().ok()?.try_recv().ok().map(|taken| self.count(taken))
    }

    fn count(&self, (message, size): (Value, usize)) -> Value {
        self.bytes.fetch_sub(size, Ordering::Relaxed);
        message
    }
}
