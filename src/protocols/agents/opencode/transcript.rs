//! Turns OpenCode's message parts, which come as snapshots and deltas, into a turn's output.

use std::collections::{HashMap, HashSet};

use super::events::{Content, Part, ToolReport};
use super::requests::{Call, CallId};
use crate::model::{Channel, ToolStatus, Usage};
use crate::protocols::agents::{Turn, preview};

#[derive(Default)]
pub struct Transcript {
    /// Messages that are not the answer: the user's own, and summaries of the history.
    ignored: HashSet<String>,
    parts: HashMap<String, Prose>,
    /// The tool calls that have not ended.
    calls: HashMap<CallId, Call>,
    /// The id under which each tool call is shown.
    step_ids: HashMap<CallId, String>,
    /// Each call of the model has usage of its own, and may be reported more than once.
    usage: HashMap<String, Usage>,
    pub cut_short: bool,
}

struct Prose {
    channel: Channel,
    /// How many of its bytes have been passed on.
    written: usize,
    /// Deltas were missed, so only its closing snapshot can add to it.
    broken: bool,
}

impl Transcript {
    pub fn ignore(&mut self, message: &str) {
        self.ignored.insert(message.to_owned());
    }

    pub fn snapshot(&mut self, part: Part, turn: &Turn) {
        if self.ignored.contains(&part.message) {
            return;
        }
        match part.content {
            Content::Text(channel, text) => {
                let prose = self.parts.entry(part.id).or_insert(Prose { channel, written: 0, broken: false });
                let rest = text.get(prose.written..).unwrap_or_default();
                prose.written += rest.len();
                turn.write(channel, rest);
            }
            Content::Tool(report) => self.tool(report, turn),
            Content::StepEnd { usage, cut_short } => {
                self.cut_short = cut_short;
                self.usage.insert(part.id, usage);
                turn.set_usage(self.usage.values().fold(Usage::default(), |sum, step| sum.plus(*step)));
            }
        }
    }

    pub fn tool(&mut self, ToolReport { id, call, status }: ToolReport, turn: &Turn) {
        let step = self.step_id(&id);
        let input = call.arguments.as_ref().map(preview).unwrap_or_default();
        match status {
            None => turn.tool_queued(&step, &call.tool, &input),
            // A command that ran is "completed", whatever its exit status.
            Some(ToolStatus::Failed) => turn.tool_not_run(&step, &call.tool, &input),
            Some(_) => turn.tool(&step, &call.tool, status, &input),
        }
        if matches!(status, Some(ToolStatus::Completed | ToolStatus::Failed)) {
            self.calls.remove(&id);
            return;
        }
        let known = self.calls.entry(id).or_default();
        if !call.tool.is_empty() {
            known.tool = call.tool;
        }
        if call.arguments.is_some() {
            known.arguments = call.arguments;
        }
    }

    /// A call that is under way, once its arguments are known.
    pub fn call(&self, id: &CallId) -> Option<&Call> {
        self.calls.get(id).filter(|call| call.arguments.is_some())
    }

    /// The call's own id, unless another message of this turn has used that.
    pub fn step_id(&mut self, call: &CallId) -> String {
        if let Some(known) = self.step_ids.get(call) {
            return known.clone();
        }
        let is_taken = self.step_ids.keys().any(|other| other.id == call.id);
        let step = if is_taken { format!("{}:{}", call.message, call.id) } else { call.id.clone() };
        self.step_ids.insert(call.clone(), step.clone());
        step
    }

    pub fn delta(&mut self, part: &str, text: &str, turn: &Turn) {
        if let Some(prose) = self.parts.get_mut(part).filter(|prose| !prose.broken) {
            prose.written += text.len();
            turn.write(prose.channel, text);
        }
    }

    pub fn missed_deltas(&mut self) {
        for prose in self.parts.values_mut() {
            prose.broken = true;
        }
    }
}
