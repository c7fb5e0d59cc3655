//! Turns the gateway's approvals and questions into what a person is shown.
//!
//! A request itself says little: a summary of its tool call, or only a target. So it is paired with that
//! call, whose arguments are shown.

use indexmap::IndexMap;
use serde_json::Value;

use crate::model::{CardContent, Field};
use crate::protocols::agents::{Turn, preview};
use crate::protocols::json::{items, strings, text};

/// The tool calls that have no result and no request yet, by their ids.
#[derive(Default)]
pub struct OpenCalls(IndexMap<String, Call>);

pub struct Call {
    pub id: String,
    tool: String,
    arguments: Value,
}

impl Call {
    /// From an event about a tool.
    pub fn new(payload: &Value) -> Self {
        let mut arguments = payload["arguments"].clone();
        if let Some(arguments) = arguments.as_object_mut() {
            arguments.remove("approval_id");
        }
        Self { id: text(&payload["tool_use_id"]).into(), tool: text(&payload["tool_name"]).into(), arguments }
    }
}

impl OpenCalls {
    pub fn insert(&mut self, call: Call) {
        self.0.insert(call.id.clone(), call);
    }

    pub fn remove(&mut self, id: &str) {
        self.0.shift_remove(id);
    }

    /// The call that has the command or target of `request`, or else the only one that it could be about.
    pub fn take_for(&mut self, request: &Value) -> Option<Call> {
        let named = [&request["command"], &request["display_target"]].map(text);
        let is_named = |call: &Call| {
            ["command", "path"]
                .iter()
                .filter_map(|name| call.arguments[name].as_str())
                .any(|own| named.contains(&own))
        };
        let names_another_command =
            |call: &Call| !named[0].is_empty() && call.arguments["command"].is_string();
        let at = match self.0.values().position(is_named) {
            Some(at) => at,
            None if self.0.len() == 1 && !names_another_command(&self.0[0]) => 0,
            None => return None,
        };
        self.0.shift_remove_index(at).map(|(_, call)| call)
    }
}

/// `request` is an event's payload, a tool's result or an entry in the listing.
pub fn approval(request: &Value, call: Option<&Call>, workspace: Option<&str>, turn: &Turn) -> CardContent {
    let named_tool = request["tool_name"].as_str().or(request["toolName"].as_str()).unwrap_or_default();
    let tool = call.map_or(named_tool, |call| &call.tool);
    let arguments = call.map(|call| &call.arguments).filter(|own| own.is_object());
    let summary = text(&request["command"]);
    let command = arguments.map_or(Some(summary), |arguments| arguments["command"].as_str());
    let mut notes = vec![summary, text(&request["display_target"])];
    notes.dedup();
    notes.retain(|note| Some(*note) != command);
    // These say what is asked of the sandbox, which the call's own arguments do not.
    let access = if is_for_sandbox(request) && arguments.is_some() {
        preview(&request["args"])
    } else {
        String::new()
    };
    notes.extend([&access, text(&request["warning"])]);

    let all = arguments.unwrap_or(&request["args"]);
    let ask = match command {
        Some(command) => turn.shell_approval(tool, command, all, workspace, &notes),
        None => turn.call_approval(tool, all["path"].as_str(), all, &notes).in_folder(workspace),
    };
    // Leaving the sandbox is more than the command that needs it. And the summary of code is only its start.
    let is_partial = arguments.is_none() && (summary.is_empty() || tool == "execute_code");
    if is_for_sandbox(request) || is_partial { ask.without_command() } else { ask }
}

pub fn is_for_sandbox(request: &Value) -> bool {
    text(&request["approval_kind"]).starts_with("sandbox_")
}

pub fn question(schema: &Value, outlives_turn: bool, turn: &Turn) -> CardContent {
    let field = |given: &Value| {
        let mut field = Field {
            name: text(&given["name"]).into(),
            text: text(&given["prompt"]).into(),
            required: given["required"] == true,
            ..Field::default()
        };
        for choice in strings(&given["choices"]) {
            let option = items(&given["options"]).iter().find(|option| option["label"] == choice);
            field.add_choice(&choice, option.map_or("", |option| text(&option["description"])));
        }
        field
    };
    turn.question(text(&schema["intro"]), items(&schema["fields"]).iter().map(field).collect(), outlives_turn)
}
