//! The turn in progress: its phases, and when it calls the provider again.
//!
//! A turn is in [`Phase::CallingModel`] for one call or several, and then in [`Phase::Over`] until its end is
//! stored. The answer itself is in the [`Draft`], which no phase owns, so a decision can land on it in any phase.
//!
//! A further call is a *continuation* of an answer that was cut for length, a *rewrite* of notes on a video to add
//! timestamps, or the same call with less history. *Choices* are replies that the model offers the person as buttons.

use std::sync::Arc;

use super::card_list::CardList;
use super::draft::{Draft, Mark};
use super::events::EventSink;
use crate::model::{
    Channel, Choices, ContextTrim, Event, Message, Outcome, Part, ProviderRequest, Session, Signature,
    Status, StatusUpdate, Stop, Thinking, ToolStep, TurnError, TurnId, Usage,
};
use crate::turn::{self, Next, RequestBuilder, RequestKind};

const STORE_IS_FAILING: &str = "The store is failing. This turn ends once it is saved.";
const REWRITE_FAILED: &str = "The timestamps could not be added, so the notes stand as they were.";

/// Why a turn was left open in the store.
#[derive(Clone, Copy, Debug)]
pub enum OpenTurnCause {
    /// The process that ran the turn stopped, or lost the conversation's lease.
    Restart,
    /// The conversation's actor panicked.
    Panic,
}

/// Something that happens to the running turn, and needs no commit to take effect.
pub enum TurnInput<'a> {
    /// The driver has begun the call that was due.
    CallStarted,
    /// One token or several.
    Written(Channel, &'a str),
    /// The vendor's signature of the reasoning so far.
    Signature(Box<Signature>),
    /// An image, as a `data:` URL.
    Image(Arc<str>),
    Tool(ToolStep),
    Status(StatusUpdate),
    CallEnded(Outcome),
    /// The agent's session is being given a title. The turn's end waits for [`TurnInput::TitleEnded`].
    TitleStarted,
    TitleEnded,
    /// The store has this turn's answer up to the point that the mark names.
    CheckpointStored(TurnId, Mark),
    /// The store has refused the turn's end.
    StoreFailed,
}

/// A turn from the commit of its start until the commit of its end.
pub struct RunningTurn {
    /// The answer as the store has it: empty and streaming.
    pub stored: Arc<Message>,
    pub draft: Draft,
    pub phase: Phase,
    /// What was left out of the latest request that the provider accepted.
    pub accepted_trim: Option<ContextTrim>,
    /// The id of the agent's session when the turn began.
    pub first_session: Option<String>,
    /// The sum over the turn's calls.
    usage: Usage,
    /// Whether to tell subscribers if the store fails. They are told once.
    may_report_store_failure: bool,
}

/// What a running turn is doing.
pub enum Phase {
    /// A call to the provider is due or in flight.
    CallingModel(Box<ModelCalls>),
    /// The answer is complete, and its end waits to be stored.
    Over(Box<TurnEnding>),
}

/// What a turn carries from one call to the next.
pub struct ModelCalls {
    pub is_in_flight: bool,
    request_builder: RequestBuilder,
    /// What the current call asks for.
    kind: RequestKind,
    /// Whether the current call has had any output. If it has, it is never made again.
    has_output: bool,
    /// The text of a continuation or a rewrite. It is not streamed, because it is dropped if that call fails.
    unstreamed_text: String,
    /// The answer's text as of the last call that ended well.
    text: Option<String>,
    choices: Option<Choices>,
}

/// How a turn ended.
pub struct TurnEnding {
    pub status: Status,
    /// Whether the end must wait until the agent's session has been given its title.
    pub awaits_title: bool,
    is_truncated: bool,
    error: Option<TurnError>,
    /// The text that replaces the streamed one.
    text: Option<String>,
    choices: Option<Choices>,
}

impl TurnEnding {
    fn new(status: Status) -> Self {
        Self { status, awaits_title: false, is_truncated: false, error: None, text: None, choices: None }
    }

    fn failed(error: TurnError) -> Self {
        Self { error: Some(error), ..Self::new(Status::Failed) }
    }
}

impl ModelCalls {
    /// Builds the request of the current call. `session` is the agent's, as it is now.
    pub fn request(&self, session: Option<Session>) -> ProviderRequest {
        self.request_builder.request(self.kind, self.text.as_deref().unwrap_or_default(), session)
    }

    /// Adds what a call has written to the text, and takes any offered choices off its end.
    fn extend_text(&mut self, written: String) {
        let mut text = match self.text.take() {
            Some(earlier) => earlier + &written,
            None => written,
        };
        if self.request_builder.may_send_more_requests()
            && let Some((reply, choices)) = turn::split_offered_replies(&text)
        {
            text = reply.to_owned();
            self.choices = Some(choices);
        }
        self.text = Some(text);
    }
}

impl RunningTurn {
    /// Creates a turn whose first call is due. `thinking` is how the conversation shows reasoning.
    pub fn new(stored: Arc<Message>, request_builder: RequestBuilder, thinking: Thinking) -> Self {
        let mut draft = Draft::new(thinking);
        // The same turns that may make further calls may offer choices. A thread's do neither.
        if request_builder.may_send_more_requests() {
            draft.hide_choices();
        }
        let first_session = request_builder.session().map(String::from);
        let calls = ModelCalls {
            is_in_flight: false,
            request_builder,
            kind: RequestKind::Initial,
            has_output: false,
            unstreamed_text: String::new(),
            text: None,
            choices: None,
        };
        Self {
            stored,
            draft,
            phase: Phase::CallingModel(Box::new(calls)),
            accepted_trim: None,
            first_session,
            usage: Usage::default(),
            may_report_store_failure: true,
        }
    }

    /// Creates the turn that an earlier actor left open, with what its checkpoints hold. It is over.
    pub fn recovered(
        stored: Arc<Message>,
        checkpoints: &[Part],
        cause: OpenTurnCause,
        thinking: Thinking,
    ) -> Self {
        let ending = match cause {
            OpenTurnCause::Restart => TurnEnding::new(Status::Interrupted),
            OpenTurnCause::Panic => TurnEnding::failed(TurnError::internal()),
        };
        Self {
            stored,
            draft: Draft::from_stored(checkpoints, thinking),
            phase: Phase::Over(Box::new(ending)),
            accepted_trim: None,
            first_session: None,
            usage: Usage::default(),
            // No event may go out before the first commit has stored the epoch of its id.
            may_report_store_failure: false,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over(_))
    }

    /// Returns the answer as far as its events have gone.
    pub fn answer_so_far(&self) -> Message {
        Message { parts: self.draft.parts(), usage: self.usage.known(), ..Message::clone(&self.stored) }
    }

    /// Returns the answer as it is to be stored.
    pub fn final_answer(&self, ending: &TurnEnding) -> Message {
        Message {
            status: ending.status,
            truncated: ending.is_truncated,
            error: ending.error.clone(),
            parts: self.draft.final_parts(ending.text.as_deref()),
            choices: ending.choices.clone().map(Box::new),
            usage: self.usage.known(),
            ..Message::clone(&self.stored)
        }
    }

    pub fn handle(&mut self, input: TurnInput, cards: &CardList, events: &mut impl EventSink) {
        let turn = self.stored.turn;
        let mut emit = |event: Event| events.emit(Some(turn), event);
        match (input, &mut self.phase) {
            (TurnInput::CallStarted, Phase::CallingModel(calls)) => {
                calls.is_in_flight = true;
                calls.has_output = false;
            }
            (TurnInput::Written(channel, text), Phase::CallingModel(calls)) => {
                calls.has_output = true;
                if calls.kind == RequestKind::Initial {
                    self.draft.write(channel, text, emit);
                } else if channel == Channel::Text {
                    calls.unstreamed_text.push_str(text);
                }
            }
            (TurnInput::Signature(signature), Phase::CallingModel(calls)) => {
                calls.has_output = true;
                // The reasoning of a continuation or a rewrite is not kept, so neither is its signature.
                if calls.kind == RequestKind::Initial {
                    self.draft.sign(signature);
                }
            }
            (TurnInput::Image(url), Phase::CallingModel(calls)) => {
                calls.has_output = true;
                self.draft.add_image(url, emit);
            }
            (TurnInput::Tool(step), Phase::CallingModel(calls)) => {
                calls.has_output = true;
                self.draft.report_step(step, emit);
            }
            (TurnInput::Status(update), _) => match update {
                StatusUpdate::Queued(text) => emit(Event::Queued { text: text.into(), message: None }),
                StatusUpdate::Retrying(text) => emit(Event::Retrying { text: text.into() }),
                StatusUpdate::Progress(text) => emit(Event::progress(text)),
                StatusUpdate::Notice(text) => self.draft.add_notice(&text, emit),
            },
            (TurnInput::CallEnded(outcome), _) => {
                self.usage = self.usage.plus(outcome.usage);
                self.end_call(outcome, cards, emit);
            }
            (TurnInput::TitleStarted, Phase::Over(ending)) => ending.awaits_title = true,
            (TurnInput::TitleEnded, Phase::Over(ending)) => ending.awaits_title = false,
            (TurnInput::CheckpointStored(saved_turn, mark), _) if saved_turn == turn => {
                self.draft.saved(mark);
            }
            (TurnInput::StoreFailed, _) if self.may_report_store_failure => {
                self.may_report_store_failure = false;
                emit(Event::progress(STORE_IS_FAILING));
            }
            // The input came too late for its phase, as a token does after a cancel.
            _ => {}
        }
    }

    /// Adds a notice to the answer.
    pub fn add_notice(&mut self, text: &str, events: &mut impl EventSink) {
        self.draft.add_notice(text, |event| events.emit(Some(self.stored.turn), event));
    }

    /// Ends the turn before its calls have, keeping the answer so far.
    pub fn stop(&mut self, status: Status) {
        let Phase::CallingModel(calls) = &self.phase else { return };
        if calls.has_output {
            self.accepted_trim = Some(calls.request_builder.context_trim.clone());
        }
        let is_truncated = calls.kind == RequestKind::Continuation;
        self.finish(TurnEnding { is_truncated, ..TurnEnding::new(status) });
    }

    /// Emits the deltas that must come just before the event that ends the turn.
    pub fn close(mut self, events: &mut impl EventSink) {
        self.draft.close(|event| events.emit(Some(self.stored.turn), event));
    }

    /// Takes a call's outcome. Afterwards the turn is over, or another call is due.
    fn end_call(&mut self, outcome: Outcome, cards: &CardList, mut emit: impl FnMut(Event)) {
        let Phase::CallingModel(calls) = &mut self.phase else { return };
        calls.is_in_flight = false;
        let had_output = std::mem::take(&mut calls.has_output);
        self.draft.release_held_text(&mut emit);

        // If the request was rejected and can be made smaller, the same call is due again. `overflow` is set if it was
        // rejected for its size.
        if !had_output
            && let Err(error) = &outcome.end
            && let Some(notice) = calls.request_builder.shrink(calls.kind, error, outcome.overflow)
        {
            return self.draft.add_notice(&notice, emit);
        }

        let written = match (outcome.text, calls.kind) {
            (Some(final_text), _) => final_text,
            (None, RequestKind::Initial) => self.draft.streamed_text(),
            (None, _) => std::mem::take(&mut calls.unstreamed_text),
        };
        let stop = match (calls.kind, outcome.end) {
            // The agent's run was cancelled, by greenroom or in the agent's own interface.
            (_, Ok(Stop::Aborted)) => return self.stop(Status::Cancelled),
            (RequestKind::Initial, Err(error)) => return self.finish(TurnEnding::failed(error)),
            (RequestKind::Continuation, Err(error)) => {
                self.draft.add_notice(&format!("The rest of the answer could not be fetched. {error}"), emit);
                return self.finish(TurnEnding { is_truncated: true, ..TurnEnding::new(Status::Done) });
            }
            (RequestKind::Rewrite, Ok(Stop::Done)) if !written.trim().is_empty() => {
                // A rewrite replaces the text, where a continuation extends it.
                calls.text = None;
                Stop::Done
            }
            (RequestKind::Rewrite, _) => {
                self.draft.add_notice(REWRITE_FAILED, emit);
                return self.finish(TurnEnding::new(Status::Done));
            }
            (_, Ok(stop)) => stop,
        };
        self.accepted_trim = Some(calls.request_builder.context_trim.clone());
        calls.extend_text(written);
        self.call_again_or_finish(stop, cards, emit);
    }

    /// Chooses the next phase after a call that ended without an error.
    fn call_again_or_finish(&mut self, stop: Stop, cards: &CardList, mut emit: impl FnMut(Event)) {
        let Phase::CallingModel(calls) = &mut self.phase else { return };
        let text = calls.text.as_deref().unwrap_or_default();
        let has_more_than_text = self.draft.has_steps_or_images() || calls.choices.is_some();
        let is_truncated =
            match turn::after_answer(&calls.request_builder, calls.kind, stop, text, has_more_than_text) {
                // An agent that has just asked a question would mistake a further call for the person's reply. So the
                // turn ends here, as truncated if the model ran out of output.
                Next::Ask(..) if cards.has_question_for_next_message(self.stored.turn) => {
                    stop == Stop::Length
                }
                // `Ask` means another call to the model, of this kind. `progress` tells subscribers why.
                Next::Ask(kind, progress) => {
                    emit(Event::progress(progress));
                    calls.kind = kind;
                    return;
                }
                Next::Finish { truncated, notice } => {
                    if let Some(notice) = notice {
                        self.draft.add_notice(notice, emit);
                    }
                    truncated
                }
            };
        self.finish(TurnEnding { is_truncated, ..TurnEnding::new(Status::Done) });
    }

    /// Moves to [`Phase::Over`], with the text and the choices that the calls have given.
    fn finish(&mut self, mut ending: TurnEnding) {
        if let Phase::CallingModel(calls) = &mut self.phase {
            ending.text = calls.text.take();
            ending.choices = calls.choices.take();
            self.phase = Phase::Over(Box::new(ending));
        }
    }
}
