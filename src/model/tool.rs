//! A tool call within an answer, with the decision on it and its result.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{GrantId, PendingId, Settlement, UserId};

/// One use of a tool, as a protocol reports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolStep {
    /// Later reports on the same step have the same id.
    pub id: String,
    pub name: String,
    pub status: ToolStatus,
    /// The start of the step's command or arguments.
    pub preview: String,
    /// All of the step's arguments, if the agent reported them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    /// The step's output or its error, if the agent reported one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}

impl ToolStep {
    /// Returns roughly how many bytes the step takes.
    pub fn size(&self) -> usize {
        let arguments = self.arguments.as_ref().map_or(0, json_size);
        let result = self.result.as_ref().map_or(0, String::len);
        self.id.len() + self.name.len() + self.preview.len() + arguments + result
    }
}

/// Estimates the length of `value` as JSON, without serializing it.
fn json_size(value: &Value) -> usize {
    const SCALAR_ESTIMATE: usize = 8;
    // Two quotes, and a comma or a colon.
    const STRING_PUNCTUATION: usize = 3;
    const BRACKETS: usize = 2;
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => SCALAR_ESTIMATE,
        Value::String(text) => text.len() + STRING_PUNCTUATION,
        Value::Array(items) => BRACKETS + items.iter().map(json_size).sum::<usize>(),
        Value::Object(fields) => {
            let sizes = fields.iter().map(|(name, value)| name.len() + STRING_PUNCTUATION + json_size(value));
            BRACKETS + sizes.sum::<usize>()
        }
    }
}

/// How far a step has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Running,
    Completed,
    Failed,
    /// The turn ended while the step ran.
    Stopped,
}

/// A step as an answer keeps it: the protocol's latest report, and the decision on the step.
///
/// The two are separate so that no report from an agent can set or erase a decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    #[serde(flatten)]
    pub step: ToolStep,
    /// The card that is about this step. A step has at most one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card: Option<PendingId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<StepDecision>,
}

/// How the approval or question of a step was settled, and by whom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepDecision {
    // Whether the step was allowed or denied, or its card was answered, expired or withdrawn.
    pub outcome: Settlement,
    /// The person who decided, or whose grant did. Null for a rule, an expiry or a withdrawal.
    pub by: Option<UserId>,
    /// That person's name at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_name: Option<String>,
    /// The pattern of the operator's rule that decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The earlier grant that decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantId>,
}
