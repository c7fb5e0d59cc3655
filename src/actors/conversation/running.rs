//! The turn in progress: its answer so far, and when to ask the provider again.

use std::sync::Arc;

use super::change::Step;
use super::draft::Draft;
use super::state::Cause;
use crate::actors::journal::Journal;
use crate::model::{
    Channel, Event, Failure, Message, Outcome, Part, Remark, Request, Status, Stop, THINKING_CLOSE, Thinking,
    ToolStep, TurnId, Usage,
};
use crate::turn::{self, Next};

pub struct Running {
    /// The answer as it is stored: empty and streaming.
    stored: Arc<Message>,
    pub draft: Draft,
    usage: Usage,
    phase: Phase,
    /// Whether viewers know all that they can about a failing store.
    warned: bool,
    is_agent: bool,
    /// Its end waits for something else, such as its session's title.
    pub held: bool,
}

enum Phase {
    First(Arc<Request>),
    /// The second part gathers apart, since it is dropped if its request fails.
    Continuing(String),
    Over(Box<Message>),
}

impl Running {
    pub fn new(stored: Arc<Message>, request: Arc<Request>, is_agent: bool) -> Self {
        let (draft, usage) = Default::default();
        Self { stored, draft, usage, phase: Phase::First(request), warned: false, is_agent, held: false }
    }

    /// A turn that an earlier actor left open. It may emit nothing until its end, with the epoch, is stored.
    pub fn recovered(stored: Arc<Message>, checkpoints: &[Part], cause: Cause) -> Self {
        let draft = Draft::recovered(checkpoints);
        let (status, error) = match cause {
            Cause::Restart => (Status::Interrupted, None),
            Cause::Panic => (Status::Failed, Some(Failure::internal())),
        };
        let answer =
            Box::new(Message { status, error, parts: draft.final_parts(None), ..Message::clone(&stored) });
        Self {
            stored,
            draft,
            usage: Usage::default(),
            phase: Phase::Over(answer),
            warned: true,
            is_agent: false,
            held: false,
        }
    }

    pub fn turn(&self) -> TurnId {
        self.stored.turn
    }

    /// The answer as it was when the turn started.
    pub fn stored(&self) -> &Message {
        &self.stored
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(&self.phase, Phase::Over(answer) if answer.status == Status::Done)
    }

    pub fn tool(&mut self, step: ToolStep, journal: &mut Journal) {
        journal.emit(Some(self.turn()), Event::Tool(step.clone()));
        self.draft.report(step);
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over(_))
    }

    /// The answer as viewers have seen it.
    pub fn answer(&self) -> Message {
        Message { parts: self.draft.parts(), usage: self.usage.known(), ..Message::clone(&self.stored) }
    }

    pub fn ending(&self) -> Option<Step> {
        let Phase::Over(answer) = &self.phase else { return None };
        Some(Step::End {
            answer: Arc::new(Message::clone(answer)),
            checkpointed: self.draft.is_checkpointed(),
        })
    }

    pub fn write(&mut self, channel: Channel, text: &str, thinking: Thinking, journal: &mut Journal) {
        match (&mut self.phase, channel) {
            (Phase::First(_), _) => {
                if let Some(event) = self.draft.event(thinking, channel, text) {
                    journal.emit(Some(self.stored.turn), event);
                }
                self.draft.append(channel, text);
            }
            (Phase::Continuing(rest), Channel::Text) => rest.push_str(text),
            (Phase::Continuing(_), Channel::Reasoning) | (Phase::Over(_), _) => {}
        }
    }

    pub fn remark(&self, remark: Remark, journal: &mut Journal) {
        let event = match remark {
            Remark::Queued(text) => Event::Queued { text: text.into(), message: None },
            Remark::Retrying(text) => Event::Retrying { text: text.into() },
            Remark::Notice(text) => Event::Notice { text: text.into() },
        };
        journal.emit(Some(self.turn()), event);
    }

    /// Returns the provider and the request, if the turn goes on with another call.
    pub fn call_ended(
        &mut self,
        outcome: Outcome,
        journal: &mut Journal,
    ) -> Option<(Arc<str>, Arc<Request>)> {
        self.usage = self.usage.plus(outcome.usage);
        let mut notice =
            |text: &str| journal.emit(Some(self.stored.turn), Event::Notice { text: text.into() });
        let joined = match (&self.phase, &outcome.end) {
            (Phase::Continuing(rest), Ok(_)) => Some([self.draft.text(), rest].concat()),
            _ => outcome.text,
        };
        let mut answer = self.finished(Status::Done, joined.as_deref());
        let next = |stop| match self.is_agent {
            true => turn::after_agent_turn(stop, joined.is_some() || !self.draft.is_blank()),
            false => turn::after_first_request(stop, self.draft.text()),
        };
        match (&self.phase, outcome.end) {
            (Phase::First(_), Ok(Stop::Aborted)) => answer.status = Status::Cancelled,
            (Phase::Over(_), _) => return None,
            (Phase::First(_), Err(failure)) => {
                (answer.status, answer.error) = (Status::Failed, Some(failure))
            }
            (Phase::First(request), Ok(stop)) => match next(stop) {
                Next::Continue => {
                    notice("The answer reached the model's output limit. Asking for the rest.");
                    let continuation = Arc::new(turn::continuation(request, self.draft.text()));
                    self.phase = Phase::Continuing(String::new());
                    return Some((answer.provider?, continuation));
                }
                Next::Finish { truncated, notice: text } => {
                    text.into_iter().for_each(notice);
                    answer.truncated = truncated;
                }
            },
            (Phase::Continuing(_), Err(failure)) => {
                notice(&format!("The rest of the answer could not be fetched. {failure}"));
                answer.truncated = true;
            }
            (Phase::Continuing(_), Ok(stop)) => answer.truncated = stop != Stop::Done,
        }
        self.phase = Phase::Over(Box::new(answer));
        None
    }

    /// Keeps the text so far. Returns `false` if the turn was already over.
    pub fn stop(&mut self, status: Status) -> bool {
        let truncated = match self.phase {
            Phase::Over(_) => return false,
            Phase::First(_) => false,
            Phase::Continuing(_) => true,
        };
        self.phase = Phase::Over(Box::new(Message { truncated, ..self.finished(status, None) }));
        true
    }

    pub fn store_failed(&mut self, journal: &mut Journal) {
        if !std::mem::replace(&mut self.warned, true) {
            self.remark(
                Remark::Notice("The store is failing. This turn ends once it is saved.".into()),
                journal,
            );
        }
    }

    fn finished(&self, status: Status, text: Option<&str>) -> Message {
        Message {
            status,
            parts: self.draft.final_parts(text),
            usage: self.usage.known(),
            ..Message::clone(&self.stored)
        }
    }

    /// Closes a `<thinking>` block that no answer followed.
    pub fn close(&self, thinking: Thinking, journal: &mut Journal) {
        if thinking == Thinking::Inline && self.draft.is_thinking() {
            journal.emit(Some(self.turn()), Event::Delta { text: THINKING_CLOSE.into() });
        }
    }
}
