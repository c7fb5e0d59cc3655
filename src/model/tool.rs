//! A tool call within an answer, with the decision on it and its result.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolStep {
    /// Later reports on the same step have the same id.
    pub id: String,
    pub name: String,
    pub status: ToolStatus,
    /// The start of its command or arguments.
    pub preview: String,
    /// All of its arguments, if the agent reported them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    /// Its output or its error, if the agent reported one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Running,
    Completed,
    Failed,
    /// The turn ended while it ran.
    Stopped,
}
