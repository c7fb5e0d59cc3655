//! OpenCode's request for permission to run a tool, and the card that shows it.
//!
//! The card gets a command, which rules and grants can match, only when all of the call's arguments
//! are known. Otherwise a person can allow it once, or deny it.
//!
//! A *call* here is a tool call, and the *request* is OpenCode's message that asks for the permission.

use serde::Deserialize;
use serde_json::Value;

use super::calls::{Call, ToolCallId, script_of};
use super::rules::{Effect, Profile};
use crate::model::CardContent;
use crate::protocols::agents::decode::NonBlank;
use crate::protocols::agents::{Turn, preview};

/// A request for permission. The aliases are the field names in version 1.
#[derive(Clone, Debug, Deserialize)]
pub struct Approval {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    /// What is to be permitted. This is usually the name of the tool.
    #[serde(alias = "permission")]
    action: NonBlank,
    /// The paths, addresses or commands that the action applies to. For a shell, these are only the parts
    /// of the command that OpenCode has rules for.
    #[serde(alias = "patterns")]
    resources: Vec<String>,
    /// Details whose shape depends on the tool.
    #[serde(default)]
    metadata: Value,
    /// The tool call that needs the permission, if OpenCode names it.
    #[serde(rename = "source", alias = "tool")]
    pub call: Option<ToolCallId>,
}

/// The arguments of a shell tool.
#[derive(Deserialize)]
struct ShellArguments<'a> {
    command: &'a str,
}

/// The `metadata` of a request to edit. Version 1 has `filepath` and `diff`, and version 2 has `files`.
#[derive(Deserialize)]
struct EditMetadata<'a> {
    filepath: Option<&'a str>,
    diff: Option<&'a str>,
    #[serde(default, borrow)]
    files: Vec<EditedFile<'a>>,
}

#[derive(Deserialize)]
struct EditedFile<'a> {
    file: Option<&'a str>,
    patch: Option<&'a str>,
}

/// The `metadata` of a request for one of the calls that a script makes. OpenCode 2's tool `execute` runs such
/// scripts, which call other tools.
#[derive(Deserialize)]
struct ScriptCallMetadata {
    input: Value,
}

/// A change to files, shown in full.
struct Edit<'a> {
    /// The file that changes, if there is just one.
    file: Option<&'a str>,
    diff: String,
}

impl Approval {
    /// Whether OpenCode's own configuration denies this under `profile`, the named configuration (such as
    /// `build`) that the session runs with.
    pub fn is_denied_to(&self, profile: &Profile) -> bool {
        self.resources.iter().any(|resource| profile.effect(&self.action, resource) == Effect::Deny)
    }

    /// Builds the card. The request lacks most arguments, so they come from `call`, the step that it is about.
    pub fn card(&self, call: Option<&Call>, folder: Option<&str>, turn: &Turn) -> CardContent {
        let tool = call.map_or("", |call| &call.tool);
        let has_metadata = self.metadata.as_object().is_some_and(|fields| !fields.is_empty());
        let arguments = match call.and_then(|call| call.arguments.as_ref()) {
            Some(arguments) => arguments,
            // A request that belongs to no call has its arguments in its metadata.
            None if self.call.is_none() && has_metadata => &self.metadata,
            None => return self.incomplete_card(&self.metadata, turn),
        };
        if matches!(&*self.action, "bash" | "shell") {
            return match ShellArguments::deserialize(arguments) {
                Ok(ShellArguments { command }) if !command.trim().is_empty() => {
                    turn.shell_approval(&self.action, command, arguments, folder, &[])
                }
                _ => self.incomplete_card(arguments, turn),
            };
        }
        let card = match self.edit() {
            // The diff alone is shown only for the plain editing tools, or if no tool is named.
            Some(edit) if matches!(tool, "" | "edit" | "write") => {
                turn.edit_approval(&self.action, edit.file, &edit.diff, &[])
            }
            Some(edit) => self.call_card(tool, arguments, &edit.diff, turn),
            None => self.call_card(tool, arguments, "", turn),
        };
        card.in_folder(folder)
    }

    /// The card for a call whose arguments are not all known. No `allow` rule or grant matches it.
    fn incomplete_card(&self, known_arguments: &Value, turn: &Turn) -> CardContent {
        let scope = format!("{}: {}", &*self.action, self.resources.join("\n"));
        let warning = "OpenCode did not report all the arguments of this call.";
        // `None` is the command. `preview` gives the command among the arguments, or else all of them as JSON.
        turn.approval(&self.action, None, &[&scope, &preview(known_arguments), warning])
    }

    /// The card for any tool but a shell or a plain edit, which lists all of the arguments.
    fn call_card(&self, tool: &str, arguments: &Value, diff: &str, turn: &Turn) -> CardContent {
        // A single resource is the target, which an `allow` rule can name. Several are only listed on the card.
        let mut target = None;
        let mut resource_list = String::new();
        match &self.resources[..] {
            [only] if only == "*" => {}
            [only] => target = Some(only.as_str()),
            several => resource_list = several.join("\n"),
        }
        // A script asks for each call that it makes, and only the request has that call's arguments.
        if tool == "execute"
            && let Ok(ScriptCallMetadata { input }) = ScriptCallMetadata::deserialize(&self.metadata)
        {
            let script = format!("Called by this script:\n{}", script_of(arguments).unwrap_or_default());
            return turn.call_approval(&self.action, target, &input, &[&resource_list, diff, &script]);
        }
        let is_other_tool = !tool.is_empty() && tool != &*self.action;
        let tool_note = if is_other_tool { format!("For the tool `{tool}`.") } else { String::new() };
        turn.call_approval(&self.action, target, arguments, &[&resource_list, diff, &tool_note])
    }

    /// The changes that OpenCode has worked out for an edit. `None` if any part of them is missing.
    fn edit(&self) -> Option<Edit<'_>> {
        if &*self.action != "edit" {
            return None;
        }
        let metadata = EditMetadata::deserialize(&self.metadata).ok()?;
        let file = match &metadata.files[..] {
            [] => metadata.filepath,
            [only] => only.file,
            _ => None,
        };
        if let Some(diff) = metadata.diff {
            return Some(Edit { file, diff: format!("{}\n{diff}", metadata.filepath?) });
        }
        let mut diff = String::new();
        for edited in &metadata.files {
            diff += &format!("{}\n{}", edited.file?, edited.patch?);
        }
        if diff.is_empty() { None } else { Some(Edit { file, diff }) }
    }
}
