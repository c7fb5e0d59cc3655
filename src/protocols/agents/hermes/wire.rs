//! The JSON that Hermes sends and takes. Fields that decide an approval or a rule are required; the others
//! tolerate nulls and odd types.
//!
//! `lenient` reads a null or a value of the wrong type as the field's default. `readable_items` skips the
//! items of a list that cannot be read. `NonBlank` is a string that must hold more than white space.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Choice, Role};
use crate::protocols::agents::decode::{NonBlank, lenient, readable_items};
use crate::protocols::llm::content::Content;

/// The body of `POST /v1/runs`.
#[derive(Serialize)]
pub struct StartRun<'a> {
    pub input: Input<'a>,
    pub session_id: String,
    pub conversation_history: Vec<Message<Cow<'a, str>>>,
    /// The system prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<&'a str>,
}

/// The user message of a run.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Input<'a> {
    Text(String),
    /// A message with images, whose content is in the form of chat completions.
    WithImages([Message<Content<'a>>; 1]),
}

/// A message that is sent to Hermes. In the history, `content` must be a string.
#[derive(Serialize)]
pub struct Message<C> {
    pub role: Role,
    pub content: C,
}

/// The response to [`StartRun`].
#[derive(Deserialize)]
pub struct RunStarted {
    pub run_id: NonBlank,
}

/// The id that releases after 0.19 give an approval. It is only compared and sent back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestId(pub Value);

/// The body of `POST /v1/runs/ID/approval`.
#[derive(Serialize)]
pub struct ApprovalDecision {
    pub choice: Choice,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<RequestId>,
    /// Settles every waiting approval, and not only the oldest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

/// The body that replies to a question.
#[derive(Serialize)]
pub struct QuestionReply<'a> {
    pub response: &'a str,
}

/// The body of `PATCH /api/sessions/ID`.
#[derive(Serialize)]
pub struct SetTitle<'a> {
    pub title: &'a str,
}

/// An event of a run.
#[derive(Deserialize)]
#[serde(tag = "event")]
pub enum Event {
    #[serde(rename = "message.delta")]
    Delta {
        #[serde(default, deserialize_with = "lenient")]
        delta: String,
    },
    #[serde(rename = "tool.started")]
    ToolStarted(ToolStarted),
    #[serde(rename = "tool.completed")]
    ToolCompleted(ToolCompleted),
    #[serde(rename = "approval.request")]
    ApprovalRequested(ApprovalRequest),
    #[serde(rename = "approval.responded")]
    ApprovalResponded(ApprovalResponded),
    #[serde(rename = "clarify.request")]
    QuestionAsked(Question),
    #[serde(rename = "clarify.responded")]
    QuestionSettled(QuestionIds),
    #[serde(rename = "run.completed")]
    Completed(RunResult),
    #[serde(rename = "run.cancelled")]
    Cancelled(RunResult),
    #[serde(rename = "run.failed", alias = "run.interrupted")]
    Failed(RunResult),
    /// Any other event. That includes `reasoning.available`, which only repeats the answer.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct ToolStarted {
    pub tool: NonBlank,
    /// A summary of the command or of the main argument.
    #[serde(default, deserialize_with = "lenient")]
    pub preview: String,
    /// Release 0.19 sends none.
    #[serde(default, deserialize_with = "lenient")]
    pub tool_call_id: Option<String>,
}

#[derive(Deserialize)]
pub struct ToolCompleted {
    #[serde(default, deserialize_with = "lenient")]
    pub tool: String,
    /// Whether the tool failed, was denied, or ran a command that exited with an error.
    #[serde(rename = "error", default, deserialize_with = "lenient")]
    pub failed: bool,
    #[serde(default, deserialize_with = "lenient")]
    pub tool_call_id: Option<String>,
}

#[derive(Deserialize)]
pub struct ApprovalRequest {
    /// The command, or Hermes's own wording for a tool that is not the shell. Secrets are masked.
    pub command: NonBlank,
    /// Why Hermes thinks the command dangerous.
    #[serde(default, deserialize_with = "lenient")]
    pub description: String,
    /// The decisions on offer. If none is listed, all are.
    pub choices: Option<Vec<OfferedChoice>>,
    pub request_id: Option<RequestId>,
    /// How many seconds Hermes waits before it denies the approval by itself.
    #[serde(default, deserialize_with = "lenient")]
    pub timeout_s: Option<u64>,
}

/// One of the decisions that Hermes offers, which have the same names as greenroom's.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum OfferedChoice {
    Known(Choice),
    Unknown(IgnoredAny),
}

/// A decision has reached Hermes, from greenroom or from another client.
#[derive(Deserialize)]
pub struct ApprovalResponded {
    #[serde(default, deserialize_with = "lenient")]
    pub choice: Option<Choice>,
    pub request_id: Option<RequestId>,
}

/// A question, which only some compatible servers ask.
#[derive(Deserialize)]
pub struct Question {
    #[serde(flatten)]
    pub ids: QuestionIds,
    pub question: NonBlank,
    #[serde(default, deserialize_with = "readable_items")]
    pub choices: Vec<String>,
}

/// The names under which the various servers send a question's id. A server may send several.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QuestionIds {
    #[serde(deserialize_with = "lenient")]
    clarify_id: Option<String>,
    #[serde(rename = "clarifyId", deserialize_with = "lenient")]
    camel_case_clarify_id: Option<String>,
    #[serde(deserialize_with = "lenient")]
    request_id: Option<String>,
    #[serde(deserialize_with = "lenient")]
    id: Option<String>,
}

impl QuestionIds {
    /// The question's id, under the most specific name that was sent.
    pub fn most_specific(&self) -> Option<&str> {
        let candidates = [&self.clarify_id, &self.camel_case_clarify_id, &self.request_id, &self.id];
        candidates.into_iter().find_map(Option::as_deref)
    }
}

/// The response of `GET /v1/runs/ID`.
#[derive(Deserialize)]
pub struct RunStatus {
    #[serde(rename = "status", default, deserialize_with = "lenient")]
    pub state: RunState,
    #[serde(flatten)]
    pub result: RunResult,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    #[serde(alias = "queued", alias = "stopping")]
    Running,
    WaitingForApproval,
    Completed,
    Cancelled,
    #[serde(alias = "interrupted")]
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

/// What a run has produced. A terminal event and a final status have the same fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunResult {
    /// The last message of the model.
    #[serde(deserialize_with = "lenient")]
    pub output: String,
    #[serde(deserialize_with = "lenient")]
    pub usage: RunUsage,
    /// The cause of a failure, as text or as an object.
    pub error: Option<Value>,
    /// Why the run ended. A run that used up its iterations has this and no `error`.
    pub turn_exit_reason: Option<Value>,
}

/// Token counts, summed over the run.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunUsage {
    #[serde(deserialize_with = "lenient")]
    pub input_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub output_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub cache_read_tokens: Option<u64>,
}

/// The response of `GET /api/sessions/ID/messages`.
#[derive(Deserialize)]
pub struct StoredMessages {
    pub data: Vec<StoredMessage>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StoredMessage {
    /// A row number in Hermes's store.
    pub id: Value,
    #[serde(deserialize_with = "lenient")]
    pub role: String,
    /// Empty if the content is not plain text.
    #[serde(deserialize_with = "lenient")]
    pub content: String,
    /// In a message of the model, the calls that it made.
    #[serde(deserialize_with = "readable_items")]
    pub tool_calls: Vec<StoredToolCall>,
    /// In a tool's result, the call that it is for.
    #[serde(deserialize_with = "lenient")]
    pub tool_call_id: Option<String>,
}

#[derive(Deserialize)]
pub struct StoredToolCall {
    #[serde(default, deserialize_with = "lenient")]
    pub id: String,
    pub function: StoredFunction,
}

#[derive(Deserialize)]
pub struct StoredFunction {
    pub name: String,
    /// The arguments, as JSON in a string.
    #[serde(default, deserialize_with = "lenient")]
    pub arguments: String,
}

/// The arguments of the shell tool that greenroom interprets. The model wrote them, so any may be odd.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ShellArguments {
    #[serde(deserialize_with = "lenient")]
    pub command: String,
    #[serde(deserialize_with = "lenient")]
    pub workdir: Option<String>,
}

/// The result of the shell tool, which Hermes stores as JSON in a string.
#[derive(Deserialize)]
pub struct ShellResult {
    pub output: String,
    /// Negative if the command did not run.
    pub exit_code: i64,
    /// Why the command did not run, or did not finish.
    #[serde(default, deserialize_with = "lenient")]
    pub error: String,
}
