//! One call to a provider, from the wait for a slot to the record of how it went.
//!
//! This is the only place that records a call's usage, the provider's health, the call's metrics and the log line
//! for its error. It does so exactly once, whether the call finishes, fails, panics or is dropped.
//!
//! A *slot* is one of the calls that the provider's `max_concurrency` lets run at once. A *ping* is a small call that
//! tests whether the provider answers.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::admission::{CallSize, Providers};
use super::provider::{Provider, ProviderPermit};
use crate::accounts::{CallEnd, UsageMeter, UsageReservation};
use crate::activity::CallLabels;
use crate::model::{
    ApprovalPolicy, CardContent, Channel, Outcome, ProviderRequest, Session, Signature, StatusUpdate, Stop,
    ToolStep, TurnError, TurnErrorKind, UnaskedStep, Usage, UserId,
};
use crate::protocols::{CallOptions, Sink, VerdictSender};

/// How many bytes of text an image in an answer counts as when usage is estimated, whatever the size of its file.
const IMAGE_BYTES: usize = 4000;

/// What makes a call. It labels the call's metrics and log line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallSource {
    Conversation,
    Gateway,
    Ping,
}

/// A call that has been admitted. Dropping it before its end hangs up on the provider, and counts as a cancellation.
pub struct ProviderCall {
    providers: Arc<Providers>,
    pub(super) provider: Arc<Provider>,
    pub(super) model: Arc<str>,
    user: UserId,
    source: CallSource,
    /// Shared with the reservation, which charges what is counted here.
    pub(super) meter: Arc<UsageMeter>,
    /// Held from the end of the wait for a slot until the end of the call.
    permit: Option<ProviderPermit>,
    /// When the call was made, for measuring the time to its first output. `None` once that output has come.
    awaiting_output_since: Option<Instant>,
    has_ended: bool,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub(super) enum CallEnding<'a> {
    Done,
    Failed(&'a TurnError),
    Cancelled,
}

impl Providers {
    /// Prepares a call to `provider` that is charged to `reservation`. Nothing is sent until the call is run.
    pub fn call(
        self: &Arc<Self>,
        provider: Arc<Provider>,
        reservation: &mut UsageReservation,
        source: CallSource,
    ) -> ProviderCall {
        ProviderCall {
            providers: self.clone(),
            provider,
            model: reservation.model().clone(),
            user: reservation.user().clone(),
            source,
            meter: reservation.add_call(),
            permit: None,
            awaiting_output_since: Some(Instant::now()),
            has_ended: false,
        }
    }

    /// Records a call that failed before it could be made, because the provider's default model could not be found.
    pub async fn record_failed_call(
        self: &Arc<Self>,
        user: &UserId,
        provider: Arc<Provider>,
        source: CallSource,
        error: &TurnError,
    ) {
        let nothing = || CallSize { input_bytes: 0, output_tokens: Some(0) };
        if let Ok(mut reservation) = self.reserve(user, &provider.id, "", nothing).await {
            self.call(provider, &mut reservation, source).end(Usage::default(), CallEnding::Failed(error));
        }
    }
}

impl ProviderCall {
    /// Waits for a slot, sends `request`, and streams the answer into `sink`. A panic becomes an `internal` error.
    pub async fn run(
        mut self,
        request: &ProviderRequest,
        options: CallOptions,
        sink: &mut dyn Sink,
    ) -> Outcome {
        let streamed = AssertUnwindSafe(self.stream(request, options, sink)).catch_unwind().await;
        let outcome = streamed.unwrap_or_else(|_| {
            self.providers.activity.metrics.panics.inc();
            TurnError::internal().into()
        });
        let ending = match &outcome.end {
            // `Aborted` means that an agent's run was cancelled, by greenroom or in the agent's own interface.
            Ok(Stop::Aborted) => CallEnding::Cancelled,
            Ok(_) => CallEnding::Done,
            Err(error) => CallEnding::Failed(error),
        };
        self.end(outcome.usage, ending);
        outcome
    }

    async fn stream(
        &mut self,
        request: &ProviderRequest,
        options: CallOptions,
        sink: &mut dyn Sink,
    ) -> Outcome {
        let provider = self.provider.clone();
        // Each worker thread has its own HTTP client for the provider.
        let http = match provider.client_here() {
            Ok(http) => http,
            Err(error) => return error.into(),
        };
        // An LLM's call is cancelled by being dropped. An agent's is cancelled by its sink's stop signal, so its wait
        // for a slot has to watch that signal.
        let stop_signal = if provider.is_agent() { Some(sink.stop_signal()) } else { None };
        let waiting = self.wait_for_slot(|queued| sink.status_update(queued));
        match stop_signal {
            Some(signal) => {
                if Box::pin(signal.run_until_cancelled(waiting)).await.is_none() {
                    return Ok(Stop::Aborted).into();
                }
            }
            None => waiting.await,
        }
        self.meter.record_sent(request.size());
        provider.backend.call(&http, request, options, &mut MeteredSink { call: self, sink }).await
    }

    /// Waits until the provider can take this call. If there is a wait, `on_queued` gets a line for the user.
    pub(super) async fn wait_for_slot(&mut self, on_queued: impl FnOnce(StatusUpdate)) {
        self.permit = Some(self.provider.wait_for_slot(&self.providers.store, &self.user, on_queued).await);
    }

    /// Counts streamed output. This runs for each token.
    pub(super) fn record_output(&mut self, bytes: usize) {
        self.meter.record_received(bytes);
        if let Some(started) = self.awaiting_output_since.take() {
            self.providers.activity.metrics.first_token(started.elapsed());
            self.provider.health.record_call(true);
        }
    }

    /// Frees the call's slot, and records how it went. Only the first end of a call counts.
    pub(super) fn end(&mut self, usage: Usage, ending: CallEnding) {
        if self.has_ended {
            return;
        }
        self.has_ended = true;
        self.permit = None;
        let outcome = match ending {
            CallEnding::Done => {
                self.meter.record_end(usage, CallEnd::Done);
                self.provider.health.record_call(true);
                "done"
            }
            CallEnding::Cancelled => {
                self.meter.record_end(usage, CallEnd::Cancelled);
                "cancelled"
            }
            CallEnding::Failed(error) => {
                self.meter.record_end(usage, CallEnd::Failed);
                self.record_error(error);
                error_label(error.kind)
            }
        };
        let labels =
            CallLabels { provider: self.provider.id.to_string(), source: self.source.label(), outcome };
        self.providers.activity.metrics.call_ended(labels, usage);
    }

    fn record_error(&self, error: &TurnError) {
        // greenroom writes a ping's request itself, so no error in it is a caller's mistake, and any error marks the
        // provider as down. An assistant's ping is the exception: a wrong `model` in its settings must not mark the
        // whole provider as down.
        if self.source == CallSource::Ping && !self.provider.is_assistant() {
            self.provider.health.record_call(false);
        } else {
            self.provider.health.record_error(error.kind);
        }
        tracing::warn!(
            provider = &*self.provider.id,
            model = &*self.model,
            source = self.source.label(),
            user = %self.user,
            kind = error_label(error.kind),
            error = error.message,
            "a provider call failed"
        );
    }
}

impl Drop for ProviderCall {
    fn drop(&mut self) {
        if !self.has_ended && std::thread::panicking() {
            self.providers.activity.metrics.panics.inc();
            self.end(Usage::default(), CallEnding::Failed(&TurnError::internal()));
        } else {
            self.end(Usage::default(), CallEnding::Cancelled);
        }
    }
}

impl CallSource {
    fn label(self) -> &'static str {
        match self {
            Self::Conversation => "conversation",
            Self::Gateway => "gateway",
            Self::Ping => "ping",
        }
    }
}

/// An error's kind as the API spells it.
fn error_label(kind: TurnErrorKind) -> &'static str {
    match kind {
        TurnErrorKind::Auth => "auth",
        TurnErrorKind::Quota => "quota",
        TurnErrorKind::RateLimit => "rate_limit",
        TurnErrorKind::ContextOverflow => "context_overflow",
        TurnErrorKind::BadRequest => "bad_request",
        TurnErrorKind::NotFound => "not_found",
        TurnErrorKind::ContentFilter => "content_filter",
        TurnErrorKind::Upstream => "upstream",
        TurnErrorKind::Network => "network",
        TurnErrorKind::Protocol => "protocol",
        TurnErrorKind::Policy => "policy",
        TurnErrorKind::Internal => "internal",
    }
}

/// Counts a call's output on its way to the caller's sink.
struct MeteredSink<'a> {
    call: &'a mut ProviderCall,
    sink: &'a mut dyn Sink,
}

// A method that is not forwarded would silently fall back to its default, so the lint demands all of them.
#[warn(clippy::missing_trait_methods)]
impl Sink for MeteredSink<'_> {
    fn write(&mut self, channel: Channel, text: &str) {
        self.call.record_output(text.len());
        self.sink.write(channel, text);
    }

    fn signature(&mut self, signature: Signature) {
        self.sink.signature(signature);
    }

    fn image(&mut self, url: Arc<str>) {
        self.call.record_output(IMAGE_BYTES);
        self.sink.image(url);
    }

    fn usage_so_far(&mut self, usage: Usage) {
        self.call.meter.record_usage_so_far(usage);
        self.sink.usage_so_far(usage);
    }

    fn status_update(&mut self, update: StatusUpdate) {
        self.sink.status_update(update);
    }

    fn tool(&mut self, step: ToolStep) {
        self.sink.tool(step);
    }

    fn ask(&mut self, card: CardContent, verdict_sender: VerdictSender) {
        self.sink.ask(card, verdict_sender);
    }

    fn approval_policy(&self) -> Arc<ApprovalPolicy> {
        self.sink.approval_policy()
    }

    fn record_unasked(&mut self, step: UnaskedStep) -> LocalBoxFuture<'static, ()> {
        self.sink.record_unasked(step)
    }

    fn store_session(&mut self, session: Session) -> LocalBoxFuture<'static, bool> {
        self.sink.store_session(session)
    }

    fn stop_signal(&self) -> CancellationToken {
        self.sink.stop_signal()
    }
}
