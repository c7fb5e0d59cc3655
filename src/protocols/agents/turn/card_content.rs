//! Builds the content of the cards that a person is shown: approvals and questions.
//!
//! An approval's text shows everything that it would permit, and its [`Action`] is what rules and grants
//! compare. Protocols read their wire formats, and call the builder here that fits.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Turn;
use crate::model::{Action, CardContent, CardSubject, Choice, Field};
use crate::protocols::agents::commands::with_sorted_keys;

/// How long a question waits if it outlives its turn. No run waits for its reply, so it can wait long.
const DETACHED_QUESTION_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
/// The names under which shell tools take their working folder.
const FOLDER_ARGUMENTS: [&str; 2] = ["workdir", "cwd"];
/// Arguments of shell tools that do not change what a command does, so that a grant may ignore them.
const INERT_ARGUMENTS: [&str; 4] = ["description", "justification", "timeout", "timeout_ms"];

impl Turn<'_> {
    /// An approval for `command`, which is `None` if the agent does not say exactly what it will do.
    /// Each of `details` is a further paragraph of the card's text.
    pub fn approval(&self, tool: &str, command: Option<&str>, details: &[&str]) -> CardContent {
        let command = command.filter(|command| !command.trim().is_empty());
        self.approval_card(tool, command.map(Action::from), command.as_slice(), details)
    }

    /// An approval for a shell tool whose `arguments` are known. The card shows them all. An argument that
    /// may change what `command` does, such as `env`, becomes part of the action: a grant then needs the
    /// same argument, and no `allow` rule matches.
    ///
    /// The folder is the one in `arguments`, resolved against `default_folder` if it is relative or absent.
    pub fn shell_approval(
        &self,
        tool: &str,
        command: &str,
        arguments: &Value,
        default_folder: Option<&str>,
        details: &[&str],
    ) -> CardContent {
        // The arguments stay untyped, since those that greenroom does not know must be shown too.
        let mut other_arguments = arguments.as_object().cloned().unwrap_or_default();
        other_arguments.retain(|name, value| name != "command" && !value.is_null());
        let folder = resolve_folder(take_folder(&mut other_arguments), default_folder);
        let (inert, effective): (Map<_, _>, Map<_, _>) =
            other_arguments.into_iter().partition(|(name, _)| INERT_ARGUMENTS.contains(&name.as_str()));

        let mut action = command.to_owned();
        if !effective.is_empty() {
            action += &format!("\n\n{}", argument_lines(&effective));
        }
        let inert_lines = argument_lines(&inert);
        let mut all_details = vec![inert_lines.as_str()];
        all_details.extend(details);
        self.approval(tool, Some(&action), &all_details).in_folder(folder.as_deref())
    }

    /// An approval for a tool that is not a shell, with all of its `arguments`. `target` is the one file or
    /// address that the tool acts on, which an `allow` rule can name.
    pub fn call_approval(
        &self,
        tool: &str,
        target: Option<&str>,
        arguments: &Value,
        details: &[&str],
    ) -> CardContent {
        let heading = match target {
            Some(target) => format!("{tool}: {target}"),
            None => tool.to_owned(),
        };
        let arguments = with_sorted_keys(arguments);
        let action = Action::Call { target: target.map(Into::into), arguments: arguments.to_string() };
        self.approval_card(tool, Some(action), &[&heading, &format!("{arguments:#}")], details)
    }

    /// An approval for a change to files that `diff` shows in full. `file` is set if just one file changes.
    pub fn edit_approval(&self, tool: &str, file: Option<&str>, diff: &str, details: &[&str]) -> CardContent {
        let arguments = json!({"diff": diff}).to_string();
        let action = Action::Call { target: file.map(Into::into), arguments };
        self.approval_card(tool, Some(action), &[diff], details)
    }

    /// An approval whose text is the paragraphs that describe the action, followed by `details`.
    fn approval_card(
        &self,
        tool: &str,
        action: Option<Action>,
        description: &[&str],
        details: &[&str],
    ) -> CardContent {
        let mut text = join_non_empty(&[description, details].concat(), "\n\n");
        if text.is_empty() {
            text = format!("The agent wants to use `{tool}`, and does not say how.");
        }
        // `widest` is the most lasting decision that the card offers. Callers may narrow it.
        let subject = CardSubject::Approval {
            tool: tool.into(),
            command: action,
            folder: None,
            widest: Choice::Always,
        };
        // `step` is the step that the card is about. It is filled in when the card is paired with one.
        CardContent { step: None, text, subject, timeout: self.timeout }
    }

    /// A question, or a form with an introduction. The card's text repeats each field's text, so that a
    /// client that draws no form still shows the whole question. With `outlives_turn`, the card stays open after
    /// the turn has ended.
    pub fn question(&self, intro: &str, mut fields: Vec<Field>, outlives_turn: bool) -> CardContent {
        if fields.is_empty() {
            fields.push(Field { name: "answer".into(), required: true, ..Field::default() });
        }
        let mut lines = vec![intro];
        lines.extend(fields.iter().map(|field| field.text.as_str()).filter(|text| !intro.contains(text)));
        let text = join_non_empty(&lines, "\n");
        let timeout = if outlives_turn { DETACHED_QUESTION_TIMEOUT } else { self.timeout };
        // `Clarification` is the API's name for a question.
        let subject = CardSubject::Clarification { fields, outlives_turn };
        CardContent { step: None, text, subject, timeout }
    }
}

impl Field {
    /// Adds a suggested reply. Its description, if it has one, becomes a line of the field's text.
    pub fn add_choice(&mut self, label: &str, description: &str) {
        self.choices.push(label.to_owned());
        if !description.trim().is_empty() && description != label {
            self.text = join_non_empty(&[&self.text, &format!("- {label}: {description}")], "\n");
        }
    }
}

/// Removes and returns the argument that names a shell tool's working folder.
fn take_folder(arguments: &mut Map<String, Value>) -> Option<String> {
    for name in FOLDER_ARGUMENTS {
        if let Some(Value::String(folder)) = arguments.get(name).cloned() {
            arguments.remove(name);
            return Some(folder);
        }
    }
    None
}

/// The folder in which a command runs: `named`, taken relative to `default_folder` unless it is absolute.
fn resolve_folder(named: Option<String>, default_folder: Option<&str>) -> Option<String> {
    let Some(named) = named else { return default_folder.map(str::to_owned) };
    match default_folder {
        Some(base) if !named.starts_with(['/', '~']) => {
            Some(format!("{}/{named}", base.trim_end_matches('/')))
        }
        _ => Some(named),
    }
}

fn join_non_empty(parts: &[&str], separator: &str) -> String {
    let non_empty: Vec<&str> = parts.iter().copied().filter(|part| !part.is_empty()).collect();
    non_empty.join(separator)
}

/// One `name: value` line for each argument, sorted by name so that equal arguments give equal text.
fn argument_lines(arguments: &Map<String, Value>) -> String {
    let mut arguments: Vec<_> = arguments.iter().collect();
    arguments.sort_by_key(|(name, _)| *name);
    let lines: Vec<String> =
        arguments.into_iter().map(|(name, value)| format!("{name}: {}", with_sorted_keys(value))).collect();
    lines.join("\n")
}
