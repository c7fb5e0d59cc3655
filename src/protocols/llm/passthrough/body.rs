//! Reads the body of a provider's reply, and gives up when the provider goes silent.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use tokio::time::{Instant, Sleep, sleep};

use crate::protocols::error::ProviderError;
use crate::protocols::http::Body;
use crate::protocols::response::{KEEP_ALIVE_SILENCES, drain, silent};

/// A reply's body, with a limit on how long the provider may send nothing, or nothing but keep-alives.
pub struct TimedBody {
    body: Body,
    max_silence: Duration,
    /// When the provider last sent any bytes.
    last_chunk_at: Instant,
    /// When the provider last sent more than a keep-alive.
    last_event_at: Instant,
    timer: Pin<Box<Sleep>>,
}

impl TimedBody {
    pub fn new(body: Body, max_silence: Duration) -> Self {
        let now = Instant::now();
        Self {
            body,
            max_silence,
            last_chunk_at: now,
            last_event_at: now,
            timer: Box::pin(sleep(max_silence)),
        }
    }

    /// Returns the next chunk, or `None` at the end of the body.
    pub fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, ProviderError>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            // This time ends at the previous chunk and not now, since a caller who is slow to read leaves a
            // pause that is not the provider's.
            let only_keep_alives_for = self.last_chunk_at - self.last_event_at;
            self.last_chunk_at = Instant::now();
            // `KEEP_ALIVE_SILENCES` is how many times the limit on silence may pass with nothing but
            // keep-alives. `silent` makes the error.
            if only_keep_alives_for > self.max_silence * KEEP_ALIVE_SILENCES {
                return Poll::Ready(Err(silent(only_keep_alives_for)));
            }
            return Poll::Ready(match frame {
                Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
                Some(Err(error)) => Err(ProviderError::transport(error)),
                None => Ok(None),
            });
        }
        // Moving a timer for every token would cost more than the token, so it moves only when it fires.
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.last_chunk_at.elapsed() >= self.max_silence {
                return Poll::Ready(Err(silent(self.max_silence)));
            }
            self.timer.as_mut().reset(self.last_chunk_at + self.max_silence);
        }
    }

    /// Notes that the last chunk held an event, and not only a keep-alive.
    pub fn note_event(&mut self) {
        self.last_event_at = self.last_chunk_at;
    }

    /// Reads the rest of the body in the background, so that its connection can be used again.
    pub fn drain(&mut self) {
        drain(std::mem::take(&mut self.body));
    }
}
