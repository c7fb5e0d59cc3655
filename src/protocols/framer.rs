//! Splits the body of a 200 response into server-sent events, wherever the network has cut its bytes.
//!
//! A body that turns out to be plain JSON is collected whole instead. Memory is bounded, both for one
//! response and for all responses together.

use std::num::NonZeroUsize;

use sse_core::{MessageEvent, SseDecoder, SseEvent};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::ProviderError;
use super::json::{MAX_VALUES, has_too_many_values};
use crate::model::TurnErrorKind;

/// The most bytes in one event, in a JSON body, and in an answer with its reasoning.
pub const SIZE_LIMIT: usize = 16 << 20;
/// An unfinished event may hold this many bytes without drawing on [`LARGE_EVENT_MEMORY`].
const SMALL_EVENT_SIZE: usize = 256 << 10;

/// One permit for each byte that all the large, unfinished events in this process may hold together.
static LARGE_EVENT_MEMORY: Semaphore = Semaphore::const_new(64 << 20);

/// The state of splitting one body.
#[derive(Default)]
pub struct Framer {
    format: BodyFormat,
    /// How many bytes have arrived since the last complete event.
    unfinished_size: usize,
    /// What the unfinished event has drawn from [`LARGE_EVENT_MEMORY`].
    memory: Option<SemaphorePermit<'static>>,
}

/// What kind of body this is. Servers label streams as JSON and JSON as streams, so the content type is
/// ignored, and the first byte that is not blank decides.
#[derive(Default)]
enum BodyFormat {
    #[default]
    Undecided,
    Json(Vec<u8>),
    Events(SseDecoder),
}

/// What is left when the body ends.
pub enum Tail {
    Nothing,
    /// An event with no blank line after it, which may have been cut in two.
    Event(MessageEvent),
    /// The whole body, which was not a stream.
    Json(String),
}

impl Framer {
    /// Consumes `bytes` up to the end of the next event. Returns `None` once all of them are consumed.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<MessageEvent>, ProviderError> {
        let size = bytes.len();
        let Some(event) = self.format.next(bytes)? else {
            self.account_for_unfinished(size)?;
            return Ok(None);
        };
        if has_too_many_values(event.data.as_bytes()) {
            return Err(too_many_values());
        }
        self.unfinished_size = 0;
        self.memory = None;
        Ok(Some(event))
    }

    /// Returns what is left at the end of the body, and resets the framer.
    pub fn end(&mut self) -> Result<Tail, ProviderError> {
        match std::mem::take(self).format {
            BodyFormat::Undecided => Ok(Tail::Nothing),
            BodyFormat::Json(body) if has_too_many_values(&body) => Err(too_many_values()),
            BodyFormat::Json(body) => Ok(Tail::Json(String::from_utf8_lossy(&body).into_owned())),
            format @ BodyFormat::Events(_) => {
                // A blank line completes any event that is still open.
                let mut blank_line = b"\n\n".as_slice();
                let last_event = Self { format, ..Self::default() }.next(&mut blank_line)?;
                Ok(last_event.map_or(Tail::Nothing, Tail::Event))
            }
        }
    }

    /// Checks that `size` more bytes of an unfinished event stay within the limits.
    fn account_for_unfinished(&mut self, size: usize) -> Result<(), ProviderError> {
        self.unfinished_size += size;
        if self.unfinished_size > SIZE_LIMIT {
            let is_json = matches!(self.format, BodyFormat::Json(_));
            return Err(oversized(if is_json { "a reply" } else { "an event" }));
        }
        if self.unfinished_size > SMALL_EVENT_SIZE {
            let Ok(more) = LARGE_EVENT_MEMORY.try_acquire_many(size as u32) else {
                let message = "Providers are sending too many large events at once";
                return Err(ProviderError::new(TurnErrorKind::Upstream, message));
            };
            match &mut self.memory {
                Some(memory) => memory.merge(more),
                None => self.memory = Some(more),
            }
        }
        Ok(())
    }
}

impl BodyFormat {
    /// Consumes `bytes` up to the end of the next event, and decides the format first if it is still unknown.
    fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<MessageEvent>, ProviderError> {
        while let Some(first) = bytes.first() {
            match self {
                Self::Undecided => match first {
                    // White space, and the bytes of a UTF-8 byte order mark.
                    b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF => *bytes = &bytes[1..],
                    b'{' | b'[' => *self = Self::Json(Vec::new()),
                    b'<' => {
                        let message = "The provider sent a web page instead of an answer";
                        return Err(ProviderError::new(TurnErrorKind::Protocol, message));
                    }
                    _ => {
                        let limit = const { NonZeroUsize::new(SIZE_LIMIT).unwrap() };
                        *self = Self::Events(SseDecoder::with_limit(limit));
                    }
                },
                Self::Json(body) => body.extend_from_slice(std::mem::take(bytes)),
                Self::Events(events) => match events.next(bytes) {
                    Some(Ok(SseEvent::Message(event))) => return Ok(Some(event)),
                    Some(Err(_)) => return Err(oversized("an event")),
                    Some(Ok(SseEvent::Retry(_))) | None => {}
                },
            }
        }
        Ok(None)
    }
}

/// Whether an event's `data` is only a keep-alive: empty, or a bare word. Anything else that is not valid
/// JSON may have held part of the answer, and must not be skipped.
pub fn is_filler(data: &str) -> bool {
    !data.contains(['{', '"'])
}

/// The error for JSON that is broken, or does not have the protocol's shape.
pub fn unreadable(error: serde_json::Error) -> ProviderError {
    let message = format!("The provider sent JSON that cannot be read: {error}");
    ProviderError::new(TurnErrorKind::Protocol, message)
}

/// The error for something over [`SIZE_LIMIT`]. `what` names it, as in "an event".
pub fn oversized(what: &str) -> ProviderError {
    let message = format!("The provider sent {what} larger than {} MiB", SIZE_LIMIT >> 20);
    ProviderError::new(TurnErrorKind::Protocol, message)
}

fn too_many_values() -> ProviderError {
    let message = format!("The provider sent JSON with more than {MAX_VALUES} values");
    ProviderError::new(TurnErrorKind::Protocol, message)
}
