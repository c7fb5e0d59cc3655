//! A call that passes a gateway caller's own request to the provider, and the provider's reply back, unchanged.
//!
//! `protocols` does the sending and reading. This file makes the call wait for a slot under the provider's
//! `max_concurrency`, and records its usage and the provider's health.
//!
//! `fields` are the top-level fields of the caller's JSON request. A *frame* is one server-sent event of the reply.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::timeout;

use super::call::{CallEnding, ProviderCall};
use crate::model::{TurnError, Usage};
use crate::protocols::{Fields, PassthroughStream};

/// How long to wait for the usage of a finished answer, after its caller has hung up.
const USAGE_WAIT: Duration = Duration::from_secs(2);

/// A passed-through call whose answer is being streamed.
pub struct PassthroughCall {
    call: ProviderCall,
    stream: PassthroughStream,
}

impl ProviderCall {
    /// Waits for a slot, sends a request that is not streamed, and returns the body of the reply.
    ///
    /// `input_bytes` is the request's size, from which its tokens are estimated if the provider reports none.
    pub async fn pass_whole(mut self, fields: Fields, input_bytes: usize) -> Result<Vec<u8>, TurnError> {
        let provider = self.provider.clone();
        let passing = async {
            let passthrough = provider.backend.passthrough().ok_or_else(TurnError::internal)?;
            let http = provider.client_here()?;
            // A chat completion has no place for the position in the queue, so that is ignored.
            self.wait_for_slot(|_| {}).await;
            self.meter.record_sent(input_bytes);
            passthrough.complete(&http, fields, &self.model).await
        };
        match passing.await {
            Ok(reply) => {
                self.meter.record_received(reply.output_bytes);
                self.end(reply.usage, CallEnding::Done);
                Ok(reply.body)
            }
            Err(error) => {
                self.end(Usage::default(), CallEnding::Failed(&error));
                Err(error)
            }
        }
    }

    /// Waits for a slot, sends a streamed request, and returns once the provider has accepted it.
    pub async fn pass_stream(
        mut self,
        fields: Fields,
        input_bytes: usize,
    ) -> Result<PassthroughCall, TurnError> {
        let provider = self.provider.clone();
        let opening = async {
            let passthrough = provider.backend.passthrough().ok_or_else(TurnError::internal)?;
            let http = provider.client_here()?;
            self.wait_for_slot(|_| {}).await;
            self.meter.record_sent(input_bytes);
            passthrough.open(&http, fields, &self.model).await
        };
        match opening.await {
            Ok(stream) => Ok(PassthroughCall { call: self, stream }),
            Err(error) => {
                self.end(Usage::default(), CallEnding::Failed(&error));
                Err(error)
            }
        }
    }
}

impl PassthroughCall {
    /// Appends the frames that have arrived to `out`. Returns their number, or `None` after the last.
    ///
    /// An error that the provider sends as a frame is appended like any other. `Err` means that the stream broke.
    pub fn poll_frames(
        &mut self,
        cx: &mut Context,
        out: &mut BytesMut,
    ) -> Poll<Result<Option<u32>, TurnError>> {
        let Some(passthrough) = self.call.provider.backend.passthrough() else {
            return Poll::Ready(Err(TurnError::internal()));
        };
        let polled = ready!(passthrough.poll_frames(&mut self.stream, cx, out));
        let output_bytes = self.stream.take_output_bytes();
        if output_bytes > 0 {
            self.call.record_output(output_bytes);
        }
        match &polled {
            Ok(Some(_)) => {}
            Ok(None) => self.end(),
            Err(error) => self.call.end(self.stream.usage(), CallEnding::Failed(error)),
        }
        Poll::Ready(polled)
    }

    /// Whether the model has finished its answer. The provider's usage comes after that, in a chunk of its own.
    pub fn has_finished_answer(&self) -> bool {
        self.stream.has_finished_answer()
    }

    /// Reads the rest of the stream for its usage, after the caller has hung up on a finished answer.
    ///
    /// An estimate would miss whatever the model did not stream, such as hidden reasoning.
    pub async fn read_usage(mut self) {
        let mut discarded = BytesMut::new();
        let reading = async {
            while let Ok(Some(_)) = poll_fn(|cx| self.poll_frames(cx, &mut discarded)).await {
                discarded.clear();
            }
        };
        // If the usage does not come in time, the call is charged an estimate.
        let _ = timeout(USAGE_WAIT, reading).await;
    }

    /// Ends the call with what the stream has shown so far.
    fn end(&mut self) {
        let ending = match self.stream.error() {
            Some(error) => CallEnding::Failed(error),
            None if self.stream.has_finished_answer() => CallEnding::Done,
            None => CallEnding::Cancelled,
        };
        self.call.end(self.stream.usage(), ending);
    }
}

impl Drop for PassthroughCall {
    fn drop(&mut self) {
        // During a panic, `self.call` records the panic when it is dropped, so it must not be ended here first.
        if !std::thread::panicking() {
            self.end();
        }
    }
}
