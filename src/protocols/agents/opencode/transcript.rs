//! Turns OpenCode's message parts into a turn's output.
//!
//! A part arrives as snapshots of its whole state, with deltas of text between them, and again if the
//! turn is read back from the server. Each piece of text and each image is passed on only once.
//!
//! A *message* and a *part* here are OpenCode's own, and a *call* is a tool call.

use std::collections::{HashMap, HashSet};

use super::calls::{Call, CallState, ToolCallId, ToolReport};
use super::events::{Content, Part};
use crate::model::{Channel, StatusUpdate, ToolStatus, Usage};
use crate::protocols::agents::{Turn, preview};

/// The error of a call that version 1 has rejected with no reason, which ends its turn. greenroom always gives a reason,
/// but OpenCode then rejects the other waiting calls by itself.
const REJECTED_WITHOUT_REASON: &str = "The user rejected permission to use this specific tool call.";
const REJECTION_NOTICE: &str = "OpenCode rejected a waiting step by itself and ended the turn, as it does when another \
                                step is denied or expires. Send a message to go on.";

/// What has been passed on so far in one turn.
#[derive(Default)]
pub struct Transcript {
    /// The messages that are not the answer: the user's own, and summaries of the history.
    ignored_messages: HashSet<String>,
    /// The progress of each text or reasoning part, by part id.
    texts: HashMap<String, TextProgress>,
    /// The part ids of the images that have been passed on.
    images: HashSet<String>,
    /// The tool calls that have not ended.
    open_calls: HashMap<ToolCallId, Call>,
    /// The id of the step that shows each tool call.
    step_ids: HashMap<ToolCallId, String>,
    /// The usage of each request to the model, by part id, since it may be reported more than once.
    usage: HashMap<String, Usage>,
    /// Whether the latest request to the model ended at its limit on output.
    pub hit_length_limit: bool,
    /// Whether [`REJECTION_NOTICE`] has been given.
    has_explained_rejection: bool,
}

/// How much of a text or reasoning part has been passed on.
struct TextProgress {
    channel: Channel,
    bytes_written: usize,
    /// Deltas were missed, so only a snapshot can add to the part.
    has_gap: bool,
}

impl Transcript {
    /// Leaves the parts of `message` out of the answer.
    pub fn ignore(&mut self, message: &str) {
        self.ignored_messages.insert(message.to_owned());
    }

    /// Passes on whatever is new in a snapshot of a part.
    pub fn snapshot(&mut self, part: Part, turn: &Turn) {
        if self.ignored_messages.contains(&part.message) {
            return;
        }
        match part.content {
            Content::Text(channel, text) => {
                let unseen = TextProgress { channel, bytes_written: 0, has_gap: false };
                let progress = self.texts.entry(part.id).or_insert(unseen);
                let rest = text.get(progress.bytes_written..).unwrap_or_default();
                progress.bytes_written += rest.len();
                turn.write(channel, rest);
            }
            Content::Image(url) => {
                if self.images.insert(part.id) {
                    turn.image(&url);
                }
            }
            Content::Tool(report) => self.tool(report, turn),
            // One request from OpenCode to its model has ended. The turn's usage is the sum over all of them.
            Content::ModelCallEnd { usage, hit_length_limit } => {
                self.hit_length_limit = hit_length_limit;
                self.usage.insert(part.id, usage);
                turn.set_usage(self.usage.values().fold(Usage::default(), |sum, usage| sum.plus(*usage)));
            }
        }
    }

    /// Reports a tool call as a step, with its arguments and its output.
    pub fn tool(&mut self, report: ToolReport, turn: &Turn) {
        let ToolReport { id, call, state } = report;
        let step = self.step_id(&id);
        // The call's command, or else all of its arguments as JSON.
        let input = call.arguments.as_ref().map(preview).unwrap_or_default();
        let has_ended = matches!(state, CallState::Completed { .. } | CallState::Error { .. });
        let result = match state {
            // The model is still writing the call.
            CallState::Pending => {
                turn.tool_queued(&step, &call.tool, &input);
                None
            }
            CallState::Running { output } => {
                turn.tool(&step, &call.tool, Some(ToolStatus::Running), &input);
                Some(output)
            }
            CallState::Completed { output, metadata } => {
                let status =
                    if metadata.command_failed() { ToolStatus::Failed } else { ToolStatus::Completed };
                turn.tool(&step, &call.tool, Some(status), &input);
                Some(output)
            }
            CallState::Error { message } => {
                // OpenCode reports every command that ran as completed, so an error means that nothing ran.
                turn.tool_not_run(&step, &call.tool, &input);
                if message == REJECTED_WITHOUT_REASON && !self.has_explained_rejection {
                    self.has_explained_rejection = true;
                    turn.status_update(StatusUpdate::Notice(REJECTION_NOTICE.into()));
                }
                Some(message)
            }
        };
        turn.tool_details(&step, call.arguments.as_ref(), result.as_deref().filter(|text| !text.is_empty()));
        if has_ended {
            self.open_calls.remove(&id);
            return;
        }
        let known = self.open_calls.entry(id).or_default();
        if !call.tool.is_empty() {
            known.tool = call.tool;
        }
        if call.arguments.is_some() {
            known.arguments = call.arguments;
        }
    }

    /// A call that is under way, once its arguments are known.
    pub fn call(&self, id: &ToolCallId) -> Option<&Call> {
        self.open_calls.get(id).filter(|call| call.arguments.is_some())
    }

    /// The id of the step for `call`: the call's own id, unless another message of this turn has used that.
    pub fn step_id(&mut self, call: &ToolCallId) -> String {
        if let Some(known) = self.step_ids.get(call) {
            return known.clone();
        }
        let is_taken = self.step_ids.keys().any(|other| other.id == call.id);
        let step = if is_taken { format!("{}:{}", call.message, call.id) } else { call.id.clone() };
        self.step_ids.insert(call.clone(), step.clone());
        step
    }

    /// Passes on more text for a part that a snapshot has introduced.
    pub fn delta(&mut self, part: &str, text: &str, turn: &Turn) {
        if let Some(progress) = self.texts.get_mut(part)
            && !progress.has_gap
        {
            progress.bytes_written += text.len();
            turn.write(progress.channel, text);
        }
    }

    /// Notes that the event stream broke. Further deltas of the known parts would leave a hole in the text.
    pub fn mark_gap(&mut self) {
        for progress in self.texts.values_mut() {
            progress.has_gap = true;
        }
    }
}
