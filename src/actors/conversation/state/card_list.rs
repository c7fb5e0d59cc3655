//! The cards that a conversation knows of. The relay owns them, and reports each change.
//!
//! A question *outlives its turn* if the agent ends the turn without waiting for the reply.

use std::sync::Arc;

use crate::model::{Pending, PendingId, TurnId, UserId};

/// A conversation's cards that are not settled yet. A card can be in both lists.
pub struct CardList {
    /// The cards that subscribers have been shown, oldest first.
    open: Vec<Arc<Pending>>,
    /// The cards of the running turn on which the relay has yet to report. The turn does not end until it has, so
    /// that every decision is in the answer and no event of the turn follows its end.
    awaited: Vec<Arc<Pending>>,
}

impl CardList {
    pub(super) fn new(open: Vec<Arc<Pending>>) -> Self {
        Self { open, awaited: Vec::new() }
    }

    /// Returns the id of every card. An id may come twice.
    pub fn all(&self) -> impl Iterator<Item = PendingId> {
        self.iter().map(|card| card.id)
    }

    /// Returns the cards that must be withdrawn when the running turn ends.
    pub fn ending_with_turn(&self) -> impl Iterator<Item = PendingId> {
        self.awaited.iter().filter(|card| !card.outlives_turn()).map(|card| card.id)
    }

    /// Returns the cards that the messages of `author` have led to.
    pub fn of_author(&self, author: &UserId) -> impl Iterator<Item = PendingId> {
        self.iter().filter(move |card| card.author == *author).map(|card| card.id)
    }

    pub(super) fn open(&self) -> &[Arc<Pending>] {
        &self.open
    }

    pub(super) fn holds_turn_open(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(super) fn is_awaited(&self, id: PendingId) -> bool {
        self.awaited.iter().any(|card| card.id == id)
    }

    /// Returns whether `turn` has asked a question that outlives it. The next user message is then the reply.
    pub(super) fn has_question_for_next_message(&self, turn: TurnId) -> bool {
        self.iter().any(|card| card.turn == turn && card.outlives_turn())
    }

    /// Notes a card that is on its way to the relay.
    pub(super) fn expect(&mut self, card: Arc<Pending>) {
        self.awaited.push(card);
    }

    /// Notes that a card now waits for a person.
    pub(super) fn opened(&mut self, card: Arc<Pending>) {
        if card.outlives_turn() {
            self.awaited.retain(|other| other.id != card.id);
        }
        self.open.retain(|other| other.id != card.id);
        self.open.push(card);
    }

    pub(super) fn settled(&mut self, id: PendingId) {
        self.open.retain(|card| card.id != id);
        self.awaited.retain(|card| card.id != id);
    }

    fn iter(&self) -> impl Iterator<Item = &Arc<Pending>> {
        self.open.iter().chain(&self.awaited)
    }
}
