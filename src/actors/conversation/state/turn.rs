//! How the running turn advances: the inputs that it takes, and what the driver must do next.

use std::sync::Arc;

use super::change::{Change, ChangeKind};
use super::conversation::State;
use super::draft::Mark;
use super::events::EventSink;
use super::running_turn::{Phase, RunningTurn, TurnInput};
use crate::model::{Message, Part, ProviderRequest, Session, Status, TurnId};
use crate::turn;

/// What the driver must do next.
pub enum Action {
    /// Nothing, until another input or command comes.
    Wait,
    /// Call this provider, after passing in [`TurnInput::CallStarted`].
    Call { provider: Arc<str>, request: Box<ProviderRequest> },
    /// Store and apply this change, which ends the running turn.
    End(Box<Change>),
    /// Store and apply [`State::start_queued`].
    StartQueued,
}

/// The parts of the running answer that are new or have changed since its last stored checkpoint.
pub struct Checkpoint {
    pub turn: TurnId,
    pub parts: Vec<Part>,
    /// To pass back in [`TurnInput::CheckpointStored`].
    pub mark: Mark,
}

impl State {
    /// Passes an input to the running turn. With no running turn it is dropped.
    pub fn handle(&mut self, input: TurnInput, events: &mut impl EventSink) {
        if let Some(running) = &mut self.running {
            running.handle(input, &self.cards, events);
        }
    }

    /// Says what must happen next. It says the same until the state changes, so a failed commit is simply retried.
    pub fn next_action(&self) -> Action {
        let Some(running) = &self.running else {
            return if self.queue.is_empty() { Action::Wait } else { Action::StartQueued };
        };
        match &running.phase {
            Phase::CallingModel(calls) if calls.is_in_flight => Action::Wait,
            Phase::CallingModel(calls) => {
                // The turn keeps its own provider, even if the conversation has been given another since.
                // `stored` is the answer's record, as it was committed when the turn started.
                let provider = running.stored.provider.clone().unwrap_or_default();
                let session = self.conversation.sessions.get(&provider).cloned();
                Action::Call { provider, request: Box::new(calls.request(session)) }
            }
            // The end waits until the agent's session has its title, and the relay has reported on the turn's cards.
            Phase::Over(ending) if ending.awaits_title || self.cards.holds_turn_open() => Action::Wait,
            Phase::Over(ending) => Action::End(Box::new(self.end(running, running.final_answer(ending)))),
        }
    }

    /// Returns the change that ends the turn with `answer`, and keeps what later turns need to know of it.
    fn end(&self, running: &RunningTurn, mut answer: Message) -> Change {
        let mut record = self.conversation.clone();
        let session = answer.provider.as_ref().and_then(|provider| record.sessions.get(provider));
        let session_with_turn = session.filter(|session| session.last_turn == Some(answer.turn));
        answer.session = session_with_turn.map(|session| session.id.clone());
        // A backfill is a transcript of the turns that the agent's session lacked when this turn began. If the agent
        // had lost that session and made a new one, the new one still lacks the other turns.
        if running.first_session.is_some() && running.first_session != answer.session {
            answer.backfilled = false;
        }
        if answer.backfilled && turn::session_has_turn(&answer, answer.session.as_deref()) {
            record.backfill = false;
        }
        // Later turns leave out of their requests what this one had to leave out in order to fit.
        if let Some(trim) = &running.accepted_trim
            && trim.leaves_out_anything()
        {
            record.context_trim = Some(trim.clone());
        }
        let has_checkpoints = running.draft.has_checkpoints();
        Change::new(record, ChangeKind::End { answer: answer.into(), has_checkpoints })
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Returns whether the running turn is over, but its end is not stored yet.
    pub fn is_ending(&self) -> bool {
        self.running.as_ref().is_some_and(RunningTurn::is_over)
    }

    /// Ends the running turn with `status`. If `only` is given, a different turn is left alone.
    ///
    /// Returns the turn that was ended, if any.
    pub fn stop(&mut self, only: Option<TurnId>, status: Status) -> Option<TurnId> {
        let running = self.running.as_mut()?;
        let turn = running.stored.turn;
        if running.is_over() || only.is_some_and(|only| only != turn) {
            return None;
        }
        running.stop(status);
        Some(turn)
    }

    /// Returns the running answer, as far as its events have gone.
    pub fn answer_so_far(&self) -> Option<Message> {
        self.running.as_ref().map(RunningTurn::answer_so_far)
    }

    /// Returns the bytes of text in the loaded branch, not counting the running answer.
    pub fn history_text_len(&self) -> usize {
        self.branch.iter().map(|message| message.text_len()).sum()
    }

    /// Returns the provider and the user message of the running turn, if it has just succeeded.
    pub fn succeeded_turn(&self) -> Option<(Arc<str>, &Message)> {
        let running = self.running.as_ref()?;
        if !matches!(&running.phase, Phase::Over(ending) if ending.status == Status::Done) {
            return None;
        }
        let user_message = self.branch.iter().rfind(|message| Some(message.id) == running.stored.parent)?;
        Some((running.stored.provider.clone()?, user_message))
    }

    /// Returns whether the running answer has anything that no stored checkpoint holds.
    pub fn needs_checkpoint(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.draft.has_unsaved())
    }

    /// Returns the next checkpoint. If it is not stored, the one after it holds the same parts again.
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        let running = self.running.as_mut()?;
        let (parts, mark) = running.draft.checkpoint()?;
        Some(Checkpoint { turn: running.stored.turn, parts, mark })
    }

    /// Returns the change that records the agent session of the running turn.
    pub fn record_session(&self, session: Session) -> Option<Change> {
        let answer = &self.running.as_ref()?.stored;
        let session = Session { last_turn: Some(answer.turn), ..session };
        let mut change = self.change(ChangeKind::Session);
        change.conversation.sessions.insert(answer.provider.clone()?, session);
        Some(change)
    }

    /// Returns the change that records that a cancelled turn's run has stopped.
    ///
    /// Without it the next turn would stop whatever the session is running by then.
    pub fn record_stopped_run(&self, reported: &Session) -> Option<Change> {
        // A session's `run` is set for as long as the agent may be working on a prompt.
        if reported.run.is_some() || self.is_running() {
            return None;
        }
        let mut change = self.change(ChangeKind::Session);
        let session = change.conversation.sessions.values_mut().find(|session| session.id == reported.id)?;
        session.run = None;
        Some(change)
    }
}
