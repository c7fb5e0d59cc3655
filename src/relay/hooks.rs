//! What the relay needs from the rest of the server, and the events that it sends to conversations.
//!
//! The directory implements [`ConversationHooks`], so the relay does not depend on the conversation actors.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use crate::model::{ApprovalPolicy, Decision, Pending, TurnId, UserId};
use crate::store::StoreError;

/// The relay's way to reach a card's conversation, and the policy and people that apply to the card.
pub trait ConversationHooks {
    /// Sends `event` to the card's conversation. The future is ready once the conversation has handled it.
    fn notify<'a>(
        &'a self,
        pending: &'a Pending,
        event: CardUpdate,
    ) -> LocalBoxFuture<'a, Result<(), StoreError>>;

    /// The approval policy of the provider that opened the card.
    fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy>;

    /// Whether `user` could allow this card by hand right now.
    fn may_allow<'a>(&'a self, pending: &'a Pending, user: &'a UserId) -> LocalBoxFuture<'a, bool>;

    /// Sends `text` to the card's conversation as a user message. Returns the new turn, or why it was refused.
    fn send_message<'a>(
        &'a self,
        pending: &'a Pending,
        author: UserId,
        text: String,
    ) -> LocalBoxFuture<'a, Result<TurnId, String>>;

    /// Counts a panic that the relay has recovered from, for the server's metrics.
    fn count_panic(&self);
}

/// A change in a card's state. A card is `Opened` at most once, and always ends with `Settled`.
#[derive(Clone)]
pub enum CardUpdate {
    /// The card is stored, and waits for a person. A card that a rule or a grant settles is never opened.
    Opened(Arc<Pending>),
    /// A person, a rule, a grant or the deadline has decided the card. The agent gets the verdict only after
    /// the conversation has handled this event, so the decision is in the answer before its effects are.
    Decided(Arc<Decision>),
    /// The verdict of the last `Decided` event could not be delivered, so the card is undecided again.
    Retracted(Arc<Pending>),
    /// The card is closed. If `decision` differs from an earlier `Decided` event, it replaces that one.
    Settled {
        decision: Arc<Decision>,
        /// Whether people were shown the card, that is, whether an `Opened` event came first.
        shown: bool,
    },
}
