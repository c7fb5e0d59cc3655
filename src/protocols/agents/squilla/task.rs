//! Reports the events of one task, the OpenSquilla server's word for a run. A connection also carries the
//! events of other tasks and sessions, which are skipped. This file sends nothing.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::cards::{self, OpenCalls, ToolCall};
use super::mode;
use super::reply_tags::{self, TagStripper};
use super::wire::{
    AnnouncedApproval, ApprovalDetails, Done, EventFrame, Interaction, Origin, ResolvedApproval, TaskError,
    TaskUpdate, TextDelta, ToolEvent,
};
use crate::model::{CardContent, Channel, Stop, ToolStatus, Usage};
use crate::protocols::agents::decode::decode;
use crate::protocols::agents::{AttemptError, Turn, preview};
use crate::protocols::error::ProviderError;

/// The start of the names of the events that carry a task's output.
const SESSION_EVENT_PREFIX: &str = "session.event.";
/// The card id of a question that ends a task. OpenSquilla gives such a question no id.
const CLOSING_QUESTION_ID: &str = "closing";

/// Something that the OpenSquilla server waits for a person to settle.
#[derive(Clone)]
pub enum Waiting {
    Approval {
        /// Whether it asks for access beyond the sandbox, so that the decision must also name a choice.
        is_for_sandbox: bool,
        /// The tool call whose next result shows that the approval has been settled.
        tool_use_id: Option<String>,
    },
    Question,
}

impl Waiting {
    pub fn approval(details: &ApprovalDetails) -> Self {
        Self::Approval { is_for_sandbox: details.is_for_sandbox(), tool_use_id: None }
    }
}

/// The state of the turn's task.
#[derive(Default)]
pub struct Task {
    /// The OpenSquilla server's id for the task. It is empty until the prompt has been taken.
    pub id: String,
    /// Whether this is the session's running task. Protocol 3 names no task in a session's events, which
    /// belong to the task that last started.
    pub is_running: bool,
    /// The number of the latest event of the session that has been seen.
    pub last_stream_seq: u64,
    /// What the OpenSquilla server waits for, by its own ids.
    pub waiting: HashMap<String, Waiting>,
    session_key: String,
    /// The folder in which commands run by default, if the OpenSquilla server says.
    workspace: Option<String>,
    /// The tool calls that have neither a result nor an approval yet.
    open_calls: OpenCalls,
    /// Removes OpenSquilla's `[[reply_to…]]` tags from the streamed text.
    tags: TagStripper,
    has_streamed_reasoning: bool,
    /// The cause of the failure that a later `task.failed` will report.
    error: Option<TaskError>,
    /// A question that is shown only once the task has succeeded, since its reply starts the next turn.
    closing_question: Option<CardContent>,
}

impl Task {
    /// A task whose events will come after the event `last_stream_seq` of the session.
    pub fn new(session_key: String, last_stream_seq: u64, workspace: Option<String>) -> Self {
        Self { session_key, last_stream_seq, workspace, ..Self::default() }
    }

    /// Reports one event frame. Returns how the task stopped, if the event ends it.
    pub fn handle_event(&mut self, frame: &Value, turn: &Turn) -> Result<Option<Stop>, AttemptError> {
        let Ok(EventFrame { name, payload: origin }) = EventFrame::<Origin>::deserialize(frame) else {
            return Ok(None);
        };
        if origin.session_key != Some(&self.session_key) {
            return Ok(None);
        }
        // `None` if the event names no task, and `Some(false)` if it names another.
        let names_this_task = origin.task_id.map(|id| id == self.id);
        if name == "task.running" {
            self.is_running = names_this_task == Some(true);
        }
        let is_ours = names_this_task.unwrap_or(self.is_running);
        // Fails if OpenSquilla has left Safe mode, the only mode in which it asks for approvals. `unattended`
        // means that the operator accepts that.
        if is_ours && !turn.unattended {
            mode::check_no_fallback(frame)?;
        }
        if let Some(status) = name.strip_prefix("task.") {
            if names_this_task == Some(false) {
                return Ok(None);
            }
            let update: TaskUpdate = payload("a task's status", frame)?;
            return self.handle_status(status, update.terminal_message, turn);
        }
        // `stream_seq` numbers a session's events. One that is replayed after a reconnection is skipped.
        if let Some(seq) = origin.stream_seq
            && name.starts_with(SESSION_EVENT_PREFIX)
        {
            if seq <= self.last_stream_seq {
                return Ok(None);
            }
            self.last_stream_seq = seq;
        }
        if is_ours {
            // Any event of this task restarts the limit on silence.
            turn.alive();
            self.report(name.trim_start_matches(SESSION_EVENT_PREFIX), frame, turn)?;
        }
        Ok(None)
    }

    /// Takes in the task's status. Returns how the task stopped, if it has. `message` is the OpenSquilla
    /// server's sentence about a failure.
    pub fn handle_status(
        &mut self,
        status: &str,
        message: Option<String>,
        turn: &Turn,
    ) -> Result<Option<Stop>, AttemptError> {
        let result = match status {
            "succeeded" => Ok(Stop::Done),
            "cancelled" => Ok(Stop::Aborted),
            "failed" | "timeout" | "abandoned" => {
                let cause = match self.error.take() {
                    Some(error) => json!({"message": error.error_message, "code": error.code}),
                    None => message.unwrap_or_else(|| format!("its task ended as `{status}`")).into(),
                };
                Err(AttemptError::Reported(ProviderError::from_agent(&cause)))
            }
            _ => return Ok(None),
        };
        turn.write(Channel::Text, &self.tags.finish());
        if let Ok(Stop::Done) = result
            && let Some(question) = self.closing_question.take()
        {
            turn.ask(CLOSING_QUESTION_ID, question);
        }
        result.map(Some)
    }

    /// Reports an event of this task, called `name` without its prefix.
    fn report(&mut self, name: &str, frame: &Value, turn: &Turn) -> Result<(), ProviderError> {
        match name {
            "text_delta" => {
                let delta: TextDelta = payload("a piece of text", frame)?;
                turn.write(Channel::Text, &self.tags.push(delta.text.unwrap_or_default()));
            }
            "thinking" => {
                let delta: TextDelta = payload("a piece of reasoning", frame)?;
                self.has_streamed_reasoning = true;
                turn.write(Channel::Reasoning, delta.text.unwrap_or_default());
            }
            // These say that the model is making the call. No event says when the tool starts.
            "tool_use_start" | "tool_use_end" => {
                let event: ToolEvent = payload("a tool call", frame)?;
                let call = ToolCall::new(&event);
                turn.tool_queued(&call.id, &event.tool_name, &preview(&event.arguments));
                turn.tool_details(&call.id, Some(&call.arguments), None);
                self.open_calls.insert(call);
            }
            "tool_result" => self.tool_result(&payload("a tool's result", frame)?, turn)?,
            "exec.approval.requested" => {
                let approval: AnnouncedApproval = payload("an approval", frame)?;
                self.show_approval(&approval.approval_id, &approval.details, turn)?;
            }
            "exec.approval.resolved" => {
                let resolved: ResolvedApproval = payload("a decision", frame)?;
                self.withdraw_settled(&resolved.approval_id, turn);
            }
            "error" => self.error = Some(payload("an error", frame)?),
            "done" => self.done(&payload("an answer", frame)?, turn),
            _ => {}
        }
        Ok(())
    }

    /// Shows an approval that came as an event or from `GET /api/approvals`, unless it is already shown. The
    /// same approval may come in both ways, and in a tool's result too.
    pub fn show_approval(
        &mut self,
        id: &str,
        details: &ApprovalDetails,
        turn: &Turn,
    ) -> Result<(), ProviderError> {
        if self.waiting.contains_key(id) {
            return Ok(());
        }
        // It is recorded before it is checked, so that a malformed approval is denied as the turn fails.
        self.waiting.insert(id.to_owned(), Waiting::approval(details));
        cards::check_names_action(details)?;
        let call = self.open_calls.take_for(details);
        let mut card = cards::approval(details, call.as_ref(), self.workspace.as_deref(), turn);
        if let Some(call) = &call {
            card = turn.pair_with_step(&call.id, &call.id, card);
        }
        turn.show(id, card);
        Ok(())
    }

    /// Reports a tool's result, which may instead be an approval or a question on which the tool waits.
    fn tool_result(&mut self, event: &ToolEvent, turn: &Turn) -> Result<(), ProviderError> {
        let call = ToolCall::new(event);
        self.open_calls.remove(&call.id);
        let is_waiting = if event.awaits_approval() {
            self.show_approval_in_result(event, &call, turn)?;
            true
        } else {
            self.settle_approvals_of(&call.id, turn);
            self.handle_question(event, turn)?
        };
        let ended_as = if event.has_failed() { ToolStatus::Failed } else { ToolStatus::Completed };
        let status = if is_waiting { None } else { Some(ended_as) };
        let result = if is_waiting { None } else { event.result.as_deref() };
        turn.tool(&call.id, &event.tool_name, status, &preview(&event.arguments));
        turn.tool_details(&call.id, Some(&call.arguments), result);
        Ok(())
    }

    /// Shows the approval that `event` carries in place of the result of `call`, unless it is already shown.
    fn show_approval_in_result(
        &mut self,
        event: &ToolEvent,
        call: &ToolCall,
        turn: &Turn,
    ) -> Result<(), ProviderError> {
        let AnnouncedApproval { approval_id, details } = decode("an approval", &event.result_json())?;
        let is_new = !self.waiting.contains_key(&*approval_id);
        let waiting = self.waiting.entry(approval_id.to_string()).or_insert(Waiting::approval(&details));
        if let Waiting::Approval { tool_use_id, .. } = waiting {
            *tool_use_id = Some(call.id.clone());
        }
        if !call.arguments.is_object() {
            cards::check_names_action(&details)?;
        }
        let card = cards::approval(&details, Some(call), self.workspace.as_deref(), turn);
        // An approval that was shown before its call was known still counts for that call.
        let card = turn.pair_with_step(&call.id, &call.id, card);
        if is_new {
            turn.show(&approval_id, card);
        }
        Ok(())
    }

    /// Withdraws the approvals of a call that has a result. Protocol 3 has no other sign of a decision that
    /// was made elsewhere.
    fn settle_approvals_of(&mut self, call_id: &str, turn: &Turn) {
        self.waiting.retain(|id, waiting| match waiting {
            Waiting::Approval { tool_use_id: Some(waiting_call_id), .. } if waiting_call_id == call_id => {
                turn.withdraw(id);
                false
            }
            _ => true,
        });
    }

    /// Shows or withdraws the question in a tool's result, if it has one. Returns whether the tool now waits
    /// for a reply. Protocol 3 puts a question in the arguments, and protocol 4 in the result itself.
    fn handle_question(&mut self, event: &ToolEvent, turn: &Turn) -> Result<bool, ProviderError> {
        let interaction = Interaction::deserialize(&event.arguments)
            .or_else(|_| Interaction::deserialize(event.result_json()));
        let Ok(Interaction::UserInput(input)) = interaction else { return Ok(false) };
        // `paused` means that the question is still open. It has a `request_id` only if the task waits for
        // the reply.
        match &input.request_id {
            Some(id) if input.paused => {
                turn.ask(id, cards::question(&input, turn)?);
                self.waiting.insert(id.clone(), Waiting::Question);
                return Ok(true);
            }
            Some(id) => self.withdraw_settled(id, turn),
            None if input.paused => self.closing_question = Some(cards::question(&input, turn)?),
            None => {}
        }
        Ok(false)
    }

    /// Forgets the approval or question `id`, which has been settled, and withdraws its card.
    fn withdraw_settled(&mut self, id: &str, turn: &Turn) {
        self.waiting.remove(id);
        turn.withdraw(id);
    }

    /// Reports the `done` event, which has the whole answer and its usage.
    fn done(&self, done: &Done, turn: &Turn) {
        if !self.has_streamed_reasoning {
            turn.write(Channel::Reasoning, &done.reasoning_content);
        }
        // The deltas may be wrong: a replay can lose some, and the OpenSquilla server can withdraw some.
        turn.set_final_text(&reply_tags::strip(&done.text));
        turn.set_usage(Usage {
            input_tokens: done.input_tokens,
            output_tokens: done.output_tokens,
            cached_tokens: done.cached_tokens,
            ..Usage::default()
        });
    }
}

/// Reads the payload of an event frame. An error calls the event `what`.
fn payload<'a, P: Deserialize<'a>>(what: &str, frame: &'a Value) -> Result<P, ProviderError> {
    decode::<EventFrame<P>>(what, frame).map(|frame| frame.payload)
}
