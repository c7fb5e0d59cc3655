//! Our copy of the queue of approvals in a Hermes run.
//!
//! Hermes 0.19 gives approvals no ids, applies every decision to the oldest, and sends no event when one
//! times out. So the copy must hold exactly the approvals that Hermes holds: otherwise a decision would
//! settle a command that nobody has seen. Where the events leave a doubt, the queue reports
//! [`Completion::Ambiguous`].

use std::collections::VecDeque;

use tokio::time::Instant;

use super::wire::{ApprovalResponded, RequestId};
use crate::model::{CardContent, Choice, ToolStatus};
use crate::protocols::agents::decision::Undelivered;

/// The approvals that Hermes waits on, oldest first.
#[derive(Default)]
pub struct ApprovalQueue {
    waiting: VecDeque<Approval>,
    /// How many approvals there have been, which numbers their cards.
    pushed_count: u64,
    /// The approval that was the oldest when `take_oldest_changed` was last called.
    last_oldest: Option<String>,
    /// Whether a decision of ours is on its way, and no event has confirmed it yet.
    is_delivering: bool,
    /// How many `approval.responded` events are still to come for decisions that Hermes has taken from us.
    expected_confirmations: usize,
    /// How many approvals have been allowed whose tools have yet to complete.
    allowed_running: usize,
    /// How many approvals have been denied whose tools have yet to report their failure.
    denied_running: usize,
}

struct Approval {
    /// Our id for the approval's card.
    id: String,
    /// Hermes's own id for the approval. Only releases after 0.19 give one.
    request_id: Option<RequestId>,
    card: CardContent,
    arrived: Instant,
}

/// What the end of a tool means for the queue.
#[derive(Debug, PartialEq)]
pub enum Completion {
    /// The copy still matches Hermes's queue.
    Understood,
    /// Either a tool failed or an approval timed out. The copy has been emptied, so Hermes's queue must be
    /// emptied too.
    Ambiguous,
}

impl ApprovalQueue {
    pub fn push(&mut self, card: CardContent, request_id: Option<RequestId>, arrived: Instant) {
        self.pushed_count += 1;
        self.waiting.push_back(Approval { id: self.pushed_count.to_string(), request_id, card, arrived });
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_oldest(&self, id: &str) -> bool {
        self.waiting.front().is_some_and(|oldest| oldest.id == id)
    }

    /// Whether the oldest approval has changed since this method was last called.
    pub fn take_oldest_changed(&mut self) -> bool {
        let oldest = self.waiting.front().map(|oldest| &oldest.id);
        if oldest == self.last_oldest.as_ref() {
            return false;
        }
        self.last_oldest = oldest.cloned();
        true
    }

    /// The id and the card of the oldest approval. The card's timeout is the time that it has left.
    pub fn oldest_card(&self) -> Option<(&str, CardContent)> {
        let oldest = self.waiting.front()?;
        let timeout = oldest.card.timeout.saturating_sub(oldest.arrived.elapsed());
        Some((&oldest.id, CardContent { timeout, ..oldest.card.clone() }))
    }

    /// Starts delivering a decision on the approval `id`, and returns Hermes's own id for it, if any.
    /// Fails if a decision sent now would settle another approval.
    pub fn begin_delivery(&mut self, id: &str) -> Result<Option<RequestId>, Undelivered> {
        let oldest = self.waiting.front().filter(|oldest| oldest.id == id).ok_or(Undelivered::Gone)?;
        self.is_delivering = true;
        Ok(oldest.request_id.clone())
    }

    /// Takes in Hermes's response to the decision `choice` on the approval `id`.
    pub fn end_delivery(&mut self, id: &str, choice: Choice, result: &Result<(), Undelivered>) {
        if !self.is_delivering {
            // The confirming event came before the response, and has already settled the approval.
            return;
        }
        self.is_delivering = false;
        match result {
            Ok(()) => {
                self.expect_confirmation();
                if self.is_oldest(id) {
                    self.settle(0, choice);
                }
            }
            // Hermes no longer waits on this approval.
            Err(Undelivered::Gone) => self.waiting.retain(|approval| approval.id != id),
            // The decision was rejected or did not arrive, so the approval still waits.
            Err(Undelivered::Invalid(_) | Undelivered::Failed(_)) => {}
        }
    }

    /// Notes that the next `approval.responded` only confirms a decision that is already accounted for.
    pub fn expect_confirmation(&mut self) {
        self.expected_confirmations += 1;
    }

    /// Takes in an `approval.responded` event, for a decision of ours or one that was made elsewhere.
    pub fn responded(&mut self, event: &ApprovalResponded) {
        // Any choice other than a denial lets the tool run.
        let choice = event.choice.unwrap_or(Choice::Once);
        let is_named =
            |approval: &Approval| event.request_id.is_some() && approval.request_id == event.request_id;
        if let Some(index @ 1..) = self.waiting.iter().position(is_named) {
            // We decide only the oldest, so this decision was made elsewhere.
            self.settle(index, choice);
        } else if self.expected_confirmations > 0 {
            self.expected_confirmations -= 1;
        } else {
            self.is_delivering = false;
            self.settle(0, choice);
        }
    }

    /// Takes in the end of a tool, which is also the only sign of an approval that has timed out.
    /// `still_running` is the number of tools that have yet to end.
    pub fn tool_completed(&mut self, status: ToolStatus, still_running: usize) -> Completion {
        let failed = status == ToolStatus::Failed;
        let decided = if failed { &mut self.denied_running } else { &mut self.allowed_running };
        if *decided > 0 {
            // An earlier decision explains it.
            *decided -= 1;
        } else if self.waiting.is_empty() {
            // The tool may have been an allowed command that failed. No more allowed tools can be left than
            // are running.
            self.allowed_running = self.allowed_running.min(still_running);
        } else if self.waiting.len() > still_running {
            // More approvals wait than tools run, so the oldest has timed out.
            self.waiting.pop_front();
        } else if failed {
            self.waiting.clear();
            return Completion::Ambiguous;
        }
        Completion::Understood
    }

    /// Removes the approval at `index`, and expects its tool to end as `choice` implies.
    fn settle(&mut self, index: usize, choice: Choice) {
        if self.waiting.remove(index).is_none() {
            return;
        }
        if choice == Choice::Deny {
            self.denied_running += 1;
        } else {
            self.allowed_running += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::CardSubject;
    use crate::model::ToolStatus::{Completed, Failed};

    fn queue_of(count: usize) -> ApprovalQueue {
        let subject = CardSubject::Approval {
            tool: "terminal".into(),
            command: None,
            folder: None,
            widest: Choice::Once,
        };
        let card = CardContent { step: None, text: String::new(), subject, timeout: Duration::from_secs(55) };
        let mut queue = ApprovalQueue::default();
        for _ in 0..count {
            queue.push(card.clone(), None, Instant::now());
        }
        queue
    }

    fn unnamed(choice: Choice) -> ApprovalResponded {
        ApprovalResponded { choice: Some(choice), request_id: None }
    }

    #[test]
    fn only_the_oldest_can_be_decided_and_its_confirmation_settles_no_other() {
        for event_comes_first in [true, false] {
            let mut queue = queue_of(2);
            assert_eq!(queue.begin_delivery("2"), Err(Undelivered::Gone));
            assert_eq!(queue.begin_delivery("1"), Ok(None));
            if event_comes_first {
                queue.responded(&unnamed(Choice::Once));
                queue.end_delivery("1", Choice::Once, &Ok(()));
            } else {
                queue.end_delivery("1", Choice::Once, &Ok(()));
                queue.responded(&unnamed(Choice::Once));
            }
            assert_eq!(queue.tool_completed(Completed, 1), Completion::Understood);
            assert!(queue.is_oldest("2"));
        }
    }

    #[test]
    fn a_decision_made_elsewhere_and_a_timeout_each_take_the_oldest() {
        let mut queue = queue_of(3);
        queue.responded(&unnamed(Choice::Deny));
        queue.tool_completed(Failed, 2);
        assert!(queue.is_oldest("2"));
        assert_eq!(queue.tool_completed(Failed, 1), Completion::Understood);
        assert!(queue.is_oldest("3"));
    }

    #[test]
    fn a_decision_made_elsewhere_that_names_its_approval_settles_only_that_one() {
        let mut queue = queue_of(2);
        let request_id = Some(RequestId("b".into()));
        queue.waiting[1].request_id = request_id.clone();
        queue.responded(&ApprovalResponded { choice: Some(Choice::Once), request_id });
        assert!(queue.is_oldest("1") && queue.waiting.len() == 1);
    }

    #[test]
    fn a_tool_beside_a_waiting_one_may_succeed_but_its_failure_leaves_a_doubt() {
        let mut queue = queue_of(1);
        assert_eq!(queue.tool_completed(Completed, 2), Completion::Understood);
        assert!(queue.is_oldest("1"));
        assert_eq!(queue.tool_completed(Failed, 1), Completion::Ambiguous);
        assert!(!queue.is_oldest("1"));
    }
}
