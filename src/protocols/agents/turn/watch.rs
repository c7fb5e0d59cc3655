//! Checks the steps that an agent reports against the `deny` and `ask` rules.
//!
//! This detects an agent that does not ask. It cannot hold a step back, which only an approval can do.
//! Agents report a step before they ask about it, so a step that matches `deny` gets a moment for its
//! approval to arrive, and a step that matches `ask` has until it ends. One approval covers one step.
//!
//! Here a *denied* step is one that matches a `deny` rule, whatever a person decides. An *open* step is one
//! that has not ended. A *violation* is a step under either kind of rule that the agent did not ask about in
//! time.
//!
//! A step's *input* is its whole command, or else its arguments as JSON. An [`UnaskedStep`] is what the audit log
//! records of a violation: the tool, the input as `text`, and the `pattern` of the rule that it matched.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::Instant;

use crate::model::{
    Action, ApprovalPolicy, CardContent, CardSubject, Rule, StepInput, UnaskedStep, digest, shorten,
};

/// How long after a denied step starts the agent may still ask about it.
const APPROVAL_GRACE: Duration = Duration::from_millis(750);
/// The most characters of a step that are kept for the audit log. Rules see all of them.
const MAX_RECORDED_CHARS: usize = 16 << 10;

/// How far a step has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Phase {
    /// Called by the model, and perhaps waiting for the steps before it.
    #[default]
    Queued,
    Started,
    /// Completed or failed. A command's non-zero exit is reported as a failure, so both may have acted.
    Ended,
}

/// Whether the agent carried its run to the end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunEnd {
    Completed,
    /// The run failed or was stopped.
    Incomplete,
}

/// The policy check for one turn. It records nothing if the policy has no rule that a step could break.
pub struct StepWatch {
    policy: Arc<ApprovalPolicy>,
    /// The steps by the agent's ids, in the order of their first reports.
    steps: IndexMap<String, WatchedStep>,
    /// The ids of the approvals that have been counted, since an agent may repeat one.
    seen_approvals: HashSet<String>,
    /// The commands of approvals that came before their steps.
    early_approvals: Vec<String>,
    /// The steps that match `deny` and have no approval yet. Each has a deadline once it may be running.
    denied_deadlines: IndexMap<String, Option<Instant>>,
    /// The first step that broke the policy.
    violation: Option<UnaskedStep>,
}

#[derive(Default)]
struct WatchedStep {
    tool: String,
    phase: Phase,
    /// A hash of the step's input, which tells a repeated report from a new step under the same id.
    input_digest: String,
    /// Whether the agent has asked for approval of the step.
    was_asked: bool,
    /// Set if a `deny` or `ask` rule matches: what to record if the agent never asks.
    restriction: Option<UnaskedStep>,
}

impl StepWatch {
    pub fn new(policy: Arc<ApprovalPolicy>) -> Self {
        Self {
            policy,
            steps: IndexMap::new(),
            seen_approvals: HashSet::new(),
            early_approvals: Vec::new(),
            denied_deadlines: IndexMap::new(),
            violation: None,
        }
    }

    pub fn policy(&self) -> &ApprovalPolicy {
        &self.policy
    }

    pub fn has_violation(&self) -> bool {
        self.violation.is_some()
    }

    /// Takes in a report on a step. An empty `tool` or `input` keeps the step's earlier value.
    pub fn report_step(&mut self, id: &str, tool: &str, phase: Phase, input: &str, now: Instant) {
        if !self.policy.restricts_steps() {
            return;
        }
        let step = self.steps.entry(id.to_owned()).or_default();
        step.merge_report(tool, phase, input);
        step.match_rules(&self.policy, input);
        if let Some(restriction) = &step.restriction
            && !step.was_asked
        {
            let early_approval = self.early_approvals.iter().position(|asked| is_about(asked, restriction));
            if let Some(index) = early_approval {
                self.early_approvals.remove(index);
                step.was_asked = true;
            } else if step.phase == Phase::Ended {
                self.violation.get_or_insert_with(|| restriction.clone());
            } else if restriction.is_denied {
                // The entry has no deadline until `start_deadlines` finds that the step may be running.
                self.denied_deadlines.entry(id.to_owned()).or_default();
            }
        }
        self.start_deadlines(now);
    }

    /// Records that the step `id` has ended without running, and so has broken no rule.
    pub fn dismiss(&mut self, id: &str, now: Instant) {
        self.denied_deadlines.shift_remove(id);
        if let Some(step) = self.steps.get_mut(id) {
            step.phase = Phase::Ended;
            step.restriction = None;
        }
        self.start_deadlines(now);
    }

    /// Gives each denied step that has a deadline its whole grace period again.
    pub fn restart_deadlines(&mut self, now: Instant) {
        for deadline in self.denied_deadlines.values_mut().flatten() {
            *deadline = now + APPROVAL_GRACE;
        }
    }

    /// Counts the approval `id` for one step: `named_step`, or else the step that has the same command.
    ///
    /// Returns the card to show. The card names that step, and is changed if necessary so that the rule which
    /// matches the step matches the card too. A question is returned as it is.
    pub fn pair_approval(
        &mut self,
        id: &str,
        named_step: Option<&str>,
        mut card: CardContent,
    ) -> CardContent {
        let CardSubject::Approval { command, .. } = &card.subject else { return card };
        if let Some(step_id) = named_step {
            card.step = Some(step_id.to_owned());
        }
        if !self.policy.restricts_steps() {
            return card;
        }
        let is_new = self.seen_approvals.insert(id.to_owned());
        if !is_new {
            return card;
        }
        let step_id = named_step.map(str::to_owned).or_else(|| self.find_step(command.as_ref()));
        let Some(step_id) = step_id else {
            // No step fits yet. Remember the approval, in case its step is reported later.
            if let Some(command) = command
                && matches!(self.policy.rule(&card), Some(Rule::Deny(_) | Rule::Ask(_)))
            {
                self.early_approvals.push(command.to_string());
            }
            return card;
        };
        card.step = Some(step_id.clone());
        self.denied_deadlines.shift_remove(&step_id);
        let step = self.steps.entry(step_id).or_default();
        step.was_asked = true;

        let Some(restriction) = &step.restriction else { return card };
        let card_is_as_restricted = match self.policy.rule(&card) {
            Some(Rule::Deny(_)) => true,
            Some(Rule::Ask(_)) => !restriction.is_denied,
            Some(Rule::Allow(_)) | None => false,
        };
        if !card_is_as_restricted {
            // The approval says less than its step does. Rules read the whole text of a card that has no
            // command, so adding the step to the text brings the card under the step's rule.
            card = card.without_command();
            card.text += &format!("\n\nThe agent's step:\n{}\n{}", restriction.tool, restriction.text);
        }
        card
    }

    /// When the next denied step runs out of time for its approval.
    pub fn deadline(&self) -> Option<Instant> {
        self.denied_deadlines.values().flatten().min().copied()
    }

    /// Makes a violation of the step whose time has run out. Call it when [`StepWatch::deadline`] has passed.
    pub fn expire(&mut self) {
        let earliest = self.deadline();
        if self.violation.is_none()
            && let Some((id, _)) = self.denied_deadlines.iter().find(|(_, deadline)| **deadline == earliest)
        {
            self.violation = self.steps[id].restriction.clone();
        }
    }

    /// The step that broke the policy, if any. In a completed run, the steps that were never reported as
    /// ended count as having run.
    pub fn finish(&mut self, end: RunEnd) -> Option<UnaskedStep> {
        if self.violation.is_some() || end == RunEnd::Incomplete {
            return self.violation.take();
        }
        self.steps.values().filter(|step| !step.was_asked).find_map(|step| step.restriction.clone())
    }

    /// Finds the open step that an approval of `action` is about. An approval that names no action is taken
    /// to be about the latest step.
    fn find_step(&self, action: Option<&Action>) -> Option<String> {
        let mut open = self.steps.iter().filter(|(_, step)| step.phase != Phase::Ended && !step.was_asked);
        let Some(action) = action else { return open.next_back().map(|(id, _)| id.clone()) };
        let command = action.to_string();
        let command_digest = digest(&command);
        if let Some((id, _)) = open.clone().find(|(_, step)| step.input_digest == command_digest) {
            return Some(id.clone());
        }
        let (id, _) = open.find(|(_, step)| {
            step.restriction.as_ref().is_some_and(|restriction| is_about(&command, restriction))
        })?;
        Some(id.clone())
    }

    /// Sets the deadline of each denied step that may now be running. A queued step may be running once
    /// every step before it has ended.
    fn start_deadlines(&mut self, now: Instant) {
        for (id, deadline) in self.denied_deadlines.iter_mut().filter(|(_, deadline)| deadline.is_none()) {
            let first_open = self.steps.iter().find(|(_, step)| step.phase != Phase::Ended);
            let is_first_open = first_open.is_some_and(|(first_id, _)| first_id == id);
            if self.steps[id].phase != Phase::Queued || is_first_open {
                *deadline = Some(now + APPROVAL_GRACE);
            }
        }
    }
}

impl WatchedStep {
    /// Updates the step from a report. Different input for an ended step means that the id is being reused.
    fn merge_report(&mut self, tool: &str, phase: Phase, input: &str) {
        if !input.is_empty() {
            let input_digest = digest(input);
            let has_other_input = !self.input_digest.is_empty() && self.input_digest != input_digest;
            if self.phase == Phase::Ended && has_other_input {
                *self = Self::default();
            }
            self.input_digest = input_digest;
        }
        if !tool.is_empty() {
            tool.clone_into(&mut self.tool);
        }
        if phase > self.phase {
            self.phase = phase;
        }
    }

    /// Matches `input` against the rules, and keeps the strictest rule that any report has matched.
    fn match_rules(&mut self, policy: &ApprovalPolicy, input: &str) {
        let arguments = serde_json::from_str(input).ok();
        let step_input = arguments.as_ref().map_or(StepInput::Command(input), StepInput::Arguments);
        let (pattern, is_denied) = match policy.step_rule(&self.tool, step_input) {
            Some(Rule::Deny(pattern)) => (pattern, true),
            Some(Rule::Ask(pattern)) => (pattern, false),
            Some(Rule::Allow(_)) | None => return,
        };
        if let Some(known) = &self.restriction {
            let is_weaker = known.is_denied && !is_denied;
            if is_weaker || input.is_empty() {
                return;
            }
        }
        let text = shorten(input, MAX_RECORDED_CHARS);
        self.restriction =
            Some(UnaskedStep { tool: self.tool.clone(), text, pattern: pattern.to_owned(), is_denied });
    }
}

/// Whether an approval of `command` is about `step`. The match is loose, since a step's report may be cut
/// short, and an approval may wrap the command in a shell.
fn is_about(command: &str, step: &UnaskedStep) -> bool {
    command.contains(step.text.trim_end_matches(['…', '.']))
}

#[cfg(test)]
mod tests {
    use super::Phase::*;
    use super::*;
    use crate::model::Choice;

    fn watch() -> StepWatch {
        let rules = serde_json::json!({"deny": ["sudo *"], "ask": ["git push*"], "allow": ["ls*"]});
        StepWatch::new(Arc::new(serde_json::from_value(rules).unwrap()))
    }

    fn report(watch: &mut StepWatch, id: &str, phase: Phase, input: &str) {
        watch.report_step(id, "bash", phase, input, Instant::now());
    }

    fn approval(command: Option<&str>) -> CardContent {
        let text = command.unwrap_or("It does not say.").into();
        let command = command.map(Into::into);
        let subject =
            CardSubject::Approval { tool: "bash".into(), command, folder: None, widest: Choice::Always };
        CardContent { step: None, text, subject, timeout: Duration::MAX }
    }

    #[test]
    fn a_denied_step_has_a_deadline_until_its_approval_arrives() {
        let long = format!("echo {}; sudo id", "a".repeat(MAX_RECORDED_CHARS));
        for command in ["sudo id", &long] {
            let mut asked = watch();
            report(&mut asked, "1", Started, command);
            assert!(asked.deadline().is_some());
            asked.pair_approval("r", None, approval(Some(command)));
            report(&mut asked, "1", Ended, command);
            assert_eq!((asked.deadline(), asked.finish(RunEnd::Completed)), (None, None));

            let mut unasked = watch();
            report(&mut unasked, "1", Started, command);
            unasked.expire();
            assert_eq!(unasked.finish(RunEnd::Incomplete).unwrap().pattern, "sudo *");
        }
    }

    #[test]
    fn a_queued_step_has_no_deadline_while_an_earlier_one_is_open() {
        let mut watch = watch();
        report(&mut watch, "1", Queued, "make");
        report(&mut watch, "2", Queued, "sudo id");
        assert_eq!(watch.deadline(), None);
        report(&mut watch, "1", Ended, "");
        assert!(watch.deadline().is_some());
    }

    #[test]
    fn one_approval_covers_one_step_whether_it_comes_first_or_is_repeated() {
        for comes_first in [true, false] {
            let mut watch = watch();
            if comes_first {
                watch.pair_approval("r", None, approval(Some("git push")));
            }
            for id in ["1", "2"] {
                assert!(!watch.has_violation());
                report(&mut watch, id, Started, "git push");
                watch.pair_approval("r", None, approval(Some("git push")));
                report(&mut watch, id, Ended, "git push");
                report(&mut watch, id, Ended, "git push");
            }
            assert!(watch.has_violation());
        }
    }

    #[test]
    fn an_approval_covers_neither_another_command_nor_a_new_step_under_an_old_id() {
        let mut other = watch();
        report(&mut other, "1", Started, "git push --force");
        other.pair_approval("r", None, approval(Some("git push")));
        report(&mut other, "1", Ended, "");
        assert!(other.has_violation());

        let mut reused = watch();
        reused.pair_approval("r", Some("1"), approval(Some("make")));
        report(&mut reused, "1", Ended, "make");
        report(&mut reused, "1", Ended, "git push");
        assert!(reused.has_violation());
    }

    #[test]
    fn an_approval_that_says_less_than_its_step_falls_under_the_steps_rule() {
        for (step, said) in [(None, None), (Some("1"), Some("ls"))] {
            let mut watch = watch();
            report(&mut watch, "1", Started, "sudo id");
            let card = watch.pair_approval("r", step, approval(said));
            assert_eq!(watch.policy().rule(&card), Some(Rule::Deny("sudo *")));
            assert_eq!(card.step.as_deref(), Some("1"));
        }
    }

    #[test]
    fn a_step_that_ended_without_running_has_broken_no_rule() {
        let mut watch = watch();
        for (id, command) in [("1", "sudo id"), ("2", "git push")] {
            report(&mut watch, id, Started, command);
            watch.dismiss(id, Instant::now());
        }
        assert_eq!((watch.deadline(), watch.finish(RunEnd::Completed)), (None, None));
    }

    #[test]
    fn a_step_left_open_counts_only_if_its_run_completed() {
        let mut watch = watch();
        report(&mut watch, "1", Started, "git push");
        assert_eq!(watch.finish(RunEnd::Incomplete), None);
        assert_eq!(watch.finish(RunEnd::Completed).unwrap().text, "git push");
    }
}
