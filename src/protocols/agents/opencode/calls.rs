//! OpenCode's tool calls: how they are identified, and what it reports about them.

use std::time::Duration;

use crate::protocols::agents::decode::lenient;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// How long an approval waits, before it is shown, for the report of its tool call's arguments. OpenCode may
/// send that report after the approval.
pub const ARGUMENTS_WAIT: Duration = Duration::from_secs(1);

/// Identifies a tool call. Some models number their calls afresh in each message, so the call's own id
/// is not enough.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct ToolCallId {
    /// The id of OpenCode's message that contains the call.
    #[serde(rename = "messageID")]
    pub message: String,
    #[serde(alias = "callID")]
    pub id: String,
}

/// A tool, and the arguments that the model gave it.
#[derive(Clone, Default)]
pub struct Call {
    pub tool: String,
    /// `None` until the model has written them all.
    pub arguments: Option<Value>,
}

/// One report on a tool call.
pub struct ToolReport {
    pub id: ToolCallId,
    /// The tool's name is empty, and the arguments are `None`, if this report does not have them.
    pub call: Call,
    pub state: CallState,
}

/// How far a tool call has got.
pub enum CallState {
    /// The model is still writing the call.
    Pending,
    /// The tool is running, or waiting for approval. Version 1 also reports the output so far.
    Running { output: String },
    /// The tool ran to its end. OpenCode calls a command "completed" whatever its exit code.
    Completed { output: String, metadata: ToolMetadata },
    /// The call was denied, or the tool could not do its work.
    Error { message: String },
}

/// The fields of a tool's `metadata` that say how a command is going or has ended.
#[derive(Default, Deserialize)]
pub struct ToolMetadata {
    #[serde(default, rename = "exit", deserialize_with = "is_failing_exit_code")]
    has_failing_exit_code: bool,
    /// Version 2 sets this when it ends a command that ran out of time.
    #[serde(default, rename = "timeout", deserialize_with = "lenient")]
    has_timed_out: bool,
    /// Version 1 puts a running command's output here.
    #[serde(default, deserialize_with = "lenient")]
    pub output: String,
}

impl ToolMetadata {
    /// Whether the tool ran a command that did not succeed.
    pub fn command_failed(&self) -> bool {
        self.has_failing_exit_code || self.has_timed_out
    }
}

/// Reads an exit code as whether the command failed. Null means that the command was killed.
fn is_failing_exit_code<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::Null => true,
        Value::Number(code) => code.as_i64() != Some(0),
        _ => false,
    })
}

/// The script in the arguments of the tool `execute`, through which OpenCode 2 calls the tools of MCP
/// (Model Context Protocol) servers.
pub fn script_of(arguments: &Value) -> Option<&str> {
    #[derive(Deserialize)]
    struct ExecuteArguments<'a> {
        code: &'a str,
    }
    ExecuteArguments::deserialize(arguments).ok().map(|arguments| arguments.code)
}
