//! The state of one Hermes run. The code that follows the run and the code that delivers decisions share it.

use std::cell::RefCell;

use tokio::sync::Notify;

use super::approval_queue::ApprovalQueue;
use super::cards::QUESTION_PREFIX;
use super::steps::Steps;
use crate::protocols::agents::turn::Turn;

/// One run of Hermes.
#[derive(Default)]
pub struct Run {
    /// Hermes's id for the run. It is empty until the prompt has been taken.
    pub id: RefCell<String>,
    /// Our copy of the approvals that Hermes waits on, oldest first.
    pub approvals: RefCell<ApprovalQueue>,
    pub steps: RefCell<Steps>,
    /// Notified when a decision may or may not have reached Hermes. The run must then be stopped, since
    /// the next decision could settle the wrong approval.
    pub decision_in_doubt: Notify,
    /// Notified when a step has started or ended, to prompt a read of its arguments and result from the
    /// session that Hermes stores.
    pub steps_changed: Notify,
}

impl Run {
    pub fn id(&self) -> String {
        self.id.borrow().clone()
    }

    /// Shows the oldest approval, and withdraws any other. The oldest is the one that a decision settles.
    pub fn show_oldest_approval(&self, turn: &Turn) {
        let mut approvals = self.approvals.borrow_mut();
        if !approvals.take_oldest_changed() {
            return;
        }
        // Keeps the cards of questions, whose ids have this prefix.
        turn.retain_cards(|id| id.starts_with(QUESTION_PREFIX));
        if let Some((id, card)) = approvals.oldest_card() {
            turn.show(id, card);
        }
    }
}
