//! What a conversation does when an agent asks for a card, and when the relay reports on one.
//!
//! A report about the running turn changes its draft, the answer in progress. A report about a turn that has ended,
//! such as the reply to a question that outlived its turn, changes the stored answer.

use std::sync::Arc;

use super::change::{CardChange, Change, ChangeKind};
use super::conversation::State;
use super::decisions::{self, NamedDecision};
use super::draft::Draft;
use super::events::EventSink;
use crate::model::{Card, CardContent, Decision, Event, Message, Pending, PendingId, Role, TurnId, UserId};
use crate::relay::CardUpdate;

impl State {
    /// Creates a card of the running turn, for the driver to give to the relay.
    pub fn expect_card(&mut self, content: CardContent) -> Option<Arc<Pending>> {
        // `stored` is the running answer's record, as it was committed when the turn started.
        let answer = &self.running.as_ref()?.stored;
        let card = Arc::new(Pending {
            id: PendingId::generate(),
            conversation: self.conversation.id,
            // Set if this conversation is a thread: the conversation that it belongs to.
            parent: self.conversation.parent,
            owner: self.conversation.owner.clone(),
            turn: answer.turn,
            author: answer.author.clone(),
            provider: answer.provider.clone()?,
            ask: content,
        });
        self.cards.expect(card.clone());
        Some(card)
    }

    /// Returns the turn that `event` is about, if that turn has ended. [`State::card_changed`] needs its answer.
    pub fn ended_turn_of(&self, event: &CardUpdate) -> Option<TurnId> {
        let turn = card_of(event).turn;
        let is_running = self.running.as_ref().is_some_and(|running| running.stored.turn == turn);
        if is_running { None } else { Some(turn) }
    }

    /// Returns the change for a report from the relay. `ended_answer` is the answer of the turn that
    /// [`State::ended_turn_of`] returned, if it returned one.
    pub fn card_changed(
        &self,
        event: CardUpdate,
        ended_answer: Option<&Message>,
        name_of: impl Fn(&UserId) -> Option<Arc<str>>,
    ) -> Change {
        let decider_name = decision_of(&event).and_then(|decision| name_of(decision.by.as_ref()?));
        let mut change = CardChange { event, decider_name, amended_answer: None };
        if let Some(answer) = ended_answer.filter(|message| message.role == Role::Assistant) {
            // `thinking` is how the conversation shows reasoning. `|_| {}` discards the draft's events.
            let mut draft = Draft::from_stored(&answer.parts, self.conversation.thinking);
            record(&mut draft, &change, |_| {});
            let parts = draft.final_parts(None);
            if parts != answer.parts {
                change.amended_answer = Some(Arc::new(Message { parts, ..answer.clone() }));
            }
        }
        self.change(ChangeKind::Card(change))
    }

    /// Puts a stored decision on the turn that a crash left open, whose checkpoints may be older than it.
    pub fn recover_decision(&mut self, decision: &NamedDecision) {
        if let Some(running) = &mut self.running {
            decisions::record_decision(&mut running.draft, decision, |_| {});
        }
    }

    /// Makes a stored report from the relay take effect, and announces it.
    pub(super) fn apply_card(&mut self, change: CardChange, events: &mut impl EventSink) {
        let turn = card_of(&change.event).turn;
        if let Some(running) = self.running.as_mut().filter(|running| running.stored.turn == turn) {
            if running.is_over() {
                // The event that ends the turn comes next, and has the whole answer.
                record(&mut running.draft, &change, |_| {});
            } else {
                record(&mut running.draft, &change, |event| events.emit(Some(turn), event));
            }
        }
        match change.event {
            CardUpdate::Opened(card) => {
                events.emit(Some(turn), Event::Pending { pending: Card::from(&*card) });
                self.cards.opened(card);
            }
            CardUpdate::Settled { decision, shown } => {
                // `request` is the card.
                let id = decision.request.id;
                // No event of a turn follows its end, so the event for a card that outlived its turn names none.
                let open_turn = self.cards.is_awaited(id).then_some(turn);
                // A card that a rule or a grant settled was never shown, so subscribers get only a line of progress.
                if shown {
                    events.emit(
                        open_turn,
                        Event::Settled { id, outcome: decision.outcome, by: decision.by.clone() },
                    );
                } else if let Some(text) = decisions::describe_automatic(&decision) {
                    events.emit(open_turn, Event::progress(text));
                }
                self.cards.settled(id);
            }
            // The card is not closed yet: its verdict is on its way to the agent, or could not be delivered.
            CardUpdate::Decided(_) | CardUpdate::Retracted(_) => {}
        }
        if let Some(answer) = change.amended_answer {
            let is_on_branch = self.replace_message(answer);
            if is_on_branch {
                self.announce_branch(events);
            }
        }
    }
}

/// Records a report from the relay in the draft of its card's answer.
fn record(draft: &mut Draft, change: &CardChange, emit: impl FnMut(Event)) {
    match &change.event {
        CardUpdate::Opened(card) => decisions::record_opened(draft, card, emit),
        CardUpdate::Decided(decision) | CardUpdate::Settled { decision, .. } => {
            let named = NamedDecision { decision, decider_name: change.decider_name.clone() };
            decisions::record_decision(draft, &named, emit);
        }
        CardUpdate::Retracted(card) => decisions::retract_decision(draft, card, emit),
    }
}

fn card_of(event: &CardUpdate) -> &Pending {
    match event {
        CardUpdate::Opened(card) | CardUpdate::Retracted(card) => card,
        CardUpdate::Decided(decision) | CardUpdate::Settled { decision, .. } => &decision.request,
    }
}

fn decision_of(event: &CardUpdate) -> Option<&Decision> {
    match event {
        CardUpdate::Decided(decision) | CardUpdate::Settled { decision, .. } => Some(decision),
        CardUpdate::Opened(_) | CardUpdate::Retracted(_) => None,
    }
}
