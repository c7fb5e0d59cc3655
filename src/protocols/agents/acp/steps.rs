//! Merges an ACP agent's reports on its tool calls, and passes them on as steps.
//!
//! A *call* here is a tool call. Each report on it has only the fields that have changed.

use std::collections::HashMap;

use agent_client_protocol_schema::v1::{ToolCallId, ToolCallStatus, ToolCallUpdateFields, ToolKind};
use serde_json::{Value, json};

use super::output::{self, Terminal};
use super::run::Run;
use super::updates::ToolReport;
use crate::model::ToolStatus;
use crate::protocols::agents::{EXPIRED_REASON, Turn, preview};

/// All that has been reported about a call that has not ended.
#[derive(Default)]
pub struct OpenCall {
    pub fields: ToolCallUpdateFields,
    /// The error message, if any report on the call had a malformed field that a card would show.
    pub defect: Option<String>,
    /// The output and the exit status of a command, for the agents that stream those.
    terminal: Terminal,
}

/// The tool calls of one turn.
pub struct Steps<'a, 't> {
    run: &'a Run,
    turn: &'a Turn<'t>,
    open: HashMap<ToolCallId, OpenCall>,
}

impl<'a, 't> Steps<'a, 't> {
    pub fn new(run: &'a Run, turn: &'a Turn<'t>) -> Self {
        Self { run, turn, open: HashMap::new() }
    }

    pub fn get(&self, id: &ToolCallId) -> Option<&OpenCall> {
        self.open.get(id)
    }

    /// Takes in the first report on a call.
    pub fn start(&mut self, mut report: ToolReport) {
        let fields = &mut report.call.fields;
        // Later titles describe the result, so only the first can serve as the step's name.
        let step_name = fields.name.clone().or(fields.title.clone()).unwrap_or_default();
        if self.run.agent_kind().is_opencode() && fields.name.is_none() {
            // OpenCode's first title is exactly the name of the tool.
            fields.name = fields.title.clone();
        }
        self.merge(OpenCall::default(), report, &step_name);
    }

    /// Takes in a later report on a call.
    pub fn update(&mut self, report: ToolReport) {
        let known = self.open.remove(&report.call.tool_call_id).unwrap_or_default();
        self.merge(known, report, "");
    }

    /// Fails the calls that are still open, for a turn that a denial has ended before they could run.
    pub fn fail_open_calls(&mut self) {
        for (id, _) in self.open.drain() {
            // The empty strings keep the step's name and input as they are.
            self.turn.tool_not_run(&id.0, "", "");
        }
    }

    /// Adds `report` to `call`, and reports the step. An empty `step_name` leaves the step's name as it is.
    fn merge(&mut self, mut call: OpenCall, report: ToolReport, step_name: &str) {
        let id = report.call.tool_call_id.clone();
        call.absorb(report);
        if matches!(call.fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed)) {
            self.open.remove(&id);
            self.report_end(&id, step_name, &call);
            return;
        }
        // `Pending` means that the call has not started. For one that has, the status `None` leaves the step
        // running.
        if call.fields.status == Some(ToolCallStatus::Pending) {
            self.turn.tool_queued(&id.0, step_name, &call.input());
        } else {
            self.turn.tool(&id.0, step_name, None, &call.input());
        }
        self.turn.tool_details(&id.0, call.arguments().as_ref(), None);
        self.open.insert(id, call);
    }

    /// Reports how a call ended: it ran and succeeded, ran and failed, or never ran.
    fn report_end(&self, id: &ToolCallId, step_name: &str, call: &OpenCall) {
        let input = call.input();
        let mut result = output::text(&call.fields, &call.terminal);
        if call.fields.status == Some(ToolCallStatus::Completed) {
            let has_failed = output::command_failed(&call.fields, &call.terminal);
            let status = if has_failed { ToolStatus::Failed } else { ToolStatus::Completed };
            self.turn.tool(&id.0, step_name, Some(status), &input);
        } else if self.run.has_denied.get() || self.run.agent_kind().is_opencode() {
            // A card of this turn was denied or has expired, or the agent is OpenCode.
            // In both cases `failed` means that the call never ran. A denial also fails the calls that were made
            // along with the denied one, and OpenCode reports every command that ran as `completed`.
            self.turn.tool_not_run(&id.0, step_name, &input);
            if self.run.expired_calls.borrow().contains(id) {
                // ACP cannot tell the agent that a card expired, so its own result says that the user refused.
                result = Some(EXPIRED_REASON.to_owned());
            }
        } else {
            self.turn.tool(&id.0, step_name, Some(ToolStatus::Failed), &input);
        }
        self.turn.tool_details(&id.0, call.arguments().as_ref(), result.as_deref());
    }
}

impl OpenCall {
    /// Overwrites the fields that `report` has, and keeps the others.
    fn absorb(&mut self, report: ToolReport) {
        let new = report.call.fields;
        let known = &mut self.fields;
        known.name = new.name.or(known.name.take());
        known.title = new.title.or(known.title.take());
        known.kind = new.kind.or(known.kind);
        known.status = new.status.or(known.status);
        known.content = new.content.or(known.content.take());
        known.raw_input = new.raw_input.or(known.raw_input.take());
        known.raw_output = new.raw_output.or(known.raw_output.take());
        self.defect = report.defect.or(self.defect.take());
        if let Some(meta) = &report.call.meta {
            self.terminal.update(meta);
        }
    }

    /// The call's arguments, once the model has written them.
    fn arguments(&self) -> Option<Value> {
        let is_command = self.fields.kind == Some(ToolKind::Execute);
        match &self.fields.raw_input {
            // Some agents give a command only as the title.
            None if is_command => self.fields.title.as_ref().map(|command| json!({"command": command})),
            Some(Value::String(command)) if is_command => Some(json!({"command": command})),
            Some(input) if is_command && has_only_folder(input) => None,
            input => input.clone(),
        }
    }

    /// The whole command, or else the arguments as JSON. The policy's rules are matched against this.
    fn input(&self) -> String {
        self.arguments().as_ref().map(preview).unwrap_or_default()
    }
}

/// Whether a shell's `arguments` have no command yet. OpenCode names the folder before the model has written one.
pub fn has_only_folder(arguments: &Value) -> bool {
    arguments.as_object().is_some_and(|fields| fields.keys().all(|name| name == "cwd"))
}
