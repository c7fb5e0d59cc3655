//! Carries a call's output to its conversation, merging tokens while the arbiter is busy.

use std::sync::Arc;

use actix::prelude::*;
use parking_lot::Mutex;

use super::ConversationActor;
use crate::actors::pace::{self, Flush};
use crate::actors::provider::{CallId, Caller};
use crate::model::{Channel, Outcome, Remark};
use crate::protocols::Sink;

#[derive(Message)]
#[rtype(result = "()")]
pub struct Report {
    pub call: CallId,
    pub output: Output,
}

pub enum Output {
    Written(Channel, String),
    Remarked(Remark),
    Finished(Box<Outcome>),
}

pub struct Tap {
    line: Arc<Line>,
    /// Whether the call has written text, and reasoning.
    begun: (bool, bool),
}

/// Shared with the arbiter's tick. Both are on one thread, so the lock is never contended.
struct Line {
    call: CallId,
    conversation: Addr<ConversationActor>,
    held: Mutex<Option<(Channel, String)>>,
}

impl Tap {
    pub fn new(call: CallId, conversation: Addr<ConversationActor>) -> Self {
        Self { line: Arc::new(Line { call, conversation, held: Mutex::new(None) }), begun: (false, false) }
    }
}

impl Line {
    fn report(&self, output: Output) {
        self.conversation.do_send(Report { call: self.call, output });
    }
}

impl Flush for Line {
    fn flush(&self) {
        if let Some((channel, text)) = self.held.lock().take() {
            self.report(Output::Written(channel, text));
        }
    }
}

impl Sink for Tap {
    fn write(&mut self, channel: Channel, text: &str) {
        pace::count_token();
        if let Some((_, held)) = self.line.held.lock().as_mut().filter(|(held, _)| *held == channel) {
            return held.push_str(text);
        }
        self.line.flush();
        *self.line.held.lock() = Some((channel, text.to_owned()));
        let begun = if channel == Channel::Text { &mut self.begun.0 } else { &mut self.begun.1 };
        match std::mem::replace(begun, true) {
            true => pace::flush_soon(&self.line),
            false => self.line.flush(),
        }
    }

    fn remark(&mut self, remark: Remark) {
        self.line.flush();
        self.line.report(Output::Remarked(remark));
    }
}

impl Caller for Tap {
    fn finish(self: Box<Self>, outcome: Outcome) {
        self.line.flush();
        self.line.report(Output::Finished(Box::new(outcome)));
    }
}
