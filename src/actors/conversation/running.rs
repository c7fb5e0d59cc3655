//! The turn in progress: its answer so far, and when to ask the provider again.

use std::sync::Arc;

use super::draft::Draft;
use super::state::Cause;
use crate::fanout::EventLog;
use crate::model::{
    Channel, Choices, ContextTrim, Event, Message, Outcome, Part, ProviderRequest, Session, Status,
    StatusUpdate, Stop, Thinking, ToolStep, TurnError, TurnId, Usage,
};
use crate::turn;
use crate::turn::{Next, RequestBuilder, RequestKind};

pub struct Running {
    /// The answer as it is stored: empty and streaming.
    stored: Arc<Message>,
    pub draft: Draft,
    usage: Usage,
    phase: Phase,
    /// What had to be left out, once a request has fitted.
    pub context_trim: Option<ContextTrim>,
    /// The agent's session when the turn began.
    pub began_in: Option<String>,
    /// Whether viewers know all that they can about a failing store.
    warned: bool,
    /// Its end waits for something else, such as its session's title.
    pub held: bool,
}

enum Phase {
    Asking(Box<Asking>),
    Over(Box<Message>),
}

struct Asking {
    request_builder: RequestBuilder,
    form: RequestKind,
    /// The answer as it stands, once the first request has ended.
    text: Option<String>,
    choices: Option<Choices>,
    /// What a later request has written. It gathers apart, since it is dropped if that request fails.
    silent: String,
    /// Whether this request has had any output, after which it is never made again.
    has_output: bool,
}

impl Running {
    pub fn new(stored: Arc<Message>, request_builder: RequestBuilder, thinking: Thinking) -> Self {
        let (draft, began_in) = (
            Draft::new(thinking, request_builder.may_ask_again()),
            request_builder.session().map(Into::into),
        );
        let asking = Asking {
            request_builder,
            form: RequestKind::Initial,
            text: None,
            choices: None,
            silent: String::new(),
            has_output: false,
        };
        Self {
            stored,
            draft,
            usage: Usage::default(),
            phase: Phase::Asking(asking.into()),
            context_trim: None,
            began_in,
            warned: false,
            held: false,
        }
    }

    /// A turn that an earlier actor left open. It may emit nothing until its end, with the epoch, is stored.
    pub fn recovered(stored: Arc<Message>, checkpoints: &[Part], cause: Cause, thinking: Thinking) -> Self {
        let draft = Draft::recovered(checkpoints, thinking);
        let (status, error) = match cause {
            Cause::Restart => (Status::Interrupted, None),
            Cause::Panic => (Status::Failed, Some(TurnError::internal())),
        };
        let answer =
            Box::new(Message { status, error, parts: draft.final_parts(None), ..Message::clone(&stored) });
        Self {
            stored,
            draft,
            usage: Usage::default(),
            phase: Phase::Over(answer),
            context_trim: None,
            began_in: None,
            warned: true,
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

    /// The answer as viewers have seen it.
    pub fn answer(&self) -> Message {
        Message { parts: self.draft.parts(), usage: self.usage.known(), ..Message::clone(&self.stored) }
    }

    /// The answer as it is to be stored, once the turn is over.
    pub fn ending(&self) -> Option<&Message> {
        if let Phase::Over(answer) = &self.phase { Some(answer) } else { None }
    }

    /// What to ask the provider now.
    pub fn request(&self, session: Option<Session>) -> Option<ProviderRequest> {
        let Phase::Asking(asking) = &self.phase else { return None };
        Some(asking.request_builder.request(asking.form, asking.text.as_deref().unwrap_or_default(), session))
    }

    pub fn write(&mut self, channel: Channel, text: &str, event_log: &mut EventLog) {
        let Phase::Asking(asking) = &mut self.phase else { return };
        asking.has_output = true;
        match (asking.form, channel) {
            (RequestKind::Initial, _) => {
                self.draft.append(channel, text, |event| event_log.emit(Some(self.stored.turn), event))
            }
            (_, Channel::Text) => asking.silent.push_str(text),
            (_, Channel::Reasoning) => {}
        }
    }

    pub fn tool(&mut self, step: ToolStep, event_log: &mut EventLog) {
        if let Phase::Asking(asking) = &mut self.phase {
            asking.has_output = true;
            event_log.emit(
                Some(self.stored.turn),
                Event::Tool(crate::model::StepView { step: step.clone(), result_cut: false, decision: None }),
            );
            self.draft.report(step);
        }
    }

    pub fn status_update(&self, status_update: StatusUpdate, event_log: &mut EventLog) {
        let event = match status_update {
            StatusUpdate::Queued(text) => Event::Queued { text: text.into(), message: None },
            StatusUpdate::Retrying(text) => Event::Retrying { text: text.into() },
            StatusUpdate::Notice(text) | StatusUpdate::Progress(text) => Event::Notice { text: text.into() },
        };
        event_log.emit(Some(self.turn()), event);
    }

    /// Afterwards the turn is either over or has another [`Self::request`]. An agent that has just
    /// asked a question is not asked again, since it would take that for the answer.
    pub fn call_ended(&mut self, outcome: Outcome, has_asked: bool, event_log: &mut EventLog) {
        self.usage = self.usage.plus(outcome.usage);
        let (turn, Phase::Asking(asking)) = (Some(self.stored.turn), &mut self.phase) else { return };
        self.draft.show_rest(|event| event_log.emit(turn, event));
        let mut notice = |text: &str| event_log.emit(turn, Event::Notice { text: text.into() });
        let had_output = std::mem::take(&mut asking.has_output);
        if let (false, Err(failure)) = (had_output, &outcome.end)
            && let Some(told) = asking.request_builder.shrink(asking.form, failure, outcome.overflow)
        {
            return notice(&told);
        }

        let written = outcome.text.unwrap_or_else(|| match asking.form {
            RequestKind::Initial => self.draft.text().to_owned(),
            _ => std::mem::take(&mut asking.silent),
        });
        let stop = match (asking.form, outcome.end) {
            (_, Ok(Stop::Aborted)) => {
                self.stop(Status::Cancelled);
                return;
            }
            (RequestKind::Initial, Err(failure)) => return self.finish(Status::Failed, false, Some(failure)),
            (RequestKind::Continuation, Err(failure)) => {
                notice(&format!("The rest of the answer could not be fetched. {failure}"));
                return self.finish(Status::Done, true, None);
            }
            (RequestKind::Rewrite, Ok(Stop::Done)) if !written.trim().is_empty() => {
                asking.text = None;
                Stop::Done
            }
            (RequestKind::Rewrite, _) => {
                notice("The timestamps could not be added, so the notes stand as they were.");
                return self.finish(Status::Done, false, None);
            }
            (_, Ok(stop)) => stop,
        };
        self.context_trim = Some(asking.request_builder.context_trim.clone());
        let mut text = asking.text.take().unwrap_or_default() + &written;
        if let Some((reply, choices)) =
            turn::split_choices(&text).filter(|_| asking.request_builder.may_ask_again())
        {
            (text, asking.choices) = (reply.to_owned(), Some(choices));
        }
        let next = turn::after_answer(
            &asking.request_builder,
            asking.form,
            stop,
            &text,
            self.draft.has_tools() || asking.choices.is_some(),
        );
        asking.text = Some(text);
        match next {
            Next::Ask(form, told) if !has_asked => {
                notice(told);
                asking.form = form;
            }
            Next::Ask(..) => self.finish(Status::Done, stop == Stop::Length, None),
            Next::Finish { truncated, notice: told } => {
                told.into_iter().for_each(notice);
                self.finish(Status::Done, truncated, None);
            }
        }
    }

    /// Keeps the text so far. Returns `false` if the turn was already over.
    pub fn stop(&mut self, status: Status) -> bool {
        let Phase::Asking(asking) = &self.phase else { return false };
        if asking.has_output {
            self.context_trim = Some(asking.request_builder.context_trim.clone());
        }
        self.finish(status, asking.form == RequestKind::Continuation, None);
        true
    }

    pub fn store_failed(&mut self, event_log: &mut EventLog) {
        if !std::mem::replace(&mut self.warned, true) {
            self.status_update(
                StatusUpdate::Notice("The store is failing. This turn ends once it is saved.".into()),
                event_log,
            );
        }
    }

    fn finish(&mut self, status: Status, truncated: bool, error: Option<TurnError>) {
        let Phase::Asking(asking) = &mut self.phase else { return };
        let (parts, choices) =
            (self.draft.final_parts(asking.text.as_deref()), asking.choices.take().map(Box::new));
        let answer = Message {
            status,
            truncated,
            error,
            parts,
            choices,
            usage: self.usage.known(),
            ..Message::clone(&self.stored)
        };
        self.phase = Phase::Over(answer.into());
    }
}
