//! Bounds the memory of the large request bodies and WebSocket messages that are still arriving.
//!
//! All connections draw on one budget. While it is nearly used up, an upload that arrives too slowly is refused, so
//! that slow clients cannot hold the budget while others need it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use actix_web::dev::Payload;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::{ApiError, ErrorKind};
use crate::actors::CommandError;

/// Has a permit for each byte that large uploads may hold together.
static BUDGET: Semaphore = Semaphore::const_new(128 << 20);
/// A smaller upload takes nothing from the budget, so large ones cannot shut it out.
const LARGE_BYTES: usize = 128 << 10;
/// While less of the budget than this is free, a large upload must grow by [`LARGE_BYTES`] in each
/// [`PROGRESS_INTERVAL`].
const LOW_BUDGET_BYTES: usize = 16 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// How long a chunk waits for room in the budget.
const BUDGET_WAIT: Duration = Duration::from_secs(4);

/// The body or message that one connection is receiving.
#[derive(Default)]
pub struct Upload {
    received_bytes: Cell<usize>,
    /// The size that a large upload must reach by `deadline`. Reaching it sets a new size and a new deadline.
    next_size: Cell<usize>,
    /// `None` until the upload is large.
    deadline: Cell<Option<Instant>>,
    /// The bytes of [`BUDGET`] that this upload holds.
    permit: RefCell<Option<SemaphorePermit<'static>>>,
}

impl Upload {
    /// Reads the next chunk, and counts it against the budget. `None` at the end of the payload.
    pub async fn next_chunk(&self, payload: &mut Payload) -> Result<Option<Bytes>, ApiError> {
        let chunk = loop {
            let Some(deadline) = self.deadline.get() else { break payload.next().await };
            match Box::pin(timeout_at(deadline, payload.next())).await {
                Ok(chunk) => break chunk,
                // The message was completed during the wait, and `reset` has been called.
                Err(_) if self.deadline.get().is_none() => {}
                Err(_) if BUDGET.available_permits() < LOW_BUDGET_BYTES => {
                    let message = "the request arrives too slowly, and others need the room. Send it again";
                    return Err(ApiError::new(ErrorKind::Timeout, message));
                }
                Err(_) => self.extend_deadline(),
            }
        };
        let Some(chunk) = chunk else { return Ok(None) };
        let chunk =
            chunk.map_err(|error| ApiError::invalid(format!("the body could not be read: {error}")))?;
        self.received_bytes.update(|bytes| bytes + chunk.len());
        if self.received_bytes.get() >= LARGE_BYTES {
            Box::pin(self.take_from_budget(chunk.len())).await?;
        }
        Ok(Some(chunk))
    }

    /// Gives the budget back, once a WebSocket message has arrived whole.
    pub fn reset(&self) {
        self.received_bytes.set(0);
        self.next_size.set(0);
        self.deadline.set(None);
        self.permit.replace(None);
    }

    /// Stops counting a ping or a pong with a payload of `size`. One can arrive in the middle of a message.
    pub fn discount_control_frame(&self, size: usize) {
        // A client's control frame has two bytes of header and four of mask.
        const FRAME_HEADER_BYTES: usize = 6;
        let frame_bytes = FRAME_HEADER_BYTES + size;
        self.received_bytes.update(|bytes| bytes.saturating_sub(frame_bytes));
        if let Some(permit) = &mut *self.permit.borrow_mut() {
            // The permits that are split off are dropped, which returns them to the budget.
            let _ = permit.split(frame_bytes);
        }
    }

    /// Adds `bytes` to this upload's permit, and extends the deadline if the upload has grown enough.
    async fn take_from_budget(&self, bytes: usize) -> Result<(), CommandError> {
        let Ok(Ok(mut permit)) = timeout(BUDGET_WAIT, BUDGET.acquire_many(bytes as u32)).await else {
            // `Full` is the 503 "the server is at its capacity".
            return Err(CommandError::Full);
        };
        if let Some(earlier) = self.permit.take() {
            permit.merge(earlier);
        }
        self.permit.replace(Some(permit));
        if self.received_bytes.get() >= self.next_size.get() {
            self.next_size.set(self.received_bytes.get() + LARGE_BYTES);
            self.extend_deadline();
        }
        Ok(())
    }

    fn extend_deadline(&self) {
        self.deadline.set(Some(Instant::now() + PROGRESS_INTERVAL));
    }
}
