//! The JSON that an OpenSquilla server sends and takes. The OpenSquilla server sends most unused fields as
//! null. Fields that decide an approval are strict; the others tolerate nulls and odd types.
//!
//! In OpenSquilla's words, a *task* is a run, a session's *key* is its id, and *Safe mode* is the run mode in
//! which it asks for approvals. A *frame* is one WebSocket message.
//!
//! `lenient` reads a null or a value of the wrong type as the field's default. `readable_items` skips the
//! items of a list that cannot be read. `NonBlank` is a string that must hold more than white space.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocols::agents::decode::{NonBlank, lenient, readable_items};

// Frames

/// A frame that greenroom sends.
#[derive(Serialize)]
#[serde(tag = "type")]
pub enum ClientFrame<'a, P> {
    #[serde(rename = "req")]
    Request { id: String, method: &'a str, params: P },
    #[serde(rename = "ping")]
    Ping,
}

/// The fields that say what a frame from the OpenSquilla server is.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FrameHeader<'a> {
    #[serde(rename = "type")]
    pub kind: FrameKind,
    /// The name of an event.
    pub event: Option<&'a str>,
}

#[derive(Default, PartialEq, Deserialize)]
pub enum FrameKind {
    #[serde(rename = "event")]
    Event,
    #[serde(rename = "res")]
    Response,
    /// The response to a successful `connect`.
    #[serde(rename = "hello-ok")]
    Hello,
    #[default]
    #[serde(other)]
    Other,
}

/// An event, with its payload read as `P`.
#[derive(Deserialize)]
pub struct EventFrame<'a, P> {
    #[serde(rename = "event")]
    pub name: &'a str,
    pub payload: P,
}

/// The response to a request: `payload` if it is `ok`, and otherwise `error`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Response {
    #[serde(deserialize_with = "lenient")]
    pub ok: bool,
    pub payload: Value,
    #[serde(deserialize_with = "lenient")]
    pub error: ResponseError,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResponseError {
    #[serde(deserialize_with = "lenient")]
    pub code: String,
    #[serde(deserialize_with = "lenient")]
    pub message: String,
    #[serde(deserialize_with = "lenient")]
    pub details: Option<ErrorDetails>,
}

/// The cause behind an error, such as why the sandbox is unavailable.
#[derive(Deserialize)]
pub struct ErrorDetails {
    pub reason: String,
    pub code: String,
}

// The handshake

/// The parameters of `connect`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Connect<'a> {
    pub min_protocol: u32,
    pub max_protocol: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Token<'a>>,
}

#[derive(Serialize)]
pub struct Token<'a> {
    pub token: &'a str,
}

/// The `hello-ok` frame.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Hello {
    #[serde(deserialize_with = "lenient")]
    pub auth: Option<HelloAuth>,
    #[serde(deserialize_with = "lenient")]
    pub policy: HelloPolicy,
    /// This is strict, since an OpenSquilla server that seemed to have no run modes would not be put in Safe
    /// mode.
    pub features: Option<Features>,
}

#[derive(Deserialize)]
pub struct HelloAuth {
    pub principal: Identity,
}

/// The identity that the OpenSquilla server has given this connection.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// `guest` if the connection has no valid token.
    pub auth_state: String,
}

#[derive(Default, Deserialize)]
pub struct HelloPolicy {
    /// How long the OpenSquilla server lets a client be silent.
    pub client_ws_keepalive_timeout_ms: Option<u64>,
}

#[derive(Deserialize)]
pub struct Features {
    pub methods: Vec<String>,
}

// Sessions

/// The parameters of `sessions.create`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateSession {
    /// Which of the OpenSquilla server's agents the session is for.
    pub agent_id: &'static str,
    pub kind: &'static str,
}

#[derive(Deserialize)]
pub struct SessionCreated {
    pub key: NonBlank,
}

/// The parameters of a method that needs only a session.
#[derive(Serialize)]
pub struct SessionKey<'a> {
    pub key: &'a str,
}

/// The parameters of `sessions.rename` and `sessions.patch`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rename<'a> {
    pub key: &'a str,
    pub display_name: &'a str,
}

/// The response to `sessions.delete`, which is a success even if nothing could be deleted.
#[derive(Default, Deserialize)]
pub struct SessionDeleted {
    pub errors: Vec<Value>,
}

/// The parameters of `sandbox.run_context.get` and `.set`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunContextParams<'a> {
    pub session_key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_mode: Option<&'static str>,
}

/// How a session runs its commands.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunContext {
    /// The mode that was asked for.
    #[serde(deserialize_with = "lenient")]
    pub run_mode: Option<String>,
    /// The mode that is in force.
    #[serde(deserialize_with = "lenient")]
    pub effective_mode: Option<String>,
    /// The folder in which commands run by default.
    #[serde(deserialize_with = "lenient")]
    pub workspace: Option<String>,
}

/// The OpenSquilla server's report of the run mode in force. Any object may hold these fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModeReport<'a> {
    pub effective_mode: Option<&'a str>,
    #[serde(default, deserialize_with = "lenient")]
    pub fallback_reason: Option<String>,
}

/// The parameters of `sessions.messages.subscribe`.
#[derive(Serialize)]
pub struct Subscribe<'a> {
    pub key: &'a str,
    /// Asks for the events after this one to be replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_stream_seq: Option<u64>,
}

/// The response to `sessions.messages.subscribe`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Subscribed {
    /// The number of the session's latest event.
    #[serde(deserialize_with = "lenient")]
    pub current_stream_seq: u64,
    #[serde(deserialize_with = "readable_items")]
    tasks: Vec<ListedTask>,
    #[serde(deserialize_with = "lenient")]
    active_task: Option<ListedTask>,
    #[serde(deserialize_with = "lenient")]
    last_task: Option<ListedTask>,
}

#[derive(Deserialize)]
struct ListedTask {
    task_id: String,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
}

impl Subscribed {
    /// The status of the task `id`, such as `queued` or `succeeded`, if the OpenSquilla server still knows
    /// the task.
    pub fn status_of(&self, id: &str) -> Option<&str> {
        let mut tasks = self.tasks.iter().chain(&self.active_task).chain(&self.last_task);
        tasks.find(|task| task.task_id == id).map(|task| task.status.as_str())
    }
}

// Sending a prompt

/// The parameters of `sessions.send`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SendMessage<'a> {
    pub key: &'a str,
    pub message: String,
    #[serde(rename = "_source")]
    pub source: Source,
    /// What to do if the session already has a running task. `followup` waits for that task to end.
    pub queue_mode: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment<'a>>,
}

/// Tells the OpenSquilla server what kind of client sends a message.
#[derive(Serialize)]
pub struct Source {
    pub caller_kind: &'static str,
    pub channel_kind: &'static str,
    #[serde(rename = "runMode", skip_serializing_if = "Option::is_none")]
    pub run_mode: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Attachment<'a> {
    Inline {
        #[serde(rename = "type")]
        media_type: &'a str,
        name: String,
        /// The content, in base64.
        data: &'a str,
    },
    Uploaded {
        file_uuid: NonBlank,
        mime: &'static str,
        name: &'static str,
    },
}

/// The response of `POST /api/v1/files/upload`.
#[derive(Deserialize)]
pub struct Upload {
    pub file_uuid: NonBlank,
}

/// The response to `sessions.send`.
#[derive(Deserialize)]
pub struct Accepted {
    pub task_id: NonBlank,
}

// The payloads of events

/// The fields of any payload that say which session and task the event belongs to.
#[derive(Deserialize)]
pub struct Origin<'a> {
    pub session_key: Option<&'a str>,
    /// Protocol 3 has it only in `task.*` events.
    pub task_id: Option<&'a str>,
    /// Numbers a session's events, so that those of a replay can be skipped.
    #[serde(default, deserialize_with = "lenient")]
    pub stream_seq: Option<u64>,
}

/// The payload of `text_delta` and `thinking`.
#[derive(Deserialize)]
pub struct TextDelta<'a> {
    #[serde(borrow)]
    pub text: Option<&'a str>,
}

/// The payload of `tool_use_start`, `tool_use_end` and `tool_result`.
#[derive(Deserialize)]
pub struct ToolEvent {
    pub tool_use_id: String,
    #[serde(default, deserialize_with = "lenient")]
    pub tool_name: String,
    /// Null in `tool_use_start`.
    #[serde(default)]
    pub arguments: Value,
    /// What the tool returned. It is often JSON in a string.
    #[serde(default, deserialize_with = "lenient")]
    pub result: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    pub is_error: bool,
    #[serde(default, deserialize_with = "lenient")]
    pub execution_status: ExecutionStatus,
}

/// The OpenSquilla server's own account of how a tool ended.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExecutionStatus {
    #[serde(deserialize_with = "lenient")]
    pub exit_code: Option<i64>,
    #[serde(deserialize_with = "lenient")]
    pub reason: String,
}

impl ToolEvent {
    /// Whether `result` holds an approval. A result is whatever the tool printed, so only `execution_status`,
    /// which the OpenSquilla server writes, is trusted to say so.
    pub fn awaits_approval(&self) -> bool {
        self.execution_status.reason == "approval_pending"
    }

    pub fn has_failed(&self) -> bool {
        self.is_error || self.execution_status.exit_code.is_some_and(|code| code != 0)
    }

    /// The result parsed as JSON, or null if it is not JSON.
    pub fn result_json(&self) -> Value {
        self.result.as_deref().and_then(|result| serde_json::from_str(result).ok()).unwrap_or_default()
    }
}

/// The arguments of a tool that greenroom interprets. The model wrote them, so any may be odd.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct KnownArguments {
    #[serde(deserialize_with = "lenient")]
    pub command: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub path: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub workdir: Option<String>,
}

impl KnownArguments {
    pub fn from_arguments(arguments: &Value) -> Self {
        if !arguments.is_object() {
            return Self::default();
        }
        Self::deserialize(arguments).unwrap_or_default()
    }
}

/// The payload of `done`, which comes before a task succeeds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Done {
    /// The whole answer.
    #[serde(deserialize_with = "lenient")]
    pub text: String,
    #[serde(deserialize_with = "lenient")]
    pub reasoning_content: String,
    #[serde(deserialize_with = "lenient")]
    pub input_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub output_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub cached_tokens: Option<u64>,
}

/// The payload of `error`, the only event that gives the cause of a failure.
#[derive(Deserialize)]
pub struct TaskError {
    #[serde(default, deserialize_with = "lenient")]
    pub error_message: Option<String>,
    /// An HTTP status or a word, as a string or a number.
    #[serde(default)]
    pub code: Value,
}

/// The payload of the `task.*` events.
#[derive(Deserialize)]
pub struct TaskUpdate {
    /// A generic sentence about a task that did not succeed.
    #[serde(default, deserialize_with = "lenient")]
    pub terminal_message: Option<String>,
}

// Approvals and questions

/// An approval in the event `exec.approval.requested`, or in a tool's result.
#[derive(Deserialize)]
pub struct AnnouncedApproval {
    pub approval_id: NonBlank,
    #[serde(flatten)]
    pub details: ApprovalDetails,
}

/// The payload of `exec.approval.resolved`.
#[derive(Deserialize)]
pub struct ResolvedApproval {
    pub approval_id: NonBlank,
}

/// The response of `GET /api/approvals`.
#[derive(Default, Deserialize)]
pub struct ApprovalListing {
    #[serde(deserialize_with = "readable_items")]
    pub pending: Vec<ListedApproval>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedApproval {
    pub id: NonBlank,
    pub session_key: String,
    #[serde(flatten)]
    pub details: ApprovalDetails,
}

/// What an approval says about itself. Which fields it has depends on the release and the tool, so `cards`
/// checks that there are enough of them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ApprovalDetails {
    #[serde(deserialize_with = "lenient")]
    tool_name: Option<String>,
    /// The listing's spelling of `tool_name`.
    #[serde(rename = "toolName", deserialize_with = "lenient")]
    listed_tool_name: Option<String>,
    /// The command of a shell tool, or else a summary of the call.
    #[serde(deserialize_with = "lenient")]
    pub command: String,
    /// The command, path or address that the approval is about.
    #[serde(deserialize_with = "lenient")]
    pub display_target: String,
    /// The call's arguments, or what is asked of the sandbox.
    pub args: Value,
    #[serde(deserialize_with = "lenient")]
    pub warning: String,
    approval_kind: Option<String>,
}

impl ApprovalDetails {
    pub fn tool(&self) -> &str {
        self.tool_name.as_deref().or(self.listed_tool_name.as_deref()).unwrap_or_default()
    }

    /// Whether it asks for access beyond the sandbox.
    pub fn is_for_sandbox(&self) -> bool {
        self.approval_kind.as_ref().is_some_and(|kind| kind.starts_with("sandbox_"))
    }
}

/// The parameters of `exec.approval.resolve`.
#[derive(Serialize)]
pub struct Resolve<'a> {
    pub id: &'a str,
    pub approved: bool,
    /// Required for an approval of access beyond the sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<&'static str>,
}

/// A tool's arguments or result that ask the user something, or report the reply.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Interaction {
    UserInput(UserInput),
}

/// A question for the user.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UserInput {
    /// Set if the task waits for the reply. Otherwise the task ends, and the reply is the next message.
    #[serde(deserialize_with = "lenient")]
    pub request_id: Option<String>,
    /// Whether the question is still open.
    #[serde(deserialize_with = "lenient")]
    pub paused: bool,
    #[serde(rename = "clarify_schema", deserialize_with = "lenient")]
    pub form: Form,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Form {
    #[serde(deserialize_with = "lenient")]
    pub intro: String,
    #[serde(deserialize_with = "readable_items")]
    pub fields: Vec<FormField>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FormField {
    #[serde(deserialize_with = "lenient")]
    pub name: String,
    #[serde(deserialize_with = "lenient")]
    pub prompt: String,
    #[serde(deserialize_with = "lenient")]
    pub required: bool,
    #[serde(deserialize_with = "readable_items")]
    pub choices: Vec<String>,
    /// Descriptions for some of `choices`.
    #[serde(deserialize_with = "readable_items")]
    pub options: Vec<FormOption>,
}

#[derive(Deserialize)]
pub struct FormOption {
    pub label: String,
    pub description: String,
}

/// The parameters of `chat.clarify_submit`.
#[derive(Serialize)]
pub struct SubmitForm<'a> {
    #[serde(rename = "sessionKey")]
    pub session_key: &'a str,
    pub request_id: &'a str,
    /// The reply to each field of the form, by the field's name.
    pub fields: IndexMap<String, String>,
}
