//! How a protocol shows and withdraws cards on its [`Turn`], and how their verdicts reach the `AgentDriver`
//! that runs the turn. Cards are known here by the agent's own ids.
//!
//! The *policy* is the operator's `deny` and `ask` rules. The *policy check*, `self.watch`, looks for steps that
//! ran under such a rule without an approval, so it must be told which step each approval is about.

use std::future::poll_fn;
use std::task::{Context, Poll};

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{CardEvent, Turn};
use crate::model::{CardContent, CardSubject};

/// The most cards that one turn may have waiting. Further cards are denied unseen.
const MAX_OPEN_CARDS: usize = 256;

impl Turn<'_> {
    /// Shows `card` to a person, unless the card `id` is already shown. The step that an approval is about
    /// is found by its command; prefer [`Turn::ask_about`] where the agent names the step.
    pub fn ask(&self, id: &str, card: CardContent) {
        let card = self.watch.borrow_mut().pair_approval(id, None, card);
        self.show(id, card);
    }

    /// As [`Turn::ask`], for an approval of the step that is, or will be, reported as `step`.
    pub fn ask_about(&self, step: &str, id: &str, card: CardContent) {
        let card = self.pair_with_step(step, id, card);
        self.show(id, card);
    }

    /// Pairs the approval `id` with `step` without showing it yet, so that the policy check does not report
    /// the step as run without asking. Returns the card to give to [`Turn::show`] later.
    pub fn pair_with_step(&self, step: &str, id: &str, card: CardContent) -> CardContent {
        self.watch.borrow_mut().pair_approval(id, Some(step), card)
    }

    /// Shows a card as [`Turn::ask`] does, but the policy check does not count it for any step.
    pub fn show(&self, id: &str, card: CardContent) {
        let watch = self.watch.borrow();
        let mut state = self.state.borrow_mut();
        // The run has ended, or the card is already shown, or a step has broken the policy and the run will stop.
        if state.closed || state.open_cards.contains_key(id) || watch.has_violation() {
            return;
        }
        // A card under an `ask` rule offers no grant, since a grant would never apply to it.
        let mut card = watch.policy().limit_grants(card);
        if let CardSubject::Approval { command, .. } = &card.subject
            && card.step.is_none()
        {
            card.step = state.steps.find_for_approval(command.as_ref());
        }
        if let Some(step) = &card.step {
            state.steps.mark_has_approval(step);
        }
        let (verdict_sender, deliveries) = mpsc::channel(1);
        state.open_cards.insert(id.to_owned(), deliveries);
        // `admit` counts the text against the answer's size limit. Past either limit the sender is dropped here,
        // which denies the card.
        if state.open_cards.len() <= MAX_OPEN_CARDS && state.activity.admit(card.text.len()) {
            self.sink.borrow_mut().ask(card, verdict_sender);
        }
    }

    /// Withdraws the card `id`, on which the agent no longer waits.
    pub fn withdraw(&self, id: &str) {
        self.retain_cards(|open_id| open_id != id);
    }

    /// Withdraws every card whose id `keep` rejects.
    pub fn retain_cards(&self, keep: impl Fn(&str) -> bool) {
        let mut state = self.state.borrow_mut();
        let count_before = state.open_cards.len();
        state.open_cards.retain(|id, _| keep(id));
        if state.open_cards.len() < count_before {
            // An agent that asks for one approval at a time can only now ask about its next step, so the policy
            // check gives it more time to do so.
            self.watch.borrow_mut().restart_deadlines(Instant::now());
        }
        // Restarts the clock that limits how long the agent may be silent.
        state.activity.record_progress();
    }

    /// Waits until a card is decided, or is dropped without a verdict. Returns `None` once the turn is
    /// closed.
    ///
    /// It must be polled by the task that reports to this turn, and after the reporting future, since
    /// nothing wakes it for a new card or for the close.
    pub(in crate::protocols::agents) async fn next_card_event(&self) -> Option<CardEvent> {
        let event = poll_fn(|cx| self.poll_cards(cx)).await?;
        if event.delivery.is_none() {
            self.withdraw(&event.id);
        } else {
            // The card stays open until the agent has taken the verdict.
            self.progressed();
        }
        Some(event)
    }

    fn poll_cards(&self, cx: &mut Context<'_>) -> Poll<Option<CardEvent>> {
        let mut state = self.state.borrow_mut();
        for (id, deliveries) in &mut state.open_cards {
            if let Poll::Ready(delivery) = deliveries.poll_recv(cx) {
                return Poll::Ready(Some(CardEvent { id: id.clone(), delivery }));
            }
        }
        if state.closed { Poll::Ready(None) } else { Poll::Pending }
    }
}
