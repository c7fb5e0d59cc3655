//! How an earlier turn is treated in later requests: whether it is sent again, and what its answer says.

use std::sync::Arc;

use crate::model::{Attachment, AttachmentKind, Channel, Message, Part, Status, TurnErrorKind};

/// The two messages of a finished turn: the user message, then its answer.
pub(super) type Exchange = [Arc<Message>; 2];

/// Views a branch, whose messages alternate between the two roles, as its turns.
pub(super) fn exchanges(branch: &[Arc<Message>]) -> &[Exchange] {
    branch.as_chunks().0
}

/// Whether a turn is part of the history in later requests. A withdrawn or rejected turn is not.
pub(super) fn is_sent_again([user_message, answer]: &Exchange) -> bool {
    // A user message is `Cancelled` if its turn was withdrawn.
    user_message.status != Status::Cancelled && !was_rejected(answer)
}

/// Whether the provider rejected the turn for its size or its content, and wrote nothing.
/// Sending that turn again would get every later turn rejected too.
pub(super) fn was_rejected(answer: &Message) -> bool {
    use TurnErrorKind::{BadRequest, ContentFilter, ContextOverflow};
    let Some(error) = &answer.error else { return false };
    matches!(error.kind, ContextOverflow | ContentFilter | BadRequest) && !answer.has_words()
}

/// The quote of the parent's answer that a thread began with, if every message that carried it was withdrawn or
/// rejected. The next message must then carry it.
pub fn unsent_quote(branch: &[Arc<Message>]) -> Option<Attachment> {
    let quote = branch.first()?.attached.items.iter().find(|item| item.kind == AttachmentKind::Quote)?;
    if exchanges(branch).iter().any(is_sent_again) { None } else { Some(quote.clone()) }
}

/// The text parts of `answer` as one text for a model to read, or `None` if the answer has no words.
///
/// Texts on either side of a tool call or an image are separate remarks, so they get a blank line between
/// them unless they already have white space. Reasoning or a notice can arrive in the middle of a word, so
/// the texts around those are joined as they are.
pub(super) fn answer_text(answer: &Message) -> Option<Arc<str>> {
    if !answer.has_words() {
        return None;
    }
    if answer.written(Channel::Text).count() == 1 {
        // The usual case, in which the stored text is shared instead of copied.
        return answer.joined(Channel::Text);
    }
    let mut joined = String::new();
    let mut follows_break = false;
    for part in &answer.parts {
        match part {
            Part::Text { text } if !text.is_empty() => {
                let ends_in_word = joined.ends_with(|last: char| !last.is_whitespace());
                if follows_break && ends_in_word && !text.starts_with(char::is_whitespace) {
                    joined.push_str("\n\n");
                }
                joined.push_str(text);
                follows_break = false;
            }
            Part::Tool(_) | Part::Image { .. } => follows_break = true,
            Part::Text { .. } | Part::Reasoning { .. } | Part::Notice { .. } => {}
        }
    }
    Some(joined.into())
}

/// Whether the model put an image in `answer`.
pub(super) fn has_image(answer: &Message) -> bool {
    answer.parts.iter().any(|part| matches!(part, Part::Image { .. }))
}
