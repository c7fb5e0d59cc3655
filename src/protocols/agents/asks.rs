//! Builds the approvals and questions that a person is shown.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Turn;
use crate::model::{Action, CardContent, CardSubject, Choice, Field};

/// A question that outlives its turn holds nothing up, so it can wait for a day.
const LONG_PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);
/// The names under which shell tools take their working folder.
const FOLDER_ARGUMENTS: [&str; 2] = ["workdir", "cwd"];
/// Arguments of shell tools that do not change what a command does, so that a grant may ignore them.
const INERT_ARGUMENTS: [&str; 4] = ["description", "justification", "timeout", "timeout_ms"];

impl Turn<'_> {
    /// An approval for `command`, which is `None` if the agent does not say exactly what it will do.
    pub fn approval(&self, tool: &str, command: Option<&str>, details: &[&str]) -> CardContent {
        let command = command.filter(|command| !command.trim().is_empty());
        let lines: Vec<_> = command.iter().chain(details).copied().collect();
        self.approval_of(tool, command.map(Action::from), &lines)
    }

    /// An approval for a shell tool whose `arguments` are known. All are shown. Any that may change what
    /// `command` does, such as `env`, becomes part of what a grant covers, and no rule allows the result.
    /// The folder is the one in `arguments`, taken from `default_folder` if it is relative or absent.
    pub fn shell_approval(
        &self,
        tool: &str,
        command: &str,
        arguments: &Value,
        default_folder: Option<&str>,
        details: &[&str],
    ) -> CardContent {
        let mut others = arguments.as_object().cloned().unwrap_or_default();
        others.retain(|name, value| name != "command" && !value.is_null());
        let named = FOLDER_ARGUMENTS.into_iter().find(|name| arguments[name].is_string());
        let folder = match (named.and_then(|name| others.remove(name)), default_folder) {
            (Some(Value::String(own)), Some(base)) if !own.starts_with(['/', '~']) => {
                Some(format!("{}/{own}", base.trim_end_matches('/')))
            }
            (Some(Value::String(own)), _) => Some(own),
            (_, base) => base.map(str::to_owned),
        };
        let (inert, effective): (Map<_, _>, Map<_, _>) =
            others.into_iter().partition(|(name, _)| INERT_ARGUMENTS.contains(&name.as_str()));
        let whole = if effective.is_empty() {
            command.to_owned()
        } else {
            format!("{command}\n\n{}", argument_lines(&effective))
        };
        let inert = argument_lines(&inert);
        self.approval(tool, Some(&whole), &[&[inert.as_str()], details].concat()).in_folder(folder.as_deref())
    }

    /// An approval for a tool that is not a shell, with all of its `arguments`. `target` is the one file or
    /// address that it acts on, which an `allow` rule can name.
    pub fn call_approval(
        &self,
        tool: &str,
        target: Option<&str>,
        arguments: &Value,
        details: &[&str],
    ) -> CardContent {
        let heading = target.map_or_else(|| tool.to_owned(), |target| format!("{tool}: {target}"));
        let action = Action::Call { target: target.map(Into::into), arguments: arguments.to_string() };
        self.approval_of(tool, Some(action), &[&[&*heading, &format!("{arguments:#}")], details].concat())
    }

    /// An approval for a change to files that `diff` shows in full. `file` is set if there is just one.
    pub fn edit_approval(&self, tool: &str, file: Option<&str>, diff: &str, details: &[&str]) -> CardContent {
        let action =
            Action::Call { target: file.map(Into::into), arguments: json!({"diff": diff}).to_string() };
        self.approval_of(tool, Some(action), &[&[diff], details].concat())
    }

    fn approval_of(&self, tool: &str, command: Option<Action>, lines: &[&str]) -> CardContent {
        let mut text = paragraphs(lines.iter().copied(), "\n\n");
        if text.is_empty() {
            text = format!("The agent wants to use `{tool}`, and does not say how.");
        }
        let subject =
            CardSubject::Approval { tool: tool.into(), command, folder: None, widest: Choice::Always };
        CardContent { step: None, text, subject, timeout: self.timeout }
    }

    /// A question, or a form with an introduction. The text repeats each field's, so that every client
    /// shows it.
    pub fn question(&self, intro: &str, mut fields: Vec<Field>, outlives_turn: bool) -> CardContent {
        if fields.is_empty() {
            fields.push(Field { name: "answer".into(), required: true, ..Field::default() });
        }
        let prompts = fields.iter().map(|field| &*field.text).filter(|text| !intro.contains(text));
        let text = paragraphs([intro].into_iter().chain(prompts), "\n");
        let timeout = if outlives_turn { LONG_PATIENCE } else { self.timeout };
        CardContent {
            step: None,
            text,
            subject: CardSubject::Clarification { fields, outlives_turn },
            timeout,
        }
    }
}

impl Field {
    /// Adds a suggested answer. Its description, if it has one, becomes a line of the field's text.
    pub fn add_choice(&mut self, label: &str, description: &str) {
        self.choices.push(label.to_owned());
        if !description.trim().is_empty() && description != label {
            self.text = paragraphs([&*self.text, &format!("- {label}: {description}")].into_iter(), "\n");
        }
    }
}

fn paragraphs<'a>(lines: impl Iterator<Item = &'a str>, separator: &str) -> String {
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(separator)
}

fn argument_lines(arguments: &Map<String, Value>) -> String {
    arguments.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join("\n")
}

/// A tool's command, or else its arguments.
pub fn preview(arguments: &Value) -> String {
    let command = arguments.get("command").unwrap_or(&arguments["cmd"]);
    let words = command.as_array().map(|words| words.iter().filter_map(Value::as_str));
    match command.as_str().map(str::to_owned).or_else(|| shlex::try_join(words?).ok()) {
        Some(command) => command,
        None if arguments.as_object().is_none_or(Map::is_empty) => String::new(),
        None => arguments.to_string(),
    }
}
