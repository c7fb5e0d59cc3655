//! Decides what follows a request that ended without an error: another request, or the end of the turn.

use super::request_builder::{RequestBuilder, RequestKind};
use crate::model::Stop;

/// What the conversation should do next.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// Make a request of this kind, whose output is not streamed. The text is a line of progress, which is
    /// not stored. It tells the person why they are waiting.
    Ask(RequestKind, &'static str),
    /// End the turn.
    Finish {
        /// Whether the answer stops before its natural end.
        truncated: bool,
        /// A notice to store with the answer, which explains why it is empty or incomplete.
        notice: Option<&'static str>,
    },
}

/// Decides what follows a request of `kind` that ended with `stop`.
///
/// `text` is the whole answer so far. `has_other_output` says whether the answer also has tool calls,
/// images or choices, in which case it is not empty even if its text is.
pub fn after_answer(
    builder: &RequestBuilder,
    kind: RequestKind,
    stop: Stop,
    text: &str,
    has_other_output: bool,
) -> Next {
    let is_blank = text.trim().is_empty();
    // A blank answer spent its budget on reasoning, and asking again would only repeat that.
    // `Length` means that the model reached its output limit. A thread or a gateway call sends no more requests.
    if kind == RequestKind::Initial && stop == Stop::Length && !is_blank && builder.may_send_more_requests() {
        let progress_text = "The answer reached the model's output limit. Asking for the rest.";
        return Next::Ask(RequestKind::Continuation, progress_text);
    }
    // Notes on a video that have no timestamps are asked for once more, with them.
    if kind != RequestKind::Rewrite && stop == Stop::Done && builder.wants_timestamps(text) {
        return Next::Ask(RequestKind::Rewrite, "Adding the video's timestamps to these notes.");
    }

    let is_empty = is_blank && !has_other_output;
    let is_agent = builder.capabilities.is_agent;
    let notice = match stop {
        Stop::Done if is_empty && is_agent => {
            Some("The agent ended its turn with no answer. Its own log may say why.")
        }
        Stop::Done if is_empty => {
            Some("The model's answer was empty. The conversation may be too long for it.")
        }
        Stop::Length if is_blank => Some("The model used up its output before it began to answer."),
        // `Window` means that the model's context window is full.
        Stop::Window if !is_agent => {
            Some("The answer is cut short, because the model's context window is full.")
        }
        _ => None,
    };
    Next::Finish { truncated: matches!(stop, Stop::Length | Stop::Window), notice }
}
