//! What follows an answer that has ended without an error.

use super::{RequestBuilder, RequestKind};
use crate::model::Stop;

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Ask again, silently, after this notice.
    Ask(RequestKind, &'static str),
    Finish {
        truncated: bool,
        notice: Option<&'static str>,
    },
}

/// `text` is the answer so far, and `form` the request that has just ended.
pub fn after_answer(
    request_builder: &RequestBuilder,
    form: RequestKind,
    stop: Stop,
    text: &str,
    used_tools: bool,
) -> Next {
    let (is_blank, is_agent) = (text.trim().is_empty(), request_builder.capabilities.is_agent);
    let notice = match (form, stop) {
        (RequestKind::Initial, Stop::Length) if !is_blank && request_builder.may_ask_again() => {
            return Next::Ask(
                RequestKind::Continuation,
                "The answer reached the model's output limit. Asking for the rest.",
            );
        }
        (RequestKind::Initial | RequestKind::Continuation, Stop::Done)
            if request_builder.wants_timestamps(text) =>
        {
            return Next::Ask(RequestKind::Rewrite, "Adding the video's timestamps to these notes.");
        }
        (_, Stop::Done) if is_blank && is_agent => {
            (!used_tools).then_some("The agent ended its turn with no answer. Its own log may say why.")
        }
        (_, Stop::Done) if is_blank => {
            Some("The model's answer was empty. The conversation may be too long for it.")
        }
        // Asking again would only repeat the reasoning.
        (_, Stop::Length) if is_blank => Some("The model used up its output before it began to answer."),
        (_, Stop::Window) if !is_agent => {
            Some("The answer is cut short, because the model's context window is full.")
        }
        _ => None,
    };
    Next::Finish { truncated: matches!(stop, Stop::Length | Stop::Window), notice }
}
