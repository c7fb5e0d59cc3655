//! Encoded frames, and the queue in which they wait to be written to one client's connection.
//!
//! Pushing never blocks. A client that stops reading is dropped, and resumes from its cursor.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use bytestring::ByteString;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::wake::BatchedWaker;
use crate::model::Envelope;

/// A client with a backlog above this size is dropped if it reads nothing for [`STALL_TIME`].
const STALL_BYTES: usize = 1 << 20;
const STALL_TIME: Duration = Duration::from_secs(5);
/// A client with a backlog above this size is dropped at once.
const MAX_BYTES: usize = 32 << 20;
/// A thread keeps its buffer for encoding frames only up to this size.
const MAX_SCRATCH_BYTES: usize = 1 << 20;

/// JSON, encoded once for any number of clients, inside the framing that SSE needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame(ByteString);

impl Frame {
    /// A conversation's event, in the envelope that names its conversation and turn. Its cursor is also the SSE id.
    pub fn event(envelope: &Envelope) -> Self {
        Self::encode(format_args!("id: {}\n", envelope.cursor), envelope)
    }

    /// Something that is not an event of a conversation, and so has no id.
    pub fn plain(json: &impl Serialize) -> Self {
        Self::encode(format_args!(""), json)
    }

    fn encode(id_line: std::fmt::Arguments, json: &impl Serialize) -> Self {
        use std::io::Write;
        // A frame may be kept for long, so it is copied out at its exact size.
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::default());
        SCRATCH.with_borrow_mut(|bytes| {
            bytes.clear();
            let written = write!(bytes, "{id_line}data: ")
                .and_then(|()| Ok(serde_json::to_writer(&mut *bytes, json)?))
                .and_then(|()| bytes.write_all(b"\n\n"));
            written.expect("frames hold only what JSON can express");
            // The buffer of a very large frame is given away, so that the thread does not keep it.
            let exact = if bytes.len() > MAX_SCRATCH_BYTES { std::mem::take(bytes) } else { bytes.clone() };
            Self(exact.try_into().expect("JSON is UTF-8"))
        })
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn into_sse(self) -> bytes::Bytes {
        self.0.into_bytes()
    }

    /// The JSON alone, without the SSE framing, for a WebSocket.
    pub fn json(&self) -> ByteString {
        let start = self.0.find('{').unwrap_or_default();
        self.0.slice_ref(self.0[start..].trim_end())
    }
}

/// The frames that wait for one connection. Any thread may push, and the connection's task takes them.
#[derive(Default)]
pub struct Outbox(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    frames: VecDeque<Frame>,
    bytes: usize,
    /// When the backlog was first seen to be large, if nothing has been taken since.
    stalled_since: Option<Instant>,
    is_closed: bool,
    /// The connection's task, while it waits for a frame.
    reader: Option<BatchedWaker>,
}

impl Outbox {
    /// Returns `false` if the outbox is closed, or has just been closed because its client lags.
    pub fn push(&self, frame: &Frame) -> bool {
        self.change(|queue| {
            let stalled = queue.bytes > STALL_BYTES
                && queue.stalled_since.get_or_insert_with(Instant::now).elapsed() > STALL_TIME;
            // The first frame does not count: a snapshot can be larger than the bound by itself.
            let behind_first = queue.bytes - queue.frames.front().map_or(0, Frame::size);
            if stalled || behind_first > MAX_BYTES {
                tracing::debug!(bytes = queue.bytes, "dropping a client that does not read");
                queue.frames = VecDeque::new();
                queue.bytes = 0;
                queue.is_closed = true;
            }
            if !queue.is_closed {
                queue.bytes += frame.size();
                queue.frames.push_back(frame.clone());
            }
            !queue.is_closed
        })
    }

    /// Accepts no more frames. The client still gets those that are waiting.
    pub fn close(&self) {
        self.change(|queue| queue.is_closed = true);
    }

    /// Takes the next frame. `None` once the outbox is closed and empty.
    pub fn poll_next(&self, cx: &mut Context) -> Poll<Option<Frame>> {
        let mut queue = self.0.lock();
        match queue.frames.pop_front() {
            Some(frame) => {
                queue.bytes -= frame.size();
                queue.stalled_since = None;
                Poll::Ready(Some(frame))
            }
            None if queue.is_closed => Poll::Ready(None),
            None => {
                queue.reader = Some(BatchedWaker::new(cx.waker()));
                Poll::Pending
            }
        }
    }

    /// Changes the queue, and then wakes the connection's task without holding the lock.
    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.0.lock();
        let result = change(&mut queue);
        let reader = queue.reader.take();
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn half_a_mebibyte() -> Frame {
        Frame::plain(&"x".repeat(1 << 19))
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_reading_is_dropped_but_a_slow_one_is_not() {
        let slow = Outbox::default();
        let stuck = Outbox::default();
        let frame = half_a_mebibyte();
        let mut accepted_by_slow = 0;
        let mut accepted_by_stuck = 0;
        for _ in 0..20 {
            for _ in 0..2 {
                accepted_by_slow += usize::from(slow.push(&frame));
                accepted_by_stuck += usize::from(stuck.push(&frame));
            }
            std::future::poll_fn(|cx| slow.poll_next(cx)).await.unwrap();
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(accepted_by_slow, 40);
        // Its backlog is first seen to be large at 1 s, and it is dropped at 7 s, after seven rounds of two frames.
        assert_eq!(accepted_by_stuck, 14);
        assert!(std::future::poll_fn(|cx| stuck.poll_next(cx)).await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_cannot_outgrow_the_bound() {
        let outbox = Outbox::default();
        let frame = half_a_mebibyte();
        // The first frame does not count, and 64 more pass `MAX_BYTES`.
        assert_eq!((0..1000).take_while(|_| outbox.push(&frame)).count(), 65);
    }
}
