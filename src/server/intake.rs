//! Shares memory out among the large bodies and WebSocket messages that are still arriving.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use actix_web::dev::Payload;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::{ApiError, ErrorKind};
use crate::actors::CommandError;

static ROOM: Semaphore = Semaphore::const_new(128 << 20);
/// These do not count, so large ones cannot shut them out.
const SMALL: usize = 128 << 10;
/// While less than this is free, a large one must grow by [`SMALL`] in each [`STRIDE`], or give way.
const SHORT: usize = 16 << 20;
const STRIDE: Duration = Duration::from_secs(2);

/// What one connection has received and not yet used.
#[derive(Default)]
pub struct Intake {
    bytes: Cell<usize>,
    /// The size at which it gets more time, and when that is due.
    goal: Cell<usize>,
    due: Cell<Option<Instant>>,
    pub was_refused: Cell<bool>,
    share: RefCell<Option<SemaphorePermit<'static>>>,
}

impl Intake {
    pub async fn next(&self, payload: &mut Payload) -> Result<Option<Bytes>, ApiError> {
        let chunk = loop {
            let Some(due) = self.due.get() else { break payload.next().await };
            match Box::pin(timeout_at(due, payload.next())).await {
                Ok(chunk) => break chunk,
                Err(_) if self.due.get().is_some() && ROOM.available_permits() < SHORT => {
                    let message = "the request arrives too slowly, and others need the room. Send it again";
                    return Err(ApiError::new(ErrorKind::Timeout, message));
                }
                Err(_) => self.due.update(|due| due.map(|_| Instant::now() + STRIDE)),
            }
        };
        let Some(chunk) = chunk else { return Ok(None) };
        let chunk =
            chunk.map_err(|error| ApiError::invalid(format!("the body could not be read: {error}")))?;
        self.bytes.update(|bytes| bytes + chunk.len());
        if self.bytes.get() >= SMALL {
            let room = Box::pin(timeout(2 * STRIDE, ROOM.acquire_many(chunk.len() as u32))).await;
            let mut share = room.ok().and_then(Result::ok).ok_or(CommandError::Full)?;
            self.share.take().into_iter().for_each(|earlier| share.merge(earlier));
            self.share.replace(Some(share));
            if self.bytes.get() >= self.goal.get() {
                self.goal.set(self.bytes.get() + SMALL);
                self.due.set(Some(Instant::now() + STRIDE));
            }
        }
        Ok(Some(chunk))
    }

    /// For a message that has arrived whole.
    pub fn clear(&self) {
        let _ = (self.bytes.take(), self.goal.take(), self.due.take(), self.share.take());
    }

    /// For a ping or a pong, which can come in the middle of a message.
    pub fn discount(&self, size: usize) {
        const HEADER: usize = 6;
        self.bytes.update(|bytes| bytes.saturating_sub(HEADER + size));
        self.share.borrow_mut().iter_mut().for_each(|share| drop(share.split(HEADER + size)));
    }
}
