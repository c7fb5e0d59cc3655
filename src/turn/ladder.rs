//! Builds each request of a turn. Stored messages are read, never changed.

use std::sync::Arc;

use crate::model::{Channel, FailureKind, Message, Request, Role, Status, Stop};

const CONTINUE: &str = "Your answer was cut off. Carry on from the exact point where it stopped, even in the \
                        middle of a word. Repeat nothing, and add no introduction.";
/// Strict servers refuse an empty answer, and some also two user messages in a row.
const NO_ANSWER: &str = "[This message was not answered.]";

/// The first request for `question`, after the turns in `branch`. Reasoning is never sent back.
pub fn initial(
    model: Arc<str>,
    system: Option<String>,
    branch: &[Arc<Message>],
    question: &Message,
) -> Request {
    let text =
        |message: &Message| message.part(Channel::Text).filter(|text| !text.trim().is_empty()).cloned();
    let mut history = Vec::with_capacity(branch.len() + 1);
    for [asked, answer] in branch.as_chunks().0 {
        let answered = text(answer);
        // Sending again what was refused for its size or content would get every later turn refused too.
        let kind = answer.error.as_ref().map(|error| error.kind);
        let refused = answered.is_none()
            && matches!(
                kind,
                Some(FailureKind::ContextOverflow | FailureKind::ContentFilter | FailureKind::BadRequest)
            );
        if let Some(asked) = text(asked).filter(|_| asked.status != Status::Cancelled && !refused) {
            history.push((Role::User, asked));
            history.push((Role::Assistant, answered.unwrap_or_else(|| NO_ANSWER.into())));
        }
    }
    history.extend(text(question).map(|text| (Role::User, text)));
    Request { model, system, history, session: None }
}

/// Ends with a user's message, since newer models refuse a request that ends with their own.
pub fn continuation(first: &Request, partial: &str) -> Request {
    let mut request = first.clone();
    request.history.extend([(Role::Assistant, partial.into()), (Role::User, CONTINUE.into())]);
    request
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Continue,
    Finish { truncated: bool, notice: Option<&'static str> },
}

pub fn after_first_request(stop: Stop, text: &str) -> Next {
    let (truncated, notice) = match (stop, text.trim().is_empty()) {
        (Stop::Length, false) => return Next::Continue,
        (Stop::Done, false) | (Stop::Aborted, _) => (false, None),
        (Stop::Done, true) => {
            (false, Some("The model's answer was empty. The conversation may be too long for it."))
        }
        // Asking again would only repeat the reasoning.
        (Stop::Length, true) => (true, Some("The model used up its output before it began to answer.")),
        (Stop::Window, _) => {
            (true, Some("The answer is cut short, because the model's context window is full."))
        }
    };
    Next::Finish { truncated, notice }
}

/// An agent is not asked again unless a person says so, since it may act again.
pub fn after_agent_turn(stop: Stop, did_something: bool) -> Next {
    let idle = (stop == Stop::Done && !did_something)
        .then_some("The agent ended its turn with no answer. Its own log may say why.");
    Next::Finish { truncated: matches!(stop, Stop::Length | Stop::Window), notice: idle }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Failure, Part, UserId};

    fn turn(asked: &str, status: Status, answered: &str, error: Option<FailureKind>) -> [Arc<Message>; 2] {
        let question = Message { status, ..Message::question(UserId::owner(), asked.into()) };
        let answer = Message {
            parts: vec![Part::new(Channel::Reasoning, "private"), Part::new(Channel::Text, answered)],
            error: error.map(|kind| Failure::new(kind, "")),
            ..question.answer("p".into(), "m".into())
        };
        [question.into(), answer.into()]
    }

    #[test]
    fn history_alternates_and_leaves_out_reasoning_blanks_and_what_was_refused_or_withdrawn() {
        let branch = [
            turn("answered", Status::Done, " yes ", None),
            turn("cut off", Status::Done, "half", Some(FailureKind::Network)),
            turn("unanswered", Status::Done, "\n", Some(FailureKind::Upstream)),
            turn("too long", Status::Done, "", Some(FailureKind::ContextOverflow)),
            turn("too large", Status::Done, "", Some(FailureKind::BadRequest)),
            turn("withdrawn", Status::Cancelled, "", None),
        ];
        let request =
            initial("m".into(), None, &branch.concat(), &Message::question(UserId::owner(), "now".into()));
        let texts: Vec<_> = request.history.iter().map(|(_, text)| &**text).collect();
        assert_eq!(texts, ["answered", " yes ", "cut off", "half", "unanswered", NO_ANSWER, "now"]);
    }

    #[test]
    fn only_text_that_ran_out_of_budget_is_continued() {
        assert_eq!(after_first_request(Stop::Length, "so"), Next::Continue);
        for (stop, text) in [(Stop::Length, " "), (Stop::Window, "so")] {
            assert!(matches!(
                after_first_request(stop, text),
                Next::Finish { truncated: true, notice: Some(_) }
            ));
        }
        assert!(matches!(
            after_first_request(Stop::Done, ""),
            Next::Finish { truncated: false, notice: Some(_) }
        ));
    }
}
