//! Carries a call's output from the call's task to its conversation's mailbox.
//!
//! Tokens gather in a buffer until the pacer flushes it, so a busy worker sends one message for several tokens. Any
//! other output flushes the buffer first, which keeps everything in order.
//!
//! The *pacer*, in `fanout::pacing`, decides when a call may pass its tokens on.

use std::cell::OnceCell;
use std::sync::Arc;

use actix::{Message, Recipient};
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::actors::provider::{CallId, CallReceiver};
use crate::fanout::pacing::{self, Flush};
use crate::model::{
    ApprovalPolicy, CardContent, Channel, Outcome, Session, Signature, StatusUpdate, ToolStep, UnaskedStep,
};
use crate::protocols::{Sink, VerdictSender};
use crate::relay::StepAudit;

/// One piece of output, with the call that it came from.
#[derive(Message)]
#[rtype(result = "()")]
pub struct CallReport {
    pub call: CallId,
    pub output: CallOutput,
}

/// What a call can report. The rare and large kinds are boxed, so that a token's message stays small.
pub enum CallOutput {
    /// One or more tokens of text or of reasoning.
    Written(Channel, String),
    /// The vendor's signature of the reasoning so far.
    Signature(Box<Signature>),
    /// An image that the model made, as a `data:` URL.
    Image(Arc<str>),
    /// A notice, or a line that says that the call is queued, retrying or making progress.
    Status(StatusUpdate),
    /// A step has begun or changed.
    Tool(Box<ToolStep>),
    /// The agent asks for a card. Dropping the sender denies it.
    Card(Box<CardContent>, VerdictSender),
    /// The agent's session is to be stored. The sender gets `()` once it is stored, and is dropped if that fails.
    Session(Box<Session>, oneshot::Sender<()>),
    Ended(Box<Outcome>),
}

/// The [`Sink`] of a conversation's call.
pub struct CallSink {
    buffer: Arc<TokenBuffer>,
    /// Created on first use, since only an agent's call needs one.
    /// Cancelling this token tells the call to stop the agent's run.
    stop_signal: OnceCell<CancellationToken>,
    /// Has the approval policy, and audits the steps that an agent took without asking. `None` for an LLM.
    step_audit: Option<Box<StepAudit>>,
}

/// The tokens that have not been sent to the conversation yet.
///
/// It is shared with the call's pacer. Both run on one thread, so the lock is never contended.
struct TokenBuffer {
    call: CallId,
    conversation: Recipient<CallReport>,
    tokens: Mutex<Option<(Channel, String)>>,
}

impl TokenBuffer {
    fn flush(&self) {
        self.flush_if(&|| true);
    }

    fn send(&self, output: CallOutput) {
        self.conversation.do_send(CallReport { call: self.call, output });
    }
}

impl Flush for TokenBuffer {
    fn flush_if(&self, may_write: &dyn Fn() -> bool) {
        if let Some((channel, text)) = self.tokens.lock().take_if(|_| may_write()) {
            self.send(CallOutput::Written(channel, text));
        }
    }
}

impl CallSink {
    pub fn new(
        call: CallId,
        conversation: Recipient<CallReport>,
        step_audit: Option<Box<StepAudit>>,
    ) -> Self {
        let buffer = Arc::new(TokenBuffer { call, conversation, tokens: Mutex::new(None) });
        Self { buffer, stop_signal: OnceCell::new(), step_audit }
    }

    /// Sends any buffered tokens, and then `output`.
    fn report(&self, output: CallOutput) {
        self.buffer.flush();
        self.buffer.send(output);
    }
}

impl Sink for CallSink {
    fn write(&mut self, channel: Channel, text: &str) {
        // This adds to the token rate by which the pacer judges whether the worker is busy.
        pacing::count_tokens(1);
        if let Some((buffered_channel, buffered)) = &mut *self.buffer.tokens.lock()
            && *buffered_channel == channel
        {
            buffered.push_str(text);
            return;
        }
        self.buffer.flush();
        *self.buffer.tokens.lock() = Some((channel, text.to_owned()));
    }

    fn signature(&mut self, signature: Signature) {
        self.report(CallOutput::Signature(Box::new(signature)));
    }

    fn image(&mut self, url: Arc<str>) {
        self.report(CallOutput::Image(url));
    }

    fn status_update(&mut self, update: StatusUpdate) {
        self.report(CallOutput::Status(update));
    }

    fn tool(&mut self, step: ToolStep) {
        self.report(CallOutput::Tool(Box::new(step)));
    }

    fn ask(&mut self, content: CardContent, verdict_sender: VerdictSender) {
        self.report(CallOutput::Card(Box::new(content), verdict_sender));
    }

    fn approval_policy(&self) -> Arc<ApprovalPolicy> {
        self.step_audit.as_ref().map(|audit| audit.policy.clone()).unwrap_or_default()
    }

    fn record_unasked(&mut self, step: UnaskedStep) -> LocalBoxFuture<'static, ()> {
        match &self.step_audit {
            Some(audit) => Box::pin(audit.record(&step)),
            None => Box::pin(async {}),
        }
    }

    fn store_session(&mut self, session: Session) -> LocalBoxFuture<'static, bool> {
        let (confirm, stored) = oneshot::channel();
        self.report(CallOutput::Session(Box::new(session), confirm));
        Box::pin(async { stored.await.is_ok() })
    }

    fn stop_signal(&self) -> CancellationToken {
        self.stop_signal.get_or_init(CancellationToken::new).clone()
    }
}

impl CallReceiver for CallSink {
    fn output(&self) -> Arc<dyn Flush> {
        self.buffer.clone()
    }

    fn finish(self: Box<Self>, outcome: Outcome) {
        self.report(CallOutput::Ended(Box::new(outcome)));
    }
}
