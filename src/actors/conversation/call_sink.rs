//! Carries a call's output to its conversation, merging tokens while the arbiter is busy.

use std::sync::Arc;

use actix::prelude::*;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::ConversationActor;
use crate::actors::provider::{CallId, Caller};
use crate::fanout::pacing;
use crate::fanout::pacing::Flush;
use crate::model::{
    ApprovalPolicy, CardContent, Channel, Outcome, Session, StatusUpdate, ToolStep, UnaskedStep,
};
use crate::protocols::{DecisionSender, Sink};
use crate::relay::StepAudit;

#[derive(Message)]
#[rtype(result = "()")]
pub struct Report {
    pub call: CallId,
    pub output: Output,
}

pub enum Output {
    Written(Channel, String),
    Status(StatusUpdate),
    Tool(Box<ToolStep>),
    Asked(Box<CardContent>, DecisionSender),
    /// The reply comes once it is stored.
    Session(Box<Session>, oneshot::Sender<()>),
    Finished(Box<Outcome>),
}

pub struct CallSink {
    line: Arc<Line>,
    stop: std::cell::OnceCell<CancellationToken>,
    /// Set for an agent.
    audit: Option<Box<StepAudit>>,
}

/// Shared with the call's pacer. Both are on one thread, so the lock is never contended.
struct Line {
    call: CallId,
    conversation: Addr<ConversationActor>,
    held: Mutex<Option<(Channel, String)>>,
}

impl CallSink {
    pub fn new(call: CallId, conversation: Addr<ConversationActor>, audit: Option<Box<StepAudit>>) -> Self {
        let line = Arc::new(Line { call, conversation, held: Mutex::new(None) });
        Self { line, stop: Default::default(), audit }
    }

    fn after_text(&self, output: Output) {
        self.line.flush_if(&|| true);
        self.line.report(output);
    }
}

impl Line {
    fn report(&self, output: Output) {
        self.conversation.do_send(Report { call: self.call, output });
    }
}

impl Flush for Line {
    fn flush_if(&self, may_write: &dyn Fn() -> bool) {
        if let Some((channel, text)) = self.held.lock().take_if(|_| may_write()) {
            self.report(Output::Written(channel, text));
        }
    }
}

impl Sink for CallSink {
    fn write(&mut self, channel: Channel, text: &str) {
        pacing::count_tokens(1);
        if let Some((_, held)) = self.line.held.lock().as_mut().filter(|(held, _)| *held == channel) {
            return held.push_str(text);
        }
        self.line.flush_if(&|| true);
        *self.line.held.lock() = Some((channel, text.to_owned()));
    }

    fn status_update(&mut self, status_update: StatusUpdate) {
        self.after_text(Output::Status(status_update));
    }

    fn tool(&mut self, step: ToolStep) {
        self.after_text(Output::Tool(step.into()));
    }

    fn ask(&mut self, ask: CardContent, decision_sender: DecisionSender) {
        self.after_text(Output::Asked(ask.into(), decision_sender));
    }

    fn approval_policy(&self) -> Arc<ApprovalPolicy> {
        self.audit.as_ref().map(|audit| audit.policy.clone()).unwrap_or_default()
    }

    fn unasked(&mut self, step: UnaskedStep) -> LocalBoxFuture<'static, ()> {
        OptionFuture::from(self.audit.as_ref().map(|audit| audit.record(&step))).map(drop).boxed_local()
    }

    fn keep(&mut self, session: Session) -> LocalBoxFuture<'static, bool> {
        let (kept, reply) = oneshot::channel();
        self.after_text(Output::Session(session.into(), kept));
        reply.map(|reply| reply.is_ok()).boxed_local()
    }

    fn stop_signal(&self) -> CancellationToken {
        self.stop.get_or_init(Default::default).clone()
    }
}

impl Caller for CallSink {
    fn output(&self) -> Arc<dyn Flush> {
        self.line.clone()
    }

    fn finish(self: Box<Self>, outcome: Outcome) {
        self.after_text(Output::Finished(outcome.into()));
    }
}
