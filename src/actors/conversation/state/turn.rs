//! The running turn, from its first output to its end.

use std::sync::Arc;

use super::{State, TurnContext};
use crate::actors::conversation::change::{Change, Step};
use crate::actors::conversation::draft::Mark;
use crate::actors::conversation::running::Running;
use crate::model::{
    CardContent, Channel, ContextTrim, Message, Outcome, Pending, PendingId, ProviderRequest, Session,
    Status, StatusUpdate, ToolStep, TurnId,
};
use crate::store::Write;
use crate::turn;

impl State {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Just after loading: the answer that was left open, and the size of the text before it.
    pub fn recovered(&self) -> Option<(&Message, usize)> {
        Some((self.running.as_ref()?.ending()?, self.branch.iter().map(|message| message.text().len()).sum()))
    }

    /// The running turn is over, but not yet stored as such.
    pub fn is_ending(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.ending().is_some())
    }

    /// The end of the running turn if it is over, else the start of the next if none is running.
    pub fn due(&self, setting: &TurnContext) -> Option<Change> {
        match &self.running {
            Some(running) if running.held || self.cards.holds_turn() => None,
            Some(running) => self.end(running),
            None => self.start_next(setting),
        }
    }

    fn end(&self, running: &Running) -> Option<Change> {
        let (mut answer, mut conversation) = (running.ending()?.clone(), self.record());
        let session = answer.provider.as_ref().and_then(|provider| conversation.sessions.get(provider));
        answer.session = session
            .filter(|session| session.last_turn == Some(answer.turn))
            .map(|session| session.id.clone());
        // A session that replaced a lost one has had only what the lost one lacked.
        answer.backfilled &= running.began_in.is_none() || running.began_in == answer.session;
        conversation.backfill &= !(answer.backfilled && turn::has_turn(&answer, answer.session.as_deref()));
        if let Some(fit) = running.context_trim.clone().filter(ContextTrim::leaves_out_anything) {
            conversation.context_trim = Some(fit);
        }
        let step = Step::End { answer: answer.into(), checkpointed: running.draft.is_checkpointed() };
        Some(Change { conversation, step, attachments: Vec::new() })
    }

    /// The provider and the request, if the running turn has something to ask.
    pub fn request(&self) -> Option<(Arc<str>, ProviderRequest)> {
        let running = self.running.as_ref()?;
        let provider = running.stored().provider.clone()?;
        let request = running.request(self.conversation.sessions.get(&provider).cloned())?;
        Some((provider, request))
    }

    /// Ends the running turn, or only `turn` if that is given. Returns the turn that it ended.
    pub fn stop(&mut self, turn: Option<TurnId>, status: Status) -> Option<TurnId> {
        let running =
            self.running.as_mut().filter(|running| turn.is_none_or(|turn| turn == running.turn()))?;
        running.stop(status).then(|| running.turn())
    }

    pub fn write(&mut self, channel: Channel, text: &str) {
        self.running.iter_mut().for_each(|running| running.write(channel, text, &mut self.event_log));
    }

    pub fn tool(&mut self, step: ToolStep) {
        if let Some(running) = &mut self.running {
            running.tool(step, &mut self.event_log);
        }
    }

    pub fn status_update(&mut self, status_update: StatusUpdate) {
        if let Some(running) = &self.running {
            running.status_update(status_update, &mut self.event_log);
        }
    }

    pub fn call_ended(&mut self, outcome: Outcome) {
        if let Some(running) = &mut self.running {
            let has_asked = self.cards.has_parting_question(running.turn());
            running.call_ended(outcome, has_asked, &mut self.event_log);
        }
    }

    pub fn store_failed(&mut self) {
        self.running.iter_mut().for_each(|running| running.store_failed(&mut self.event_log));
    }

    pub fn checkpoint(&mut self) -> Option<(Write, (TurnId, Mark))> {
        let running = self.running.as_mut()?;
        let (parts, mark) = running.draft.unsaved()?;
        Some((Write::default().checkpoint(self.conversation.id, mark.number, &parts), (running.turn(), mark)))
    }

    pub fn checkpointed(&mut self, (turn, mark): (TurnId, Mark)) {
        if let Some(running) = self.running.as_mut().filter(|running| running.turn() == turn) {
            running.draft.saved(mark);
        }
    }

    /// For the running turn's provider, which may no longer be the conversation's.
    pub fn keep_session(&self, session: Session) -> Option<Change> {
        let (answer, mut change) = (self.running.as_ref()?.stored(), self.change(Step::Session));
        change
            .conversation
            .sessions
            .insert(answer.provider.clone()?, Session { last_turn: Some(answer.turn), ..session });
        Some(change)
    }

    /// A cancelled turn's run has stopped, so the next turn need not stop whatever runs by then.
    pub fn note_stopped(&self, stopped: &Session) -> Option<Change> {
        let mut change = self.change(Step::Session);
        change.conversation.sessions.values_mut().find(|session| session.id == stopped.id)?.run = None;
        (stopped.run.is_none() && self.running.is_none()).then_some(change)
    }

    /// Makes the running turn's request, for the relay to open.
    pub fn expect_request(&mut self, ask: CardContent) -> Option<Arc<Pending>> {
        let Message { turn, author, provider, .. } = self.running.as_ref()?.stored().clone();
        let (id, conversation, parent, owner) = (
            PendingId::generate(),
            self.conversation.id,
            self.conversation.parent,
            self.conversation.owner.clone(),
        );
        let pending =
            Arc::new(Pending { id, conversation, parent, owner, turn, author, provider: provider?, ask });
        self.cards.expect(pending.clone());
        Some(pending)
    }

    /// The provider and the user's message of the running turn, if it has just succeeded.
    pub fn succeeded(&self) -> Option<(Arc<str>, Arc<Message>)> {
        let answer = self.running.as_ref()?.ending().filter(|answer| answer.status == Status::Done)?;
        answer
            .provider
            .clone()
            .zip(self.branch.iter().rfind(|message| Some(message.id) == answer.parent).cloned())
    }

    pub fn hold_end(&mut self, held: bool) {
        self.running.iter_mut().for_each(|running| running.held = held);
    }
}
