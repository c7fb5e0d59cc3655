//! Serves a request to an LLM whose protocol is not chat completions.
//!
//! No conversation is made, and only usage is stored.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::{StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::admission::Target;
use super::reply::{AnswerEnd, AnswerEvent, AnswerEvents, FinishReason};
use crate::model::{Channel, Outcome, ProviderRequest, Stop};
use crate::protocols::{CallOptions, Sink};
use crate::providers::CallSize;
use crate::server::error::ApiError;

/// Starts the call, and returns its output. Dropping the output cancels the call.
pub async fn start(
    target: Target,
    request: ProviderRequest,
    max_tokens: Option<u32>,
) -> Result<AnswerEvents, ApiError> {
    let output_limit = target.provider.output_limit(&target.model);
    let output_tokens = max_tokens.map(|asked| output_limit.min(asked.into()));
    let (admission, call) = target.admit(CallSize { input_bytes: request.size(), output_tokens }).await?;

    let buffer = Rc::<RefCell<Buffer>>::default();
    let mut writer = BufferWriter(buffer.clone());
    let task = AbortOnDropHandle::new(actix::spawn(async move {
        // The admission must outlive the call, so the task owns it.
        let _admission = admission;
        // The caller's own library retries, so the gateway does not. `ceiling` limits the output tokens, and a request
        // whose parameters the provider rejects may still be corrected and sent again.
        let options = CallOptions { retries: 0, ceiling: max_tokens, skips_corrections: false };
        let running = call.run(&request, options, &mut writer);
        // Revoking the caller's token stops the call.
        if let Some(outcome) = target.caller.credential.revoked.run_until_cancelled(running).await {
            writer.update(|buffer| buffer.last_event = Some(last_event(outcome)));
        }
    }));
    let events = stream::poll_fn(move |cx| {
        let _aborted_with_the_stream = &task;
        buffer.borrow_mut().poll_next(cx)
    });
    Ok(events.boxed_local())
}

fn last_event(outcome: Outcome) -> Result<AnswerEvent, ApiError> {
    // Any other stop of an LLM means that its output limit or its context window was reached.
    let reason = if outcome.end? == Stop::Done { FinishReason::Stop } else { FinishReason::Length };
    Ok(AnswerEvent::End(AnswerEnd { reason, usage: outcome.usage, whole_text: None }))
}

/// The output that the caller has yet to read. Tokens are appended to two strings, so the buffer is never larger than
/// the limit on an answer's size.
#[derive(Default)]
struct Buffer {
    reasoning: String,
    text: String,
    last_event: Option<Result<AnswerEvent, ApiError>>,
    /// The call's task has ended. If it was cancelled, there is no `last_event`.
    is_closed: bool,
    reader: Option<Waker>,
}

impl Buffer {
    fn poll_next(&mut self, cx: &Context) -> Poll<Option<Result<AnswerEvent, ApiError>>> {
        for channel in [Channel::Reasoning, Channel::Text] {
            let unread = std::mem::take(self.unread(channel));
            if !unread.is_empty() {
                return Poll::Ready(Some(Ok(AnswerEvent::Delta(channel, unread))));
            }
        }
        if self.is_closed {
            return Poll::Ready(self.last_event.take());
        }
        self.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    fn unread(&mut self, channel: Channel) -> &mut String {
        match channel {
            Channel::Reasoning => &mut self.reasoning,
            Channel::Text => &mut self.text,
        }
    }
}

/// The call's end of the buffer. Dropping it closes the buffer.
struct BufferWriter(Rc<RefCell<Buffer>>);

impl BufferWriter {
    /// Changes the buffer, and wakes its reader.
    fn update(&self, change: impl FnOnce(&mut Buffer)) {
        let mut buffer = self.0.borrow_mut();
        change(&mut buffer);
        if let Some(reader) = buffer.reader.take() {
            reader.wake();
        }
    }
}

impl Sink for BufferWriter {
    fn write(&mut self, channel: Channel, text: &str) {
        self.update(|buffer| buffer.unread(channel).push_str(text));
    }
}

impl Drop for BufferWriter {
    fn drop(&mut self) {
        self.update(|buffer| buffer.is_closed = true);
    }
}
