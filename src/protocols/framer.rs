//! Cuts the bytes of a 200 into events, wherever the network has cut them.

use std::num::NonZeroUsize;

use sse_core::{MessageEvent, SseDecoder, SseEvent};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::ProviderError;
use super::json::{MAX_VALUES, has_too_many_values};
use crate::model::TurnErrorKind;

/// The limit on one event, on a JSON body, and on an answer with its reasoning.
pub const SIZE_LIMIT: usize = 16 << 20;

/// Bytes for all the large events that are still arriving.
static ROOM: Semaphore = Semaphore::const_new(64 << 20);
const SMALL: usize = 256 << 10;

#[derive(Default)]
pub struct Framer {
    shape: Shape,
    /// Bytes since the last event.
    unfinished: usize,
    share: Option<SemaphorePermit<'static>>,
}

/// Content types are wrong in both directions, so the first byte that is not blank decides.
#[derive(Default)]
enum Shape {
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
    /// Takes bytes up to the end of the next event. `None` once it has taken them all.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<MessageEvent>, ProviderError> {
        let size = bytes.len();
        match self.shape.next(bytes)? {
            Some(event) if has_too_many_values(event.data.as_bytes()) => Err(intricate()),
            Some(event) => {
                (self.unfinished, self.share) = (0, None);
                Ok(Some(event))
            }
            None => self.hold(size).map(|()| None),
        }
    }

    fn hold(&mut self, size: usize) -> Result<(), ProviderError> {
        self.unfinished += size;
        if self.unfinished > SIZE_LIMIT {
            return Err(oversized(if let Shape::Json(_) = self.shape { "a reply" } else { "an event" }));
        }
        if self.unfinished > SMALL {
            let crowded = |_| {
                ProviderError::new(
                    TurnErrorKind::Upstream,
                    "Providers are sending too many large events at once",
                )
            };
            let mut share = ROOM.try_acquire_many(size as u32).map_err(crowded)?;
            self.share.take().into_iter().for_each(|earlier| share.merge(earlier));
            self.share = Some(share);
        }
        Ok(())
    }

    pub fn end(&mut self) -> Result<Tail, ProviderError> {
        Ok(match std::mem::take(self).shape {
            Shape::Undecided => Tail::Nothing,
            Shape::Json(body) if has_too_many_values(&body) => return Err(intricate()),
            Shape::Json(body) => Tail::Json(String::from_utf8_lossy(&body).into_owned()),
            shape => {
                Self { shape, ..Self::default() }.next(&mut &b"\n\n"[..])?.map_or(Tail::Nothing, Tail::Event)
            }
        })
    }
}

impl Shape {
    fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<MessageEvent>, ProviderError> {
        while let Some(first) = bytes.first() {
            match self {
                Self::Undecided => match first {
                    b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF => *bytes = &bytes[1..],
                    b'{' | b'[' => *self = Self::Json(Vec::new()),
                    b'<' => {
                        return Err(ProviderError::new(
                            TurnErrorKind::Protocol,
                            "The provider sent a web page instead of an answer",
                        ));
                    }
                    _ => {
                        *self = Self::Events(SseDecoder::with_limit(
                            const { NonZeroUsize::new(SIZE_LIMIT).unwrap() },
                        ))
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

/// Empty data or a bare word is a keep-alive. Anything else that is not JSON may have held words.
pub fn is_filler(data: &str) -> bool {
    !data.contains(['{', '"'])
}

pub fn unreadable(error: serde_json::Error) -> ProviderError {
    ProviderError::new(
        TurnErrorKind::Protocol,
        format!("The provider sent JSON that cannot be read: {error}"),
    )
}

pub fn oversized(what: &str) -> ProviderError {
    ProviderError::new(
        TurnErrorKind::Protocol,
        format!("The provider sent {what} larger than {} MiB", SIZE_LIMIT >> 20),
    )
}

fn intricate() -> ProviderError {
    ProviderError::new(
        TurnErrorKind::Protocol,
        format!("The provider sent JSON with more than {MAX_VALUES} values"),
    )
}
