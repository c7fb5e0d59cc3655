//! Feeds the events of an LLM's reply to its protocol's decoder, and judges how the reply ended.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sse_core::MessageEvent;

use super::negotiate::Attempt;
use crate::model::{Channel, Stop, TurnErrorKind, Usage};
use crate::protocols::Sink;
use crate::protocols::error::ProviderError;
use crate::protocols::framer::{Framer, SIZE_LIMIT, Tail, is_filler, oversized, unreadable};
use crate::protocols::json::{is_error, text};

/// A protocol's reading of events. It has no socket, clock or actor.
pub trait Decoder: Default {
    /// Takes one event, whose `data` looks like a JSON object. `name` is from the `event:` line.
    /// Returns `false` if it is of no kind that this protocol has.
    fn event(&mut self, name: &str, data: &str, reply: &mut Reply) -> Result<bool, DecodeError>;

    /// Takes the unstreamed form. Returns `false` if `body` is not an answer in this protocol.
    fn whole(&mut self, body: &str, reply: &mut Reply) -> Result<bool, DecodeError>;

    /// Releases any text that is still held back.
    fn finish(&mut self, _: &mut Reply) {}
}

#[derive(Debug)]
pub enum DecodeError {
    Malformed(serde_json::Error),
    /// The event is an error report. The skeleton reads it, since envelopes follow no protocol.
    Reported,
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error)
    }
}

/// What a decoder has found so far.
pub struct Reply<'a> {
    sink: &'a mut dyn Sink,
    /// Bytes of text and reasoning.
    written: usize,
    /// The output budget that the request stated.
    pub budget: Option<u32>,
    pub usage: Usage,
    /// The finish signal. Usage may still follow it.
    pub end: Option<Result<Stop, ProviderError>>,
    /// The terminator has come, and nothing more will.
    pub terminated: bool,
}

impl Reply<'_> {
    pub fn write(&mut self, channel: Channel, text: &str) {
        self.written += text.len();
        if !text.is_empty() && self.written <= SIZE_LIMIT {
            self.sink.write(channel, text);
        }
    }

    pub fn count(&mut self, usage: Usage) {
        self.usage = self.usage.updated(usage);
    }
}

pub struct Reader<'a, D> {
    framer: Framer,
    decoder: D,
    reply: Reply<'a>,
}

impl<'a, D: Decoder> Reader<'a, D> {
    pub fn new(sink: &'a mut dyn Sink, budget: Option<u32>) -> Self {
        let reply = Reply { sink, written: 0, budget, usage: Usage::default(), end: None, terminated: false };
        Self { framer: Framer::default(), decoder: D::default(), reply }
    }

    pub fn is_terminated(&self) -> bool {
        self.reply.terminated
    }

    pub fn has_finish_signal(&self) -> bool {
        self.reply.end.is_some()
    }

    /// Grows with the answer, and not with keep-alives.
    pub fn progress(&self) -> usize {
        self.reply.written
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        if let Err(fault) = self.try_feed(bytes) {
            self.fail(fault);
        }
    }

    /// Judges the reply. `broken` is why the body did not end properly, if it did not.
    pub fn finish(mut self, broken: Option<ProviderError>) -> Attempt {
        let last = match self.framer.end() {
            _ if self.reply.terminated => Ok(()),
            Err(fault) => Err(fault),
            Ok(Tail::Event(event)) => match self.event(&event) {
                // An event that the end of the body cut in two is a cut stream, not a broken one.
                Err(DecodeError::Malformed(_)) => Ok(()),
                read => read.map_err(|error| fault(error, &event.data)),
            },
            Ok(Tail::Json(body)) if broken.is_none() => self.whole(&body),
            Ok(Tail::Json(_) | Tail::Nothing) => Ok(()),
        };
        if let Err(fault) = last {
            self.fail(fault);
        }
        self.decoder.finish(&mut self.reply);
        let cut =
            || ProviderError::new(TurnErrorKind::Network, "The provider stopped before finishing its answer");
        let end = match self.reply.end {
            Some(end) => end,
            None if self.reply.terminated => Ok(Stop::Done),
            None => Err(broken.unwrap_or_else(cut)),
        };
        Attempt { usage: self.reply.usage, end }
    }

    fn fail(&mut self, fault: ProviderError) {
        (self.reply.end, self.reply.terminated) = (Some(Err(fault)), true);
    }

    fn try_feed(&mut self, mut bytes: &[u8]) -> Result<(), ProviderError> {
        while !self.reply.terminated
            && let Some(event) = self.framer.next(&mut bytes)?
        {
            self.event(&event).map_err(|error| fault(error, &event.data))?;
            if self.reply.written > SIZE_LIMIT {
                return Err(oversized("an answer"));
            }
        }
        Ok(())
    }

    fn event(&mut self, event: &MessageEvent) -> Result<(), DecodeError> {
        let (name, data) = (&*event.event, event.data.trim());
        match data.as_bytes().first() {
            _ if name == "error" => return Err(DecodeError::Reported),
            Some(b'{') => self.object(name, data)?,
            _ if data == "[DONE]" => self.reply.terminated = true,
            _ if is_filler(data) => {}
            // Google wraps events in an array.
            _ => {
                for event in serde_json::from_str::<Vec<&RawValue>>(data)? {
                    self.object(name, event.get())?;
                }
            }
        }
        Ok(())
    }

    fn object(&mut self, name: &str, data: &str) -> Result<(), DecodeError> {
        match self.decoder.event(name, data, &mut self.reply)? || !UnknownJson::read(data).is_error() {
            true => Ok(()),
            false => Err(DecodeError::Reported),
        }
    }

    fn whole(&mut self, body: &str) -> Result<(), ProviderError> {
        let wrapped = serde_json::from_str::<Vec<&RawValue>>(body).unwrap_or_default();
        let bodies = if wrapped.is_empty() { vec![body] } else { wrapped.iter().map(|b| b.get()).collect() };
        for body in bodies {
            if !self.decoder.whole(body, &mut self.reply).map_err(|error| fault(error, body))? {
                let stranger = UnknownJson::read(body);
                return Err(match stranger.is_error() || stranger.has_message() {
                    true => ProviderError::in_stream(body),
                    false => ProviderError::new(
                        TurnErrorKind::Protocol,
                        "The provider's reply is JSON, but neither an answer nor an error",
                    ),
                });
            }
        }
        self.reply.terminated = true;
        Ok(())
    }
}

/// JSON that the protocol does not know, which may be an error with no envelope.
#[derive(Deserialize, Default)]
#[serde(default)]
struct UnknownJson {
    error: Value,
    detail: Value,
    object: Value,
    code: Value,
    message: Value,
    msg: Value,
}

impl UnknownJson {
    fn read(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    fn has_message(&self) -> bool {
        self.message.is_string() || self.msg.is_string()
    }

    fn is_error(&self) -> bool {
        let is_success =
            self.code == 200 || ["0", "200", "ok", "success"].contains(&&*text(&self.code).to_lowercase());
        let has_error_code = self.has_message() && is_error(&self.code) && !is_success;
        is_error(&self.error) || is_error(&self.detail) || self.object == "error" || has_error_code
    }
}

fn fault(error: DecodeError, data: &str) -> ProviderError {
    match error {
        DecodeError::Reported => ProviderError::in_stream(data),
        DecodeError::Malformed(error) => unreadable(error),
    }
}

#[cfg(test)]
pub mod tests;
