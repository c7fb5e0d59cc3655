//! An ACP agent's tool calls: their progress as steps, and the card for a request about one.

use std::collections::HashMap;
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::kind::Kind;
use crate::model::{CardContent, Choice, ToolStatus};
use crate::protocols::agents::{Turn, preview};
use crate::protocols::error::pattern;
use crate::protocols::json::{items, text};

/// What some agents list among a command's arguments, although it only describes the request.
const BOOKKEEPING: [&str; 6] =
    ["call_id", "turn_id", "parsed_cmd", "reason", "proposed_execpolicy_amendment", "available_decisions"];
/// The arguments of editing tools that a diff shows in full, in lower case and without underscores.
const SHOWN_BY_DIFF: [&str; 8] =
    ["path", "filepath", "content", "oldstring", "newstring", "replaceall", "diff", "changes"];

/// A report on a tool call. Any field but the id may be left out, and then keeps its value.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    #[serde(rename = "toolCallId")]
    pub id: String,
    name: Option<String>,
    title: Option<String>,
    kind: Option<String>,
    status: Option<String>,
    raw_input: Option<Value>,
    content: Option<Value>,
}

/// The calls of one turn that have not ended.
pub struct Steps {
    agent: Kind,
    open: HashMap<String, ToolCall>,
}

impl Steps {
    pub fn new(agent: Kind) -> Self {
        Self { agent, open: HashMap::new() }
    }

    /// `has_denied` says whether a request of this turn was denied, which also fails the calls beside it.
    pub fn update(&mut self, update: &Value, has_denied: bool, turn: &Turn) {
        let Ok(new) = ToolCall::deserialize(update) else { return };
        let is_first = update["sessionUpdate"] == "tool_call";
        // Later titles describe the result, so the first one is the name.
        let label = new.name.clone().or(new.title.clone()).filter(|_| is_first).unwrap_or_default();
        let known = self.open.remove(&new.id).filter(|_| !is_first).unwrap_or_default();
        let is_named_by_title = is_first && matches!(self.agent, Kind::OpenCode(_));
        let call = ToolCall {
            name: new.name.or(known.name).or(new.title.clone().filter(|_| is_named_by_title)),
            title: new.title.or(known.title),
            kind: new.kind.or(known.kind),
            status: new.status.or(known.status),
            raw_input: new.raw_input.or(known.raw_input),
            content: new.content.or(known.content),
            id: new.id,
        };
        let input = match (&call.raw_input, call.kind.as_deref()) {
            // Some agents give a command only as the title.
            (None, Some("execute")) => call.title.clone().unwrap_or_default(),
            (Some(Value::String(command)), Some("execute")) => command.clone(),
            // OpenCode names the folder before the model has written the command.
            (Some(Value::Object(fields)), Some("execute")) if fields.keys().all(|name| name == "cwd") => {
                String::new()
            }
            (input, _) => input.as_ref().map(preview).unwrap_or_default(),
        };
        match call.status.as_deref() {
            Some("completed") => return turn.tool(&call.id, &label, Some(ToolStatus::Completed), &input),
            // In OpenCode a command that ran is "completed", whatever its exit status.
            Some("failed") if has_denied || matches!(self.agent, Kind::OpenCode(_)) => {
                return turn.tool_not_run(&call.id, &label, &input);
            }
            Some("failed") => return turn.tool(&call.id, &label, Some(ToolStatus::Failed), &input),
            Some("pending") => turn.tool_queued(&call.id, &label, &input),
            _ => turn.tool(&call.id, &label, None, &input),
        }
        self.open.insert(call.id.clone(), call);
    }

    /// For a turn that a denial has ended before its other calls could run.
    pub fn drop_open(&mut self, turn: &Turn) {
        for (id, _) in self.open.drain() {
            turn.tool_not_run(&id, "", "");
        }
    }

    /// OpenCode 1 may ask about a call before it reports the arguments, which its request does not have.
    pub fn awaits_arguments(&self, asked: &ToolCall) -> bool {
        let is_pending = |step: &ToolCall| step.status.as_deref() == Some("pending");
        matches!(self.agent, Kind::OpenCode(_))
            && asked.name.is_none()
            && self.open.get(&asked.id).is_none_or(is_pending)
    }

    /// The card for a request about `asked`, with all that the request and the step together say.
    pub fn card(&self, asked: &ToolCall, folder: &str, turn: &Turn) -> CardContent {
        let unreported = ToolCall::default();
        let step = self.open.get(&asked.id).unwrap_or(&unreported);
        let title = asked.title.as_deref().or(step.title.as_deref()).unwrap_or_default();
        let kind = asked.kind.as_deref().or(step.kind.as_deref());
        let arguments = all_arguments(step, asked);
        let blocks = items(asked.content.as_ref().or(step.content.as_ref()).unwrap_or(&Value::Null));
        let edits: Vec<_> = blocks.iter().filter(|block| block["type"] == "diff").collect();
        let diffs = edits.iter().map(|block| diff(block, &arguments)).collect::<Vec<_>>().join("\n");

        let is_incomplete = self.awaits_arguments(asked);
        let is_empty = arguments.as_object().is_some_and(Map::is_empty);
        if is_incomplete || (is_empty && diffs.is_empty() && !matches!(self.agent, Kind::OpenCode(_))) {
            let ask = turn.approval(kind.unwrap_or("other"), None, &[title, &preview(&arguments), &diffs]);
            return ask.in_folder(Some(folder).filter(|_| !is_incomplete));
        }
        if let (Some(command), None | Some("execute")) = (command_of(&arguments), kind) {
            let details = [if command.contains(title) { "" } else { title }];
            return turn.shell_approval(
                kind.unwrap_or("other"),
                &command,
                &arguments,
                Some(folder),
                &details,
            );
        }
        let kind = kind.unwrap_or("other");
        let mut names = arguments.as_object().into_iter().flat_map(Map::keys);
        if !diffs.is_empty()
            && names.all(|name| SHOWN_BY_DIFF.contains(&&*name.replace('_', "").to_lowercase()))
        {
            let details = [if diffs.contains(title) { "" } else { title }];
            let file = if let [only] = edits[..] { only["path"].as_str() } else { None };
            return turn.edit_approval(kind, file, &diffs, &details).in_folder(Some(folder));
        }

        // A request of another kind than its step is about something else, such as leaving the workspace.
        let step_name = step.name.as_deref().filter(|_| step.kind.as_deref().is_none_or(|own| own == kind));
        // OpenCode 2 asks once for each call that a script makes, and does not say which.
        let is_script = matches!(self.agent, Kind::OpenCode(_)) && step_name == Some("execute");
        let called = if is_script { tools_in_script(text(&arguments["code"])) } else { String::new() };
        let ask = match asked.name.as_deref().or(step_name) {
            Some(name) => turn.call_approval(
                name,
                None,
                &arguments,
                &[if name == title { "" } else { title }, &diffs, &called],
            ),
            None => {
                turn.call_approval(kind, Some(title).filter(|title| !title.is_empty()), &arguments, &[&diffs])
            }
        };
        ask.in_folder(Some(folder)).at_most(if is_script { Choice::Once } else { Choice::Always })
    }
}

/// Lists the MCP tools that a script of OpenCode 2 names, one on each line, where `deny` and `ask` rules see them.
fn tools_in_script(code: &str) -> String {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\btools(?:\.|\[["'])([\w-]+)(?:["']\])?(?:\.|\[["'])([\w-]+)"#));
    let names: IndexSet<_> =
        CALL.captures_iter(code).map(|call| format!("\n{}_{}", &call[1], &call[2])).collect();
    if names.is_empty() { String::new() } else { format!("It calls:{}", String::from_iter(names)) }
}

/// The step's arguments and the request's. Where both have a command, the one that holds the other is kept.
fn all_arguments(step: &ToolCall, asked: &ToolCall) -> Value {
    let mut all = Map::new();
    for input in [&step.raw_input, &asked.raw_input].into_iter().flatten() {
        match input {
            Value::Object(fields) => all.extend(fields.clone()),
            Value::Null => {}
            other => drop(all.insert("input".into(), other.clone())),
        }
    }
    let command = |call: &ToolCall| call.raw_input.as_ref().and_then(command_of);
    if let (Some(whole), Some(requested)) = (command(step), command(asked))
        && !requested.contains(&whole)
    {
        // The agent may ask about one part of a compound command, but an answer lets all of it run.
        if !whole.contains(&requested) {
            all.insert("requested_command".into(), requested.into());
        }
        all.insert("command".into(), whole.into());
    }
    if all.contains_key("command")
        && asked.kind.as_ref().or(step.kind.as_ref()).is_some_and(|kind| kind == "execute")
    {
        all.retain(|name, _| !BOOKKEEPING.contains(&name.as_str()));
    }
    all.into()
}

/// A command may be text, or a list of words.
fn command_of(arguments: &Value) -> Option<String> {
    let command = &arguments["command"];
    (command.is_string() || command.is_array())
        .then(|| preview(arguments))
        .filter(|own| !own.trim().is_empty())
}

fn diff(block: &Value, arguments: &Value) -> String {
    let changes = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_millis(100))
        .diff_lines(text(&block["oldText"]), text(&block["newText"]));
    let extent = if block["oldText"].is_null() {
        " (the whole file, in place of anything that it holds)"
    } else if arguments["replace_all"] == true || arguments["replaceAll"] == true {
        " (at every place that matches)"
    } else {
        ""
    };
    format!("{}{extent}\n{}", text(&block["path"]), changes.unified_diff())
}
