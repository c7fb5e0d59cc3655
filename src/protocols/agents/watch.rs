//! Checks the steps that an agent reports against the `deny` and `ask` rules.
//!
//! This detects an agent that does not ask. It cannot hold a step back, which only a request can do.
//! Agents report a step before they ask about it, so a step that matches `deny` gets a moment for its
//! request to arrive, and one that matches `ask` has until it ends. One request covers one step.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::Instant;

use crate::model::{Action, ApprovalPolicy, CardContent, CardSubject, Rule, StepInput, UnaskedStep, shorten};

/// How long after a denied step starts its request may still arrive.
const REQUEST_GRACE: Duration = Duration::from_millis(750);
/// The most characters of a step that are kept for the record. Rules see all of them.
const MAX_RECORDED_CHARS: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Phase {
    /// Called by the model, and perhaps waiting for the steps before it.
    #[default]
    Queued,
    Started,
    /// Completed or failed. Agents report a command's non-zero exit as a failure, so both may have acted.
    Ended,
}

pub struct StepWatch {
    policy: Arc<ApprovalPolicy>,
    /// By the agent's id, in the order of their first reports.
    steps: IndexMap<String, Step>,
    /// The ids of the requests that have been counted.
    requests: HashSet<String>,
    /// The commands of requests that came before their steps.
    early_requests: Vec<String>,
    /// The steps that match `deny` and have no request yet. Each has a deadline once it may be running.
    denied: IndexMap<String, Option<Instant>>,
    breach: Option<UnaskedStep>,
}

#[derive(Default)]
struct Step {
    tool: String,
    phase: Phase,
    /// A digest of its input, which tells a repeated report from a new step under the same id.
    input: String,
    was_asked: bool,
    /// Set if a rule matches it.
    restricted: Option<UnaskedStep>,
}

impl StepWatch {
    pub fn new(policy: Arc<ApprovalPolicy>) -> Self {
        Self {
            policy,
            steps: IndexMap::new(),
            requests: HashSet::new(),
            early_requests: Vec::new(),
            denied: IndexMap::new(),
            breach: None,
        }
    }

    pub fn policy(&self) -> &ApprovalPolicy {
        &self.policy
    }

    pub fn has_breach(&self) -> bool {
        self.breach.is_some()
    }

    /// Takes in a report on a step. An empty `tool` or `input` leaves the step's as it was.
    pub fn step(&mut self, id: &str, tool: &str, phase: Phase, input: &str, now: Instant) {
        if !self.policy.restricts_steps() {
            return;
        }
        let step = self.steps.entry(id.to_owned()).or_default();
        if !input.is_empty() {
            let digest = crate::model::digest(input);
            if step.phase == Phase::Ended && !step.input.is_empty() && step.input != digest {
                *step = Step::default();
            }
            step.input = digest;
        }
        if !tool.is_empty() {
            tool.clone_into(&mut step.tool);
        }
        if phase > step.phase {
            step.phase = phase;
        }
        step.check(&self.policy, input);
        if let (Some(restricted), false) = (&step.restricted, step.was_asked) {
            if let Some(at) = self.early_requests.iter().position(|asked| is_about(asked, restricted)) {
                self.early_requests.remove(at);
                step.was_asked = true;
            } else if step.phase == Phase::Ended {
                self.breach.get_or_insert_with(|| restricted.clone());
            } else if restricted.is_denied {
                self.denied.entry(id.to_owned()).or_default();
            }
        }
        self.start_deadlines(now);
    }

    /// The step `id` has ended without running, so it has broken no rule.
    pub fn dismiss(&mut self, id: &str, now: Instant) {
        self.denied.shift_remove(id);
        if let Some(step) = self.steps.get_mut(id) {
            step.phase = Phase::Ended;
            step.restricted = None;
        }
        self.start_deadlines(now);
    }

    /// Gives each denied step its time for a request anew.
    pub fn restart_deadlines(&mut self, now: Instant) {
        for deadline in self.denied.values_mut().flatten() {
            *deadline = now + REQUEST_GRACE;
        }
    }

    /// Counts the request `id` for one step: `step`, or else the one that has its command. Returns the
    /// request to show, which the step's rule then also matches.
    pub fn request(&mut self, id: &str, step: Option<&str>, mut ask: CardContent) -> CardContent {
        let CardSubject::Approval { command, .. } = &ask.subject else { return ask };
        if !self.policy.restricts_steps() || !self.requests.insert(id.to_owned()) {
            return ask;
        }
        let Some(id) = step.map(str::to_owned).or_else(|| self.find_step(command.as_ref())) else {
            if let (Some(command), Some(Rule::Deny(_) | Rule::Ask(_))) = (command, self.policy.rule(&ask)) {
                self.early_requests.push(command.to_string());
            }
            return ask;
        };
        self.denied.shift_remove(&id);
        let step = self.steps.entry(id).or_default();
        step.was_asked = true;
        let Some(restricted) = &step.restricted else { return ask };
        let is_as_strict = match self.policy.rule(&ask) {
            Some(Rule::Deny(_)) => true,
            Some(Rule::Ask(_)) => !restricted.is_denied,
            Some(Rule::Allow(_)) | None => false,
        };
        if !is_as_strict {
            // The request says less than its step. With no command, rules read the whole text.
            ask = ask.without_command();
            ask.text += &format!("\n\nThe agent's step:\n{}\n{}", restricted.tool, restricted.text);
        }
        ask
    }

    /// When the next denied step runs out of time for its request.
    pub fn deadline(&self) -> Option<Instant> {
        self.denied.values().flatten().min().copied()
    }

    /// Call when [`StepWatch::deadline`] has passed.
    pub fn expire(&mut self) {
        let deadline = self.deadline();
        if let Some((id, _)) = self.denied.iter().find(|(_, own)| **own == deadline) {
            self.breach = self.breach.take().or_else(|| self.steps[id].restricted.clone());
        }
    }

    /// The step that broke the policy. If the run `completed`, so did the steps that it left open.
    pub fn finish(&mut self, completed: bool) -> Option<UnaskedStep> {
        let mut unasked = self.steps.values().filter(|step| completed && !step.was_asked);
        self.breach.take().or_else(|| unasked.find_map(|step| step.restricted.clone()))
    }

    /// A request that names no command is taken to be about the latest step.
    fn find_step(&self, command: Option<&Action>) -> Option<String> {
        let open = || self.steps.iter().filter(|(_, step)| step.phase != Phase::Ended && !step.was_asked);
        let found = match command.map(Action::to_string) {
            None => open().next_back(),
            Some(command) => {
                let digest = crate::model::digest(&command);
                open().find(|(_, step)| step.input == digest).or_else(|| {
                    open()
                        .find(|(_, step)| step.restricted.as_ref().is_some_and(|own| is_about(&command, own)))
                })
            }
        };
        found.map(|(id, _)| id.clone())
    }

    /// A queued step may be running once every step before it has ended.
    fn start_deadlines(&mut self, now: Instant) {
        for (id, deadline) in self.denied.iter_mut().filter(|(_, deadline)| deadline.is_none()) {
            let first_open = self.steps.iter().find(|(_, step)| step.phase != Phase::Ended);
            if self.steps[id].phase != Phase::Queued || first_open.is_some_and(|(first, _)| first == id) {
                *deadline = Some(now + REQUEST_GRACE);
            }
        }
    }
}

impl Step {
    /// Keeps the strictest rule that any report on this step has matched.
    fn check(&mut self, policy: &ApprovalPolicy, input: &str) {
        let arguments = serde_json::from_str(input).ok();
        let read = arguments.as_ref().map_or(StepInput::Command(input), StepInput::Arguments);
        let (pattern, is_denied) = match policy.step_rule(&self.tool, read) {
            Some(Rule::Deny(pattern)) => (pattern, true),
            Some(Rule::Ask(pattern)) => (pattern, false),
            Some(Rule::Allow(_)) | None => return,
        };
        if self.restricted.as_ref().is_none_or(|known| !input.is_empty() && is_denied >= known.is_denied) {
            let text = shorten(input, MAX_RECORDED_CHARS);
            self.restricted =
                Some(UnaskedStep { tool: self.tool.clone(), text, pattern: pattern.to_owned(), is_denied });
        }
    }
}

/// A step's report may be cut short, or lack the shell that a request wraps round the command.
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
        watch.step(id, "bash", phase, input, Instant::now());
    }

    fn approval(command: Option<&str>) -> CardContent {
        let text = command.unwrap_or("It does not say.").into();
        let command = command.map(Into::into);
        let subject =
            CardSubject::Approval { tool: "bash".into(), command, folder: None, widest: Choice::Always };
        CardContent { step: None, text, subject, timeout: Duration::MAX }
    }

    #[test]
    fn a_denied_step_has_a_deadline_until_its_request_arrives() {
        let long = format!("echo {}; sudo id", "a".repeat(MAX_RECORDED_CHARS));
        for command in ["sudo id", &long] {
            let mut asked = watch();
            report(&mut asked, "1", Started, command);
            assert!(asked.deadline().is_some());
            asked.request("r", None, approval(Some(command)));
            report(&mut asked, "1", Ended, command);
            assert_eq!((asked.deadline(), asked.finish(true)), (None, None));

            let mut unasked = watch();
            report(&mut unasked, "1", Started, command);
            unasked.expire();
            assert_eq!(unasked.finish(false).unwrap().pattern, "sudo *");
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
    fn one_request_covers_one_step_whether_it_comes_first_or_is_repeated() {
        for comes_first in [true, false] {
            let mut watch = watch();
            if comes_first {
                watch.request("r", None, approval(Some("git push")));
            }
            for id in ["1", "2"] {
                assert!(!watch.has_breach());
                report(&mut watch, id, Started, "git push");
                watch.request("r", None, approval(Some("git push")));
                report(&mut watch, id, Ended, "git push");
                report(&mut watch, id, Ended, "git push");
            }
            assert!(watch.has_breach());
        }
    }

    #[test]
    fn a_request_covers_neither_another_command_nor_a_new_step_under_an_old_id() {
        let mut other = watch();
        report(&mut other, "1", Started, "git push --force");
        other.request("r", None, approval(Some("git push")));
        report(&mut other, "1", Ended, "");
        assert!(other.has_breach());

        let mut reused = watch();
        reused.request("r", Some("1"), approval(Some("make")));
        report(&mut reused, "1", Ended, "make");
        report(&mut reused, "1", Ended, "git push");
        assert!(reused.has_breach());
    }

    #[test]
    fn a_request_that_says_less_than_its_step_falls_under_the_steps_rule() {
        for (step, said) in [(None, None), (Some("1"), Some("ls"))] {
            let mut watch = watch();
            report(&mut watch, "1", Started, "sudo id");
            let ask = watch.request("r", step, approval(said));
            assert_eq!(watch.policy().rule(&ask), Some(Rule::Deny("sudo *")));
        }
    }

    #[test]
    fn a_step_that_ended_without_running_has_broken_no_rule() {
        let mut watch = watch();
        for (id, command) in [("1", "sudo id"), ("2", "git push")] {
            report(&mut watch, id, Started, command);
            watch.dismiss(id, Instant::now());
        }
        assert_eq!((watch.deadline(), watch.finish(true)), (None, None));
    }

    #[test]
    fn a_step_left_open_counts_only_if_its_run_completed() {
        let mut watch = watch();
        report(&mut watch, "1", Started, "git push");
        assert_eq!(watch.finish(false), None);
        assert_eq!(watch.finish(true).unwrap().text, "git push");
    }
}
