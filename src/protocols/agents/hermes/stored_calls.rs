//! The tool calls in a stored Hermes session. Hermes stores each call before it runs it, and the result
//! soon after, so the session has what the events leave out.
//!
//! In this file a *call* is always a tool call.

use serde::Deserialize;
use serde_json::Value;

use super::command_text::{changes_folder, is_masked_form};
use super::wire::{ShellArguments, ShellResult, StoredMessages};

/// The name of Hermes's shell tool.
pub const SHELL_TOOL: &str = "terminal";

/// What the stored session says about one command.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// The command was not looked up, or this server keeps no such record.
    NoRecord,
    /// The session could not be read, or does not show which call this is.
    Unclear,
    Found(Box<StoredCall>),
}

/// A tool call of the session's latest run.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredCall {
    /// Identifies the call within the session. The model's own id is not enough, since models repeat ids.
    pub key: String,
    /// The model's id for the call.
    pub call_id: String,
    pub tool: String,
    /// All of the arguments, or null if the model wrote invalid JSON.
    pub arguments: Value,
    /// The command and the folder from `arguments`, for a call of the shell tool.
    shell: ShellArguments,
    /// Whether an earlier call may have changed the folder, which the shell keeps between calls.
    follows_folder_change: bool,
    /// Set once the call has ended.
    pub result: Option<CallResult>,
}

/// What a call returned.
#[derive(Clone, Debug, PartialEq)]
pub struct CallResult {
    pub text: String,
    /// The exit status, if the call was a command.
    pub exit_code: Option<i64>,
}

impl StoredCall {
    pub fn is_shell(&self) -> bool {
        self.tool == SHELL_TOOL
    }

    /// The call's command, which is empty if it has none.
    pub fn command(&self) -> &str {
        &self.shell.command
    }

    /// Whether the folder in which the command would run is unknown.
    pub fn is_folder_in_doubt(&self) -> bool {
        let names_absolute_folder = self.shell.workdir.as_ref().is_some_and(|folder| folder.starts_with('/'));
        self.follows_folder_change && !names_absolute_folder
    }
}

impl CallResult {
    /// Reads a stored result. A command's output and error are taken out of their JSON wrapper.
    fn read(content: &str) -> Self {
        let Ok(ShellResult { output, exit_code, error }) = serde_json::from_str(content) else {
            return Self { text: content.to_owned(), exit_code: None };
        };
        let separator = if output.is_empty() || error.is_empty() { "" } else { "\n" };
        Self { text: format!("{output}{separator}{error}"), exit_code: Some(exit_code) }
    }
}

/// The calls of the latest run, in order. Returns `None` for a session with no messages at all, since
/// then the server is not recording the run.
pub fn stored_calls(listing: StoredMessages) -> Option<Vec<StoredCall>> {
    let messages = listing.data;
    if messages.is_empty() {
        return None;
    }
    // The latest run begins at the last user message. Earlier calls matter only for the folder.
    let run_start = messages.iter().rposition(|message| message.role == "user").unwrap_or(0);
    let mut calls: Vec<StoredCall> = Vec::new();
    let mut folder_may_have_changed = false;
    for (index, message) in messages.into_iter().enumerate() {
        if let Some(call_id) = &message.tool_call_id
            && let Some(call) =
                calls.iter_mut().find(|call| call.result.is_none() && call.call_id == *call_id)
        {
            call.result = Some(CallResult::read(&message.content));
        }
        for stored in message.tool_calls {
            let arguments: Value = serde_json::from_str(&stored.function.arguments).unwrap_or_default();
            let call = StoredCall {
                key: format!("{} {}", message.id, stored.id),
                call_id: stored.id,
                tool: stored.function.name,
                shell: ShellArguments::deserialize(&arguments).unwrap_or_default(),
                arguments,
                follows_folder_change: folder_may_have_changed,
                result: None,
            };
            if call.is_shell() && (call.shell.workdir.is_some() || changes_folder(call.command())) {
                folder_may_have_changed = true;
            }
            if index >= run_start {
                calls.push(call);
            }
        }
    }
    Some(calls)
}

/// Finds the shell call that waits for an approval of `command`. Several calls with that command leave it
/// unclear, unless their arguments are all the same.
pub fn find_waiting_call(command: &str, mut calls: Vec<StoredCall>) -> Lookup {
    calls.retain(|call| {
        let has_command = call.command() == command || is_masked_form(command, call.command());
        call.is_shell() && call.result.is_none() && has_command
    });
    calls.dedup_by(|one, other| one.arguments == other.arguments);
    if calls.len() == 1 { Lookup::Found(Box::new(calls.remove(0))) } else { Lookup::Unclear }
}
