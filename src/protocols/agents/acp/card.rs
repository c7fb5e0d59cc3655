//! Builds the card for an ACP agent's request for permission.
//!
//! A *call* here is a tool call. The agent describes it twice: in the JSON-RPC *request* for permission, and in
//! its reports on the step. The request often says less, so the card is made from both. The card gets an
//! *action* (the exact command, edit or tool call, which `allow` rules and grants can match) only when the call's
//! arguments or diffs are known.

use std::sync::LazyLock;
use std::time::Duration;

use agent_client_protocol_schema::v1::{
    Diff, ToolCallContent, ToolCallStatus, ToolCallUpdateFields, ToolKind,
};
use indexmap::IndexSet;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::kind::AgentKind;
use super::steps::has_only_folder;
use crate::model::{CardContent, Choice};
use crate::protocols::agents::decode::lenient;
use crate::protocols::agents::opencode::script_of;
use crate::protocols::agents::{Turn, preview};
use crate::protocols::error::pattern;

/// Fields that some agents list among a command's arguments, although they only describe the request.
const BOOKKEEPING_ARGUMENTS: [&str; 6] =
    ["call_id", "turn_id", "parsed_cmd", "reason", "proposed_execpolicy_amendment", "available_decisions"];
/// The arguments of editing tools that a diff shows in full, in lower case and without underscores.
const ARGUMENTS_SHOWN_BY_DIFF: [&str; 8] =
    ["path", "filepath", "content", "oldstring", "newstring", "replaceall", "diff", "changes"];
/// How long computing a diff may take. After that, the library settles for a correct but longer diff.
const DIFF_TIMEOUT: Duration = Duration::from_millis(100);

/// The two descriptions of a call that needs permission. In each, ACP's `raw_input` is the call's arguments.
pub struct RequestedCall<'a> {
    pub agent: AgentKind,
    /// The call as the request describes it.
    pub request: &'a ToolCallUpdateFields,
    /// The call as the agent has reported it so far, if it has.
    pub step: Option<&'a ToolCallUpdateFields>,
}

/// The arguments of a shell tool.
#[derive(Deserialize)]
struct ShellArguments {
    /// Text, or a list of words.
    command: Value,
}

/// Whether an editing tool replaces every match, which its diff does not show. Agents spell this in two ways.
#[derive(Default, Deserialize)]
struct EditArguments {
    #[serde(default, deserialize_with = "lenient")]
    replace_all: bool,
    #[serde(default, rename = "replaceAll", deserialize_with = "lenient")]
    replace_all_in_camel_case: bool,
}

impl RequestedCall<'_> {
    /// Whether the call's arguments are still to come.
    ///
    /// OpenCode 1 may ask about a call before it reports the arguments, which its request does not have.
    pub fn awaits_arguments(&self) -> bool {
        self.agent.is_opencode()
            && self.request.name.is_none()
            && self.step.is_none_or(|step| step.status == Some(ToolCallStatus::Pending))
    }

    /// The card, for a session that works in `folder`. `None` if the agent has said nothing that a person
    /// could decide on.
    pub fn card(&self, folder: &str, turn: &Turn) -> Option<CardContent> {
        let kind = kind_name(self.kind());
        let title = self.field(|call| call.title.as_deref()).unwrap_or_default();
        let arguments = self.arguments();
        let edits = self.edits();
        let diffs = edits.iter().map(|edit| diff_text(edit, &arguments)).collect::<Vec<_>>().join("\n");

        if self.awaits_arguments() || (edits.is_empty() && !self.has_arguments(&arguments)) {
            // The arguments are unknown, so the card has no action. It shows whatever has been reported.
            // `preview` gives the command in `arguments`, or else all of them as JSON.
            let known_details = [title, &preview(&arguments), &diffs];
            if known_details.iter().all(|text| text.trim().is_empty()) {
                return None;
            }
            // Arguments that are still to come may name another folder.
            let folder = if self.awaits_arguments() { None } else { Some(folder) };
            return Some(turn.approval(&kind, None, &known_details).in_folder(folder));
        }
        if let Some(command) = command_of(&arguments)
            && matches!(self.kind(), None | Some(ToolKind::Execute))
        {
            // Here and below, the title is left out if it would only repeat the rest of the card.
            let details = [if command.contains(title) { "" } else { title }];
            return Some(turn.shell_approval(&kind, &command, &arguments, Some(folder), &details));
        }
        let card = if !edits.is_empty() && diff_covers_arguments(&arguments) {
            let details = [if diffs.contains(title) { "" } else { title }];
            let file = if let [only] = edits[..] { only.path.to_str() } else { None };
            turn.edit_approval(&kind, file, &diffs, &details)
        } else {
            self.call_card(title, &arguments, &diffs, turn)
        };
        Some(card.in_folder(Some(folder)))
    }

    /// The card for any tool but a shell or a plain edit, which lists all of the arguments.
    fn call_card(&self, title: &str, arguments: &Value, diffs: &str, turn: &Turn) -> CardContent {
        // If the request's kind of tool differs from the step's, the request is not about the step's tool but
        // about something else, such as leaving the workspace. The step's name is then not used.
        let same_step = self.step.filter(|step| step.kind.is_none() || step.kind == self.kind());
        let step_name = same_step.and_then(|step| step.name.as_deref());
        let Some(name) = self.request.name.as_deref().or(step_name) else {
            // With no tool name, the title serves as the target: what the call acts on, which a rule can name.
            let target = if title.is_empty() { None } else { Some(title) };
            return turn.call_approval(&kind_name(self.kind()), target, arguments, &[diffs]);
        };
        let title = if name == title { "" } else { title };
        if self.agent.is_opencode() && step_name == Some("execute") {
            // OpenCode 2's tool `execute` runs a script that calls other tools. OpenCode asks once for each such
            // call, and does not say which. A grant for one would cover them all, so none is offered.
            let called = tools_in_script(script_of(arguments).unwrap_or_default());
            return turn.call_approval(name, None, arguments, &[title, diffs, &called]).at_most(Choice::Once);
        }
        turn.call_approval(name, None, arguments, &[title, diffs])
    }

    /// A field of the request, or else the same field of the step.
    fn field<'s, T>(&'s self, get: impl Fn(&'s ToolCallUpdateFields) -> Option<T>) -> Option<T> {
        get(self.request).or_else(|| get(self.step?))
    }

    fn kind(&self) -> Option<ToolKind> {
        self.field(|call| call.kind)
    }

    /// The changes to files that the call reports.
    fn edits(&self) -> Vec<&Diff> {
        let mut edits = Vec::new();
        for block in self.field(|call| call.content.as_deref()).unwrap_or_default() {
            if let ToolCallContent::Diff(diff) = block {
                edits.push(diff);
            }
        }
        edits
    }

    /// Whether `arguments` are the call's real ones, and not just the absence of a report.
    fn has_arguments(&self, arguments: &Value) -> bool {
        // OpenCode reports the folder of a shell call before the model has written the command.
        if self.kind() == Some(ToolKind::Execute) && has_only_folder(arguments) {
            return false;
        }
        // Only OpenCode is known to mean "this tool takes no arguments" by an empty object.
        if self.agent.is_opencode() {
            return self.field(|call| call.raw_input.as_ref()).is_some();
        }
        arguments.as_object().is_some_and(|fields| !fields.is_empty())
    }

    /// The step's arguments and the request's, as one object.
    fn arguments(&self) -> Value {
        let in_step = self.step.and_then(|step| step.raw_input.as_ref());
        let in_request = self.request.raw_input.as_ref();
        let mut all = Map::new();
        for input in in_step.into_iter().chain(in_request) {
            match input {
                Value::Object(fields) => all.extend(fields.clone()),
                Value::Null => {}
                other => {
                    all.insert("input".into(), other.clone());
                }
            }
        }
        // The agent may ask about one part of a compound command, but an approval lets all of it run.
        if let Some(whole) = in_step.and_then(command_of)
            && let Some(requested) = in_request.and_then(command_of)
            && !requested.contains(&whole)
        {
            if !whole.contains(&requested) {
                all.insert("requested_command".into(), requested.into());
            }
            all.insert("command".into(), whole.into());
        }
        if all.contains_key("command") && self.kind() == Some(ToolKind::Execute) {
            all.retain(|name, _| !BOOKKEEPING_ARGUMENTS.contains(&name.as_str()));
        }
        all.into()
    }
}

/// A kind of tool as ACP writes it, such as `execute`.
fn kind_name(kind: Option<ToolKind>) -> String {
    String::deserialize(json!(kind.unwrap_or_default())).unwrap_or_default()
}

/// The command in a tool's `arguments`, as text.
fn command_of(arguments: &Value) -> Option<String> {
    let ShellArguments { command } = ShellArguments::deserialize(arguments.as_object()?).ok()?;
    if !command.is_string() && !command.is_array() {
        return None;
    }
    let text = preview(arguments);
    if text.trim().is_empty() { None } else { Some(text) }
}

/// Whether a diff shows everything that an editing tool's `arguments` say.
fn diff_covers_arguments(arguments: &Value) -> bool {
    let is_shown = |name: &String| ARGUMENTS_SHOWN_BY_DIFF.contains(&&*name.replace('_', "").to_lowercase());
    arguments.as_object().is_none_or(|fields| fields.keys().all(is_shown))
}

/// An edit as a unified diff, under a line with its path.
fn diff_text(edit: &Diff, arguments: &Value) -> String {
    let old_text = edit.old_text.as_deref().unwrap_or_default();
    let changes =
        similar::TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old_text, edit.new_text.as_str());
    let options = EditArguments::deserialize(arguments).unwrap_or_default();
    let extent = if edit.old_text.is_none() {
        " (the whole file, in place of anything that it holds)"
    } else if options.replace_all || options.replace_all_in_camel_case {
        " (at every place that matches)"
    } else {
        ""
    };
    format!("{}{extent}\n{}", edit.path.display(), changes.unified_diff())
}

/// Lists the tools of MCP (Model Context Protocol) servers that a script of OpenCode 2 names. Each is on a line
/// of its own, as `SERVER_TOOL`, so that `deny` and `ask` rules see them.
fn tools_in_script(script: &str) -> String {
    /// Matches `tools.SERVER.TOOL`, with either name in brackets and quotes instead.
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\btools(?:\.|\[["'])([\w-]+)(?:["']\])?(?:\.|\[["'])([\w-]+)"#));
    let lines: IndexSet<_> =
        CALL.captures_iter(script).map(|call| format!("\n{}_{}", &call[1], &call[2])).collect();
    if lines.is_empty() { String::new() } else { format!("It calls:{}", String::from_iter(lines)) }
}
