//! Feeds the body of an LLM's response to its protocol's decoder, and judges how the response ended.
//!
//! This is the part of decoding that all protocols share: keep-alives, `[DONE]`, responses that were not
//! streamed, and errors inside a 200. It has no socket or clock.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sse_core::MessageEvent;

use super::negotiate::Attempt;
use super::output::Output;
use super::protocol::{DecodeError, Decoder};
use crate::model::{Stop, TurnErrorKind};
use crate::protocols::error::ProviderError;
use crate::protocols::framer::{Framer, Tail, is_filler, oversized, unreadable};
use crate::protocols::json::{is_error, text};
use crate::protocols::sink::Sink;

/// Reads one response, from its first byte to its outcome.
pub struct Reader<'a, D> {
    /// Splits the body into events, or collects it whole if it is plain JSON.
    framer: Framer,
    decoder: D,
    output: Output<'a>,
}

impl<'a, D: Decoder> Reader<'a, D> {
    /// `budget` is the limit on output tokens that the request stated.
    pub fn new(sink: &'a mut dyn Sink, budget: Option<u32>) -> Self {
        Self { framer: Framer::default(), decoder: D::default(), output: Output::new(sink, budget) }
    }

    /// Whether there is nothing more to read, because the last event has come or reading has failed.
    pub fn is_terminated(&self) -> bool {
        self.output.terminated
    }

    /// Whether the provider has said how the answer ended. Its usage may still follow.
    pub fn has_finish_signal(&self) -> bool {
        self.output.end.is_some()
    }

    /// A number that grows with the answer, but not with keep-alives.
    pub fn progress(&self) -> usize {
        self.output.size()
    }

    /// Decodes the next bytes of the body, wherever the network has cut them.
    pub fn feed(&mut self, bytes: &[u8]) {
        if let Err(error) = self.try_feed(bytes) {
            self.fail(error);
        }
    }

    /// Judges the response. `interruption` is why the body did not end properly, if it did not.
    pub fn finish(mut self, interruption: Option<ProviderError>) -> Attempt {
        if !self.output.terminated
            && let Err(error) = self.read_tail(interruption.as_ref())
        {
            self.fail(error);
        }
        self.decoder.finish(&mut self.output);
        let end = match self.output.end.take() {
            Some(Ok(_)) | None if self.output.is_oversized() => Err(oversized("an answer")),
            Some(end) => end,
            None if self.output.terminated => Ok(Stop::Done),
            None => Err(interruption.unwrap_or_else(|| {
                ProviderError::new(TurnErrorKind::Network, "The provider stopped before finishing its answer")
            })),
        };
        if end.is_ok() {
            // This passes on any reasoning signatures that were held back because no text had come.
            self.output.begin();
        }
        Attempt { usage: self.output.usage, end }
    }

    fn fail(&mut self, error: ProviderError) {
        self.output.end = Some(Err(error));
        self.output.terminated = true;
    }

    fn try_feed(&mut self, mut bytes: &[u8]) -> Result<(), ProviderError> {
        while !self.output.terminated
            && let Some(event) = self.framer.next(&mut bytes)?
        {
            self.read_event(&event).map_err(|error| provider_error(error, &event.data))?;
            if self.output.is_oversized() {
                return Err(oversized("an answer"));
            }
        }
        Ok(())
    }

    /// Reads whatever the framer still held when the body ended.
    fn read_tail(&mut self, interruption: Option<&ProviderError>) -> Result<(), ProviderError> {
        match self.framer.end()? {
            Tail::Event(event) => match self.read_event(&event) {
                // The end of the body cut this event in two. That is a stream cut short, not a bad protocol.
                Ok(()) | Err(DecodeError::Malformed(_)) => Ok(()),
                Err(error) => Err(provider_error(error, &event.data)),
            },
            Tail::Json(body) if interruption.is_none() => self.read_whole(&body),
            Tail::Json(_) | Tail::Nothing => Ok(()),
        }
    }

    fn read_event(&mut self, event: &MessageEvent) -> Result<(), DecodeError> {
        let name = &*event.event;
        let data = event.data.trim();
        if name == "error" {
            return Err(DecodeError::Reported);
        }
        // Filler, which is skipped, is a keep-alive: empty data, or a bare word.
        if data.starts_with('{') {
            self.read_object(name, data)?;
        } else if data == "[DONE]" {
            self.output.terminated = true;
        } else if !is_filler(data) {
            // Google wraps events in an array.
            for wrapped in serde_json::from_str::<Vec<&RawValue>>(data)? {
                self.read_object(name, wrapped.get())?;
            }
        }
        Ok(())
    }

    /// Decodes one JSON event. One that the protocol does not know is skipped, unless it reports an error.
    fn read_object(&mut self, name: &str, data: &str) -> Result<(), DecodeError> {
        let is_known = self.decoder.event(name, data, &mut self.output)?;
        if !is_known && UnknownJson::read(data).is_error() {
            return Err(DecodeError::Reported);
        }
        Ok(())
    }

    /// Decodes a response that was not streamed, which may also be wrapped in an array.
    fn read_whole(&mut self, body: &str) -> Result<(), ProviderError> {
        let wrapped = serde_json::from_str::<Vec<&RawValue>>(body).unwrap_or_default();
        let bodies =
            if wrapped.is_empty() { vec![body] } else { wrapped.iter().map(|raw| raw.get()).collect() };
        for body in bodies {
            let decoded = self.decoder.whole(body, &mut self.output);
            let is_answer = decoded.map_err(|error| provider_error(error, body))?;
            if !is_answer {
                return Err(not_an_answer(body));
            }
        }
        self.output.terminated = true;
        Ok(())
    }
}

/// JSON that the protocol does not know. It has the fields in which servers and proxies put their errors.
#[derive(Default, Deserialize)]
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
        let code_as_text = text(&self.code).to_lowercase();
        let is_success = self.code == 200 || matches!(&*code_as_text, "0" | "200" | "ok" | "success");
        let has_error_code = self.has_message() && is_error(&self.code) && !is_success;
        is_error(&self.error) || is_error(&self.detail) || self.object == "error" || has_error_code
    }
}

/// The error for a 200 whose JSON `body` is not an answer.
fn not_an_answer(body: &str) -> ProviderError {
    let unknown = UnknownJson::read(body);
    if unknown.is_error() || unknown.has_message() {
        ProviderError::in_stream(body)
    } else {
        let message = "The provider's reply is JSON, but neither an answer nor an error";
        ProviderError::new(TurnErrorKind::Protocol, message)
    }
}

/// The error for the event `data`, which its decoder could not use.
fn provider_error(error: DecodeError, data: &str) -> ProviderError {
    match error {
        DecodeError::Reported => ProviderError::in_stream(data),
        DecodeError::Malformed(error) => unreadable(error),
    }
}
