//! Carries a call's output to its conversation, merging tokens while the arbiter is busy.

use std::sync::Arc;

use actix::prelude::*;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::ConversationActor;
use crate::actors::pace::{self, Flush};
use crate::actors::provider::{CallId, Caller};
use crate::actors::team::unasked::StepAudit;
use crate::model::{ApprovalPolicy, Ask, Channel, Outcome, Remark, Session, ToolStep, UnaskedStep};
use crate::protocols::{Courier, Sink};

#[derive(Message)]
#[rtype(result = "()")]
pub struct Report {
    pub call: CallId,
    pub output: Output,
}

pub enum Output {
    Written(Channel, String),
    Remarked(Remark),
    Tool(Box<ToolStep>),
    Asked(Box<Ask>, Courier),
    /// The reply comes once it is stored.
    Session(Box<Session>, oneshot::Sender<()>),
    Finished(Box<Outcome>),
}

pub struct Tap {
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

impl Tap {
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

impl Sink for Tap {
    fn write(&mut self, channel: Channel, text: &str) {
        pace::count_tokens(1);
        if let Some((_, held)) = self.line.held.lock().as_mut().filter(|(held, _)| *held == channel) {
            return held.push_str(text);
        }
        self.line.flush_if(&|| true);
        *self.line.held.lock() = Some((channel, text.to_owned()));
    }

    fn remark(&mut self, remark: Remark) {
        self.after_text(Output::Remarked(remark));
    }

    fn tool(&mut self, step: ToolStep) {
        self.after_text(Output::Tool(step.into()));
    }

    fn ask(&mut self, ask: Ask, courier: Courier) {
        self.after_text(Output::Asked(ask.into(), courier));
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

impl Caller for Tap {
    fn output(&self) -> Arc<dyn Flush> {
        self.line.clone()
    }

    fn finish(self: Box<Self>, outcome: Outcome) {
        self.after_text(Output::Finished(outcome.into()));
    }
}
