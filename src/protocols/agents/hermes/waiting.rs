//! Mirrors the queue of approvals in a Hermes run, which has no ids and denies in silence.
//!
//! The mirror must never lose or keep a request that Hermes does not: either would aim an answer at
//! a command that nobody has seen. Where the events leave a doubt, it says so.

use std::collections::VecDeque;

use serde_json::Value;
use tokio::time::Instant;

use crate::model::CardContent;
use crate::protocols::agents::Undelivered;

#[derive(Default)]
pub struct Waiting {
    queue: VecDeque<Request>,
    count: u64,
    /// The id that was last reported as the oldest.
    shown: Option<String>,
    /// The request that an answer of ours is on its way to.
    answering: Option<String>,
    /// Our answers whose `approval.responded` has yet to come.
    echoes: usize,
    /// Answered requests whose tools have yet to complete.
    allowed: usize,
    denied: usize,
}

struct Request {
    id: String,
    /// Later releases name their requests.
    request_id: Value,
    ask: CardContent,
    since: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Completion {
    Understood,
    /// A tool failed, or a request timed out. The mirror is now empty, so Hermes's queue must be emptied.
    Ambiguous,
}

impl Waiting {
    pub fn push(&mut self, ask: CardContent, request_id: &Value, since: Instant) {
        self.count += 1;
        let (id, request_id) = (self.count.to_string(), request_id.clone());
        self.queue.push_back(Request { id, request_id, ask, since });
    }

    pub fn is_oldest(&self, id: &str) -> bool {
        self.queue.front().is_some_and(|oldest| oldest.id == id)
    }

    /// If the oldest request has changed: the new one, with the time that it has left.
    pub fn take_change(&mut self) -> Option<Option<(String, CardContent)>> {
        let oldest = self.queue.front();
        if oldest.map(|oldest| &oldest.id) == self.shown.as_ref() {
            return None;
        }
        self.shown = oldest.map(|oldest| oldest.id.clone());
        Some(oldest.map(|Request { id, ask, since, .. }| {
            (id.clone(), CardContent { timeout: ask.timeout.saturating_sub(since.elapsed()), ..ask.clone() })
        }))
    }

    /// Hermes's own name for the request, or `None` if an answer now would not land on it.
    pub fn begin_answer(&mut self, id: &str) -> Option<Value> {
        let oldest = self.queue.front().filter(|oldest| oldest.id == id)?;
        self.answering = Some(oldest.id.clone());
        Some(oldest.request_id.clone())
    }

    pub fn end_answer(&mut self, id: &str, result: &Result<(), Undelivered>, denied: bool) {
        // The echo has come first, and has done the rest.
        if self.answering.take().is_none() {
            return;
        }
        match result {
            Ok(()) => {
                self.expect_echo();
                if self.is_oldest(id) {
                    self.settle(0, denied);
                }
            }
            Err(Undelivered::Gone) => self.queue.retain(|request| request.id != id),
            Err(_) => {}
        }
    }

    pub fn expect_echo(&mut self) {
        self.echoes += 1;
    }

    /// An answer has landed: one of ours, or one that was given elsewhere.
    pub fn responded(&mut self, denied: bool, request_id: &Value) {
        let named = self.queue.iter().position(|own| !request_id.is_null() && own.request_id == *request_id);
        if let Some(later) = named.filter(|&at| at > 0) {
            self.settle(later, denied);
        } else if self.echoes > 0 {
            self.echoes -= 1;
        } else {
            self.answering = None;
            self.settle(0, denied);
        }
    }

    /// A tool has completed. That is also the only sign of a request that timed out.
    pub fn completed(&mut self, failed: bool, still_running: usize) -> Completion {
        let explained = if failed { &mut self.denied } else { &mut self.allowed };
        if *explained > 0 {
            *explained -= 1;
        } else if self.queue.is_empty() {
            self.allowed = self.allowed.min(still_running);
        } else if self.queue.len() > still_running {
            self.queue.pop_front();
        } else if failed {
            self.queue.clear();
            return Completion::Ambiguous;
        }
        Completion::Understood
    }

    fn settle(&mut self, at: usize, denied: bool) {
        if self.queue.remove(at).is_some() {
            *if denied { &mut self.denied } else { &mut self.allowed } += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{CardSubject, Choice};

    fn waiting_for(count: usize) -> Waiting {
        let subject = CardSubject::Approval {
            tool: "terminal".into(),
            command: None,
            folder: None,
            widest: Choice::Once,
        };
        let ask = CardContent { step: None, text: String::new(), subject, timeout: Duration::from_secs(55) };
        let mut waiting = Waiting::default();
        (0..count).for_each(|_| waiting.push(ask.clone(), &Value::Null, Instant::now()));
        waiting
    }

    #[test]
    fn only_the_oldest_can_be_answered_and_its_echo_settles_no_other() {
        for echo_first in [true, false] {
            let mut waiting = waiting_for(2);
            assert_eq!((waiting.begin_answer("2"), waiting.begin_answer("1")), (None, Some(Value::Null)));
            echo_first.then(|| waiting.responded(false, &Value::Null));
            waiting.end_answer("1", &Ok(()), false);
            (!echo_first).then(|| waiting.responded(false, &Value::Null));
            assert_eq!(waiting.completed(false, 1), Completion::Understood);
            assert!(waiting.is_oldest("2"));
        }
    }

    #[test]
    fn an_answer_given_elsewhere_and_a_timeout_each_take_the_oldest() {
        let mut waiting = waiting_for(3);
        waiting.responded(true, &Value::Null);
        waiting.completed(true, 2);
        assert!(waiting.is_oldest("2"));
        assert_eq!(waiting.completed(true, 1), Completion::Understood);
        assert!(waiting.is_oldest("3"));
    }

    #[test]
    fn an_answer_given_elsewhere_that_names_its_request_settles_only_that_one() {
        let mut waiting = waiting_for(2);
        waiting.queue[1].request_id = "b".into();
        waiting.responded(false, &"b".into());
        assert!(waiting.is_oldest("1") && waiting.queue.len() == 1);
    }

    #[test]
    fn a_tool_beside_a_waiting_one_may_succeed_but_its_failure_leaves_a_doubt() {
        let mut waiting = waiting_for(1);
        assert_eq!((waiting.completed(false, 2), waiting.is_oldest("1")), (Completion::Understood, true));
        assert_eq!((waiting.completed(true, 1), waiting.is_oldest("1")), (Completion::Ambiguous, false));
    }
}
