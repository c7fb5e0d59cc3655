//! Copies the frames of a streamed chat completion, and notes its usage, errors and end on the way.
//!
//! A *frame* is one server-sent event. The *caller* is the gateway's client.

use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use regex::Regex;
use serde_json::Value;

use super::body::TimedBody;
use super::estimate::{FrameSampler, output_size};
use crate::model::{TurnError, TurnErrorKind, Usage};
use crate::protocols::Endpoint;
use crate::protocols::error::{ProviderError, pattern};
use crate::protocols::framer::{Framer, Tail};
use crate::protocols::json::{is_error, items};
use crate::protocols::llm::usage::read_usage;

/// The data of a stream's last frame.
const DONE: &str = "[DONE]";

/// A provider's streamed answer on its way to the caller.
pub struct PassthroughStream {
    body: TimedBody,
    framer: Framer,
    usage_chunk: UsageChunk,
    /// A finish reason, an error or `[DONE]` has come, so the stream may end now.
    has_finished_answer: bool,
    /// `[DONE]` has come, and nothing after it is passed on.
    has_last_frame: bool,
    usage: Usage,
    /// The first error that the provider sent as a frame.
    error: Option<TurnError>,
    /// Estimates the output in each frame, in case the provider reports no usage.
    sampler: FrameSampler,
    /// The output since [`Self::take_output_bytes`] was last called.
    output_bytes: usize,
}

/// What happens to the chunk that holds only the usage.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UsageChunk {
    /// The caller asked for it.
    Pass,
    /// Only greenroom asked for it, so the caller does not expect a chunk without choices.
    Hide,
}

impl PassthroughStream {
    pub(super) fn new(body: TimedBody, usage_chunk: UsageChunk) -> Self {
        Self {
            body,
            framer: Framer::default(),
            usage_chunk,
            has_finished_answer: false,
            has_last_frame: false,
            usage: Usage::default(),
            error: None,
            sampler: FrameSampler::default(),
            output_bytes: 0,
        }
    }

    /// The counts that the provider has reported so far.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The error that the provider sent inside the stream, if any. The caller has got it as a frame.
    pub fn error(&self) -> Option<&TurnError> {
        self.error.as_ref()
    }

    pub fn has_finished_answer(&self) -> bool {
        self.has_finished_answer
    }

    /// Returns about how many bytes the model has written since this was last asked.
    pub fn take_output_bytes(&mut self) -> usize {
        std::mem::take(&mut self.output_bytes)
    }

    /// Appends the frames of the next chunk to `out`. Returns their number, or `None` after the last.
    pub(super) fn poll_frames(
        &mut self,
        endpoint: &Endpoint,
        cx: &mut Context,
        out: &mut BytesMut,
    ) -> Poll<Result<Option<u32>, ProviderError>> {
        if self.has_last_frame {
            self.body.drain();
            return Poll::Ready(Ok(None));
        }
        let Some(chunk) = ready!(self.body.poll_chunk(cx))? else {
            self.end_of_body(endpoint, out)?;
            return Poll::Ready(Ok(None));
        };
        let mut rest = &chunk[..];
        let mut count = 0;
        while !self.has_last_frame
            && let Some(event) = self.framer.next(&mut rest)?
        {
            self.body.note_event();
            self.forward_frame(endpoint, &event.data, out);
            count += 1;
        }
        Poll::Ready(Ok(Some(count)))
    }

    /// Passes on an unterminated last frame, and checks that the answer was complete.
    fn end_of_body(&mut self, endpoint: &Endpoint, out: &mut BytesMut) -> Result<(), ProviderError> {
        // The framer splits the body into events. What it has left is a last event with no blank line after
        // it, a whole body that was plain JSON, or nothing.
        match self.framer.end()? {
            Tail::Event(last) => self.forward_frame(endpoint, &last.data, out),
            Tail::Json(body) => {
                let is_completion =
                    body.parse::<Value>().is_ok_and(|json| !items(&json["choices"]).is_empty());
                if !is_completion {
                    return Err(ProviderError::in_stream(&body));
                }
                let error =
                    ProviderError::new(TurnErrorKind::Protocol, "The provider did not stream its answer");
                return Err(error.with_hint("Send `stream: false`."));
            }
            Tail::Nothing => {}
        }
        if !self.has_finished_answer {
            let message = "The provider's stream ended before its answer did";
            return Err(ProviderError::new(TurnErrorKind::Network, message));
        }
        Ok(())
    }

    /// Appends the frame with this `data` to `out`, and notes what it says about the answer.
    fn forward_frame(&mut self, endpoint: &Endpoint, data: &str, out: &mut BytesMut) {
        // Nearly every frame is a plain delta, which is not worth parsing.
        static WORTH_PARSING: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#""(usage|error|finish_reason)" *: *[{"]"#));
        if data == DONE {
            self.has_finished_answer = true;
            self.has_last_frame = true;
        } else if WORTH_PARSING.is_match(data)
            && let Ok(chunk) = serde_json::from_str(data)
        {
            return self.forward_parsed_frame(endpoint, data, &chunk, out);
        } else {
            self.output_bytes += self.sampler.output_size(data);
        }
        write_frame(data, out);
    }

    /// Passes on a frame that has usage, an error or a finish reason. `chunk` is the parsed `data`.
    fn forward_parsed_frame(&mut self, endpoint: &Endpoint, data: &str, chunk: &Value, out: &mut BytesMut) {
        let choices = items(&chunk["choices"]);
        let has_finish_reason = choices
            .iter()
            .any(|choice| choice["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty()));
        let has_failed = is_error(&chunk["error"]);
        self.usage = self.usage.updated(read_usage(&chunk["usage"]));
        self.has_finished_answer |= has_finish_reason || has_failed;

        if has_failed || choices.iter().any(|choice| is_error(&choice["error"])) {
            self.error.get_or_insert_with(|| {
                ProviderError::in_stream(data).to_turn_error(|text| endpoint.redact(text))
            });
            write_frame(&endpoint.redact(data), out);
        } else if !choices.is_empty() {
            self.output_bytes += output_size(data);
            write_frame(data, out);
        } else if self.usage_chunk == UsageChunk::Pass {
            write_frame(data, out);
        }
    }
}

/// Writes `data` as one server-sent event.
fn write_frame(data: &str, out: &mut BytesMut) {
    for line in data.split('\n') {
        out.put_slice(b"data: ");
        out.put_slice(line.as_bytes());
        out.put_u8(b'\n');
    }
    out.put_u8(b'\n');
}
