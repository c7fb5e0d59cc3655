//! Carries an agent's messages from the task that reads its connection to the turn that they are for.
//!
//! The reader never waits for a slow turn, since messages for other turns, or a response, may be next on
//! the connection. So the queue is bounded in bytes, and a turn that falls too far behind is cut off.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use tokio::sync::{Mutex, mpsc};

/// The most bytes that may wait in one inbox: 32 MiB.
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// A message in the queue.
struct Queued {
    message: Value,
    /// The message's length in bytes, as it was received.
    size: usize,
}

/// The sending half of an [`Inbox`].
#[derive(Clone)]
pub struct InboxSender {
    sender: mpsc::UnboundedSender<Queued>,
    /// The total size of the messages in the queue. The [`Inbox`] shares this counter.
    queued_bytes: Arc<AtomicUsize>,
}

/// The messages that wait for one turn.
pub struct Inbox {
    receiver: Mutex<mpsc::UnboundedReceiver<Queued>>,
    queued_bytes: Arc<AtomicUsize>,
}

/// Creates an empty inbox and its sender.
pub fn inbox() -> (InboxSender, Inbox) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let sending_half = InboxSender { sender, queued_bytes: queued_bytes.clone() };
    (sending_half, Inbox { receiver: Mutex::new(receiver), queued_bytes })
}

impl InboxSender {
    /// Queues `message`, which was `size` bytes long as received. Returns `false` if the inbox is full or
    /// gone. The caller must then drop every clone of this sender, so that the inbox ends and the turn
    /// learns that it has missed messages.
    pub fn send(&self, message: Value, size: usize) -> bool {
        let already_queued = self.queued_bytes.fetch_add(size, Ordering::Relaxed);
        already_queued < MAX_QUEUED_BYTES && self.sender.send(Queued { message, size }).is_ok()
    }

    /// Whether the inbox still exists.
    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Whether `other` sends to the same inbox.
    pub fn same_inbox(&self, other: &Self) -> bool {
        self.sender.same_channel(&other.sender)
    }
}

impl Inbox {
    /// Waits for the next message. Returns `None` once the connection is lost and the queue is empty.
    pub async fn next(&self) -> Option<Value> {
        let queued = self.receiver.lock().await.recv().await?;
        Some(self.release(queued))
    }

    /// The next message, if one has already arrived.
    pub fn next_now(&self) -> Option<Value> {
        let queued = self.receiver.try_lock().ok()?.try_recv().ok()?;
        Some(self.release(queued))
    }

    /// Stops counting a message against the limit.
    fn release(&self, queued: Queued) -> Value {
        self.queued_bytes.fetch_sub(queued.size, Ordering::Relaxed);
        queued.message
    }
}
