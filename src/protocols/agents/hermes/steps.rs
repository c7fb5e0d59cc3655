//! The steps of a run, and how they pair with approvals and with the calls in the stored session.
//!
//! Release 0.19 puts no call id in its events, so pairing goes by tool, command and order.
//!
//! In this file a *call* is a tool call as Hermes stores it, in its own transcript of the session.
//!
//! A `Lookup` is the result of looking for a call there: `Found`, `Unclear` if it could not be told, or
//! `NoRecord` if nothing was looked up or stored. A *mask* is what Hermes shows in place of a secret, such as
//! `***`.

use ulid::Ulid;

use super::command_text::{is_masked_form, summarizes, summary_of};
use super::stored_calls::{CallResult, Lookup, SHELL_TOOL, StoredCall};
use super::wire::{RunState, ToolCompleted, ToolStarted};
use crate::model::ToolStatus;
use crate::protocols::agents::turn::Turn;

/// Every step that a run's events have reported.
#[derive(Default)]
pub struct Steps {
    /// The steps in the order in which they started.
    all: Vec<Step>,
    /// Set when the event stream has broken, after which only the session shows that a step has ended.
    is_stream_lost: bool,
}

/// One tool call, as far as the events and the session have shown it.
#[derive(Clone)]
pub struct Step {
    /// The call's id if the event had one, or else an id of our own.
    pub id: String,
    pub tool: String,
    /// Hermes's summary of the command or of the main argument.
    pub summary: String,
    /// The result of looking for the step's call in the stored session, when the step started. Cards and
    /// rules rely on it.
    pub lookup: Lookup,
    /// The key of the stored call that the step's arguments and result are taken from.
    call_key: Option<String>,
    is_running: bool,
    has_approval: bool,
    /// Whether the result has been reported, after which the session has nothing to add.
    has_result: bool,
}

impl Steps {
    /// Adds the step of a `tool.started` event.
    pub fn start(&mut self, event: &ToolStarted, lookup: Lookup) -> &Step {
        let call_key = match &lookup {
            Lookup::Found(call) => Some(call.key.clone()),
            Lookup::NoRecord | Lookup::Unclear => None,
        };
        self.all.push_mut(Step {
            id: event.tool_call_id.clone().unwrap_or_else(|| Ulid::generate().to_string()),
            tool: event.tool.to_string(),
            summary: summary_of(&event.preview).to_owned(),
            lookup,
            call_key,
            is_running: true,
            has_approval: false,
            has_result: false,
        })
    }

    /// Finds the shell call that a `tool.started` event reports. Calls start in their stored order.
    pub fn find_started_call(&self, event: &ToolStarted, calls: Vec<StoredCall>) -> Lookup {
        let summary = summary_of(&event.preview);
        let mut unpaired = calls.into_iter().filter(|call| call.is_shell() && self.step_of(call).is_none());
        match unpaired.find(|call| summarizes(summary, call.command())) {
            Some(call) => Lookup::Found(Box::new(call)),
            None => Lookup::Unclear,
        }
    }

    /// Ends the step of a `tool.completed` event, and returns its id. If the event names no call, it is
    /// taken to be about the oldest running step of that tool.
    pub fn complete(&mut self, event: &ToolCompleted) -> String {
        let by_id = self.find_running(|step| event.tool_call_id.as_ref() == Some(&step.id));
        let Some(index) = by_id.or_else(|| self.find_running(|step| step.tool == event.tool)) else {
            return Ulid::generate().to_string();
        };
        self.all[index].is_running = false;
        self.all[index].id.clone()
    }

    /// Finds the running step that an approval of `command` is about. Each step is returned only once.
    pub fn claim_for_approval(&mut self, command: &str) -> Option<Step> {
        let find = |fits: &dyn Fn(&Step) -> bool| self.find_running(|step| !step.has_approval && fits(step));
        let index = find(&|step| step.known_command() == command)
            .or_else(|| find(&|step| step.could_have_command(command)))
            // A tool that is not the shell words its approval in its own way.
            .or_else(|| find(&|step| step.tool != SHELL_TOOL && self.running_count() == 1))?;
        self.all[index].has_approval = true;
        Some(self.all[index].clone())
    }

    pub fn running_count(&self) -> usize {
        self.all.iter().filter(|step| step.is_running).count()
    }

    /// Whether exactly one step is running, and it is a shell command.
    pub fn runs_one_shell_step(&self) -> bool {
        self.running_count() == 1 && self.latest_tool() == SHELL_TOOL
    }

    /// The tool of the latest running step, or the shell if none is running.
    pub fn latest_tool(&self) -> &str {
        self.all.iter().rfind(|step| step.is_running).map_or(SHELL_TOOL, |step| &step.tool)
    }

    /// Records that no more events will come.
    pub fn stream_lost(&mut self) {
        self.is_stream_lost = true;
    }

    /// Whether reading the session could add to any step.
    pub fn lacks_details(&self) -> bool {
        self.all.iter().any(|step| !step.has_result)
    }

    /// Reports the arguments and the results that `calls` hold for the steps.
    pub fn report_details(&mut self, calls: &[StoredCall], turn: &Turn) {
        for index in 0..self.all.len() {
            if self.all[index].has_result {
                continue;
            }
            let Some(call) = self.call_of(&self.all[index], calls) else { continue };
            let step = &mut self.all[index];
            step.call_key = Some(call.key.clone());
            turn.tool_details(&step.id, Some(&call.arguments), None);
            // While events come, a step ends by its event, so that the rules see its approval first.
            if let Some(result) = &call.result
                && (!step.is_running || self.is_stream_lost)
            {
                // The stored exit status overrides the status from `tool.completed`, since that event may
                // have been about a parallel step.
                if step.is_running || result.exit_code.is_some() {
                    // The empty name and preview keep the step's earlier ones.
                    turn.tool(&step.id, "", Some(status_of(result)), "");
                }
                turn.tool_details(&step.id, None, Some(&result.text));
                step.has_result = true;
            }
        }
    }

    /// Reports the run's stored shell calls as steps, in place of the events of a stream that has broken.
    /// If the run waits for an approval, that approval is about its first unfinished call.
    pub fn report_stored_shell_calls(&self, calls: &[StoredCall], state: RunState, turn: &Turn) {
        let mut has_unclaimed_approval = state == RunState::WaitingForApproval;
        for call in calls.iter().filter(|call| call.is_shell()) {
            let id = match self.step_of(call) {
                Some(step) if !step.is_running => continue,
                Some(step) => &step.id,
                None => &call.key,
            };
            if let Some(result) = &call.result {
                turn.tool(id, SHELL_TOOL, Some(status_of(result)), call.command());
                turn.tool_details(id, Some(&call.arguments), Some(&result.text));
                continue;
            }
            turn.tool_queued(id, SHELL_TOOL, call.command());
            turn.tool_details(id, Some(&call.arguments), None);
            if has_unclaimed_approval {
                has_unclaimed_approval = false;
                // The approval is denied and never shown, but the policy check must see that the agent asked.
                turn.pair_with_step(id, id, turn.approval(SHELL_TOOL, Some(call.command()), &[]));
            }
        }
    }

    /// The index of the oldest running step that `fits`.
    fn find_running(&self, fits: impl Fn(&Step) -> bool) -> Option<usize> {
        self.all.iter().position(|step| step.is_running && fits(step))
    }

    /// The step that `call` has been paired with.
    fn step_of(&self, call: &StoredCall) -> Option<&Step> {
        self.all.iter().find(|step| step.call_key.as_ref() == Some(&call.key))
    }

    /// Finds the stored call of `step`. It finds none rather than risk showing another call's output.
    fn call_of<'a>(&self, step: &Step, calls: &'a [StoredCall]) -> Option<&'a StoredCall> {
        if let Some(key) = &step.call_key {
            return calls.iter().find(|call| call.key == *key);
        }
        let candidates: Vec<&StoredCall> =
            calls.iter().filter(|call| call.tool == step.tool && self.step_of(call).is_none()).collect();
        if let Some(call) = candidates.iter().find(|call| call.call_id == step.id) {
            return Some(call);
        }
        if let Some(call) = candidates.iter().find(|call| step.is_summary_of(call)) {
            return Some(call);
        }
        // Order alone decides only if the tool has as many calls as steps. A call that Hermes blocked has no
        // events, and a queued call has none yet.
        let unpaired_steps =
            self.all.iter().filter(|other| other.tool == step.tool && other.call_key.is_none()).count();
        if unpaired_steps == candidates.len() { candidates.first().copied() } else { None }
    }
}

impl Step {
    /// The whole command if the session showed it, or else its summary.
    pub fn known_command(&self) -> &str {
        match &self.lookup {
            Lookup::Found(call) => call.command(),
            Lookup::NoRecord | Lookup::Unclear => &self.summary,
        }
    }

    /// Whether an approval that shows `command` could be about this step, allowing for masks and summaries.
    fn could_have_command(&self, command: &str) -> bool {
        match &self.lookup {
            Lookup::Found(call) => is_masked_form(command, call.command()),
            Lookup::NoRecord | Lookup::Unclear => {
                summarizes(&self.summary, command) || is_masked_form(command, &self.summary)
            }
        }
    }

    /// Whether the step's summary fits the command of `call`, or is one of its arguments.
    fn is_summary_of(&self, call: &StoredCall) -> bool {
        if self.summary.is_empty() {
            return false;
        }
        if !call.command().is_empty() {
            return summarizes(&self.summary, call.command());
        }
        call.arguments.as_object().is_some_and(|fields| fields.values().any(|value| *value == self.summary))
    }
}

fn status_of(result: &CallResult) -> ToolStatus {
    match result.exit_code {
        Some(0) | None => ToolStatus::Completed,
        Some(_) => ToolStatus::Failed,
    }
}
