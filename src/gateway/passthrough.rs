//! Serves a request to a provider that speaks chat completions itself. Only the request's usage is stored.
//!
//! [`Fields`] are the top-level fields of the caller's JSON request. A *frame* is one server-sent event. The [`Pacer`]
//! decides when a response reads and writes, so that a busy worker handles its frames in batches.

use std::convert::Infallible;
use std::task::{Context, Poll, ready};

use actix_web::HttpResponse;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::poll_fn;

use super::admission::{GatewayAdmission, Target};
use super::fields::field;
use super::reply::{frame, stopped};
use crate::fanout::{Pacer, count_tokens};
use crate::protocols::{Fields, Passthrough};
use crate::providers::{CallSize, PassthroughCall};
use crate::server::error::ApiError;
use crate::server::sse;

/// Frames that have gathered to this many bytes are written without waiting for the pacer.
const MAX_BUFFERED_BYTES: usize = 32 << 10;
/// The most alternative answers (OpenAI's `n` choices) that count towards a request's reservation.
const MAX_CHOICES: u64 = 1024;

/// Serves a request that is not streamed.
pub async fn complete(target: Target, fields: Fields) -> Result<HttpResponse, ApiError> {
    let size = call_size(&target, &fields)?;
    let (_admission, call) = target.admit(size).await?;
    let passing = Box::pin(call.pass_whole(fields, size.input_bytes));
    // Revoking the caller's token stops the call.
    let finished = target.caller.credential.revoked.run_until_cancelled(passing).await;
    let body = finished.ok_or_else(stopped)??;
    Ok(HttpResponse::Ok().content_type("application/json").body(body))
}

/// Serves a streamed request. The response starts once the provider has accepted it, so that an error
/// before then gets its own HTTP status.
pub async fn stream(target: Target, fields: Fields) -> Result<HttpResponse, ApiError> {
    let size = call_size(&target, &fields)?;
    let (admission, call) = target.admit(size).await?;
    let revoked = target.caller.credential.revoked.clone();
    let opening = Box::pin(call.pass_stream(fields, size.input_bytes));
    let call = revoked.run_until_cancelled(opening).await.ok_or_else(stopped)??;

    let source = Source(Some(Box::new(RunningCall { call, admission })));
    let mut body = PacedBody { source, pacer: Pacer::new(), buffer: BytesMut::new() };
    let chunks = poll_fn(move |cx| body.poll_next(cx));
    Ok(sse::stream(chunks.take_until(revoked.cancelled_owned())))
}

/// Measures the request, and works out the most that it lets the model write.
fn call_size(target: &Target, fields: &Fields) -> Result<CallSize, ApiError> {
    // Reads a field as a count, with 0 for a missing one. Any number is accepted: the provider judges if it is valid.
    let count = |name| -> Result<u64, ApiError> {
        let number: f64 = field(fields, name)?.unwrap_or(0.0);
        Ok(number.min(u32::MAX.into()) as u64)
    };
    let per_choice = match count("max_tokens")?.max(count("max_completion_tokens")?) {
        0 => target.provider.output_limit(&target.model),
        asked => asked,
    };
    let choices = count("n")?.clamp(1, MAX_CHOICES);
    Ok(CallSize { input_bytes: Passthrough::request_size(fields), output_tokens: Some(per_choice * choices) })
}

/// A call with its admission. The fields are dropped in this order, so the call ends before its usage is recorded.
struct RunningCall {
    call: PassthroughCall,
    admission: GatewayAdmission,
}

/// The source of a response's frames. It is empty once the call has ended.
struct Source(Option<Box<RunningCall>>);

impl Source {
    /// Appends the frames that have arrived to `buffer`. Is ready once the call has ended.
    fn poll_fill(&mut self, cx: &mut Context, buffer: &mut BytesMut) -> Poll<()> {
        while let Some(running) = &mut self.0 {
            match ready!(running.call.poll_frames(cx, buffer)) {
                Ok(Some(frames)) => {
                    // Pacing goes by the worker's token rate, and each frame counts as one token.
                    count_tokens(frames);
                    if running.call.has_finished_answer() {
                        running.admission.reservation.mark_finishing();
                    }
                    if buffer.len() > MAX_BUFFERED_BYTES {
                        // Stop reading so that the buffer gets written, and ask to be polled again.
                        cx.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                }
                Ok(None) => self.0 = None,
                Err(error) => {
                    buffer.extend_from_slice(frame(&ApiError::from(error).in_openai_shape()).as_bytes());
                    self.0 = None;
                }
            }
        }
        Poll::Ready(())
    }
}

impl Drop for Source {
    /// The caller has hung up. That cancels the call, unless the answer is finished and only its usage is to come.
    fn drop(&mut self) {
        if let Some(running) = self.0.take()
            && running.call.has_finished_answer()
        {
            let RunningCall { call, admission } = *running;
            actix::spawn(async move {
                call.read_usage().await;
                drop(admission);
            });
        }
    }
}

/// A response's body. On a busy worker, its frames are read and written in batches.
struct PacedBody {
    source: Source,
    pacer: Pacer,
    buffer: BytesMut,
}

impl PacedBody {
    fn poll_next(&mut self, cx: &mut Context) -> Poll<Option<Result<Bytes, Infallible>>> {
        // The pacer runs `poll_fill` only when it is this response's time to read.
        let has_ended = self.source.0.is_none()
            || self.pacer.poll(cx, |cx| self.source.poll_fill(cx, &mut self.buffer)).is_ready();
        if self.buffer.is_empty() {
            return if has_ended { Poll::Ready(None) } else { Poll::Pending };
        }
        if has_ended || self.buffer.len() > MAX_BUFFERED_BYTES || self.pacer.may_write() {
            return Poll::Ready(Some(Ok(std::mem::take(&mut self.buffer).freeze())));
        }
        Poll::Pending
    }
}
