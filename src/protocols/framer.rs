//! Cuts the bytes of a 200 into events, wherever the network has cut them.

use std::num::NonZeroUsize;

use sse_core::{MessageEvent, SseDecoder, SseEvent};

use super::fault::Fault;
use crate::model::FailureKind;

/// The limit on one event, on a JSON body, and on an answer with its reasoning.
pub const SIZE_LIMIT: usize = 16 << 20;

/// Content types are wrong in both directions, so the first byte that is not blank decides.
#[derive(Default)]
pub enum Framer {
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
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<MessageEvent>, Fault> {
        while let Some(first) = bytes.first() {
            match self {
                Self::Undecided => match first {
                    b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF => *bytes = &bytes[1..],
                    b'{' | b'[' => *self = Self::Json(Vec::new()),
                    b'<' => {
                        return Err(Fault::new(
                            FailureKind::Protocol,
                            "The provider sent a web page instead of an answer",
                        ));
                    }
                    _ => {
                        *self = Self::Events(SseDecoder::with_limit(
                            const { NonZeroUsize::new(SIZE_LIMIT).unwrap() },
                        ))
                    }
                },
                Self::Json(body) if body.len() + bytes.len() > SIZE_LIMIT => {
                    return Err(oversized("a reply"));
                }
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

    pub fn end(&mut self) -> Tail {
        match std::mem::take(self) {
            Self::Undecided => Tail::Nothing,
            Self::Json(body) => Tail::Json(String::from_utf8_lossy(&body).into_owned()),
            mut events => events.next(&mut &b"\n\n"[..]).ok().flatten().map_or(Tail::Nothing, Tail::Event),
        }
    }
}

/// Empty data or a bare word is a keep-alive. Anything else that is not JSON may have held words.
pub fn is_filler(data: &str) -> bool {
    !data.contains(['{', '"'])
}

pub fn unreadable(error: serde_json::Error) -> Fault {
    Fault::new(FailureKind::Protocol, format!("The provider sent JSON that cannot be read: {error}"))
}

pub fn oversized(what: &str) -> Fault {
    Fault::new(
        FailureKind::Protocol,
        format!("The provider sent {what} larger than {} MiB", SIZE_LIMIT >> 20),
    )
}
