//! Finds what an agent's session has missed: attachments that never reached it, and turns that another
//! provider or session answered. Sending those turns as a transcript is called *backfill*.
//!
//! A *page* is any attachment that is text, as opposed to an image.
//!
//! An `Exchange` is the two messages of one turn. A user message is `Cancelled` if its turn was withdrawn.

use super::context::{self, paragraphs};
use super::exchange::{self, Exchange};
use crate::model::{Message, Status};

/// The most characters that a backfill transcript may have.
const MAX_TRANSCRIPT_CHARS: usize = 200_000;
/// Stands in for an image in a transcript.
const IMAGE_MARKER: &str = "[image]";

/// Whether `session` received the turn that ended in `answer`.
///
/// When in doubt this says no, because sending a page twice does less harm than never sending it.
pub fn session_has_turn(answer: &Message, session: Option<&str>) -> bool {
    session.is_some()
        && answer.session.as_deref() == session
        // `has_output` says whether the agent wrote or did anything. The server's own notices do not count.
        && (answer.status == Status::Done || answer.has_output())
}

/// The turns at the end of `turns` that no provider answered, and whose attachments `session` therefore lacks.
pub(super) fn unanswered_at_end<'a>(turns: &'a [Exchange], session: Option<&str>) -> &'a [Exchange] {
    match turns.iter().rposition(|[_, answer]| session_has_turn(answer, session) || answer.has_words()) {
        Some(last_answered) => &turns[last_answered + 1..],
        None => turns,
    }
}

/// The turns that `session` has not seen, newest first, as far back as a transcript could reach.
pub(super) fn missed_by_session<'a>(turns: &'a [Exchange], session: Option<&str>) -> Vec<&'a Exchange> {
    let mut missed = Vec::new();
    // A lower bound on the transcript's characters, so that no turn that would fit is left out.
    let mut min_chars = 0;
    for exchange in turns.iter().rev() {
        let [user_message, answer] = exchange;
        let is_known = session_has_turn(answer, session);
        // A turn that carried a backfill has already given the session everything before it.
        if (is_known && answer.backfilled) || min_chars > MAX_TRANSCRIPT_CHARS {
            break;
        }
        if is_known || user_message.status == Status::Cancelled {
            continue;
        }
        let pages = user_message.attached.items.iter().filter(|item| !item.is_image());
        min_chars += pages.map(|page| page.size).sum::<usize>();
        // These lengths are in bytes, and a character has at most four.
        min_chars += (user_message.text_len() + answer.text_len()) / 4;
        missed.push(exchange);
    }
    missed
}

/// Writes turns out as background for an agent, oldest first. The result is empty if they say nothing.
pub(super) fn transcript(newest_first: Vec<&Exchange>) -> String {
    let mut entries = Vec::new();
    for [user_message, answer] in newest_first.into_iter().rev() {
        entries.push(labelled("User", user_message, &user_message_text(user_message)));
        entries.push(labelled("Assistant", answer, &answer_text(answer)));
    }
    let whole = paragraphs(entries);
    if whole.is_empty() {
        return whole;
    }
    let start = whole.char_indices().nth_back(MAX_TRANSCRIPT_CHARS - 1).map_or(0, |(start, _)| start);
    let cut_remark = if start > 0 { " Its start is left out." } else { "" };
    format!(
        "[Part of this conversation took place elsewhere. It is background only: do not act on it again.\
         {cut_remark}]\n\n{}\n\n[End of the earlier conversation]",
        &whole[start..]
    )
}

/// A user message's attachments, followed by its text.
fn user_message_text(message: &Message) -> String {
    let mut texts = Vec::new();
    for item in &message.attached.items {
        texts.push(if item.is_image() { IMAGE_MARKER.to_owned() } else { context::render(item) });
    }
    texts.push(message.joined_text().into_owned());
    paragraphs(texts)
}

/// An answer's text, followed by a marker if the model made an image.
fn answer_text(answer: &Message) -> String {
    let text = exchange::answer_text(answer).unwrap_or_default();
    let marker = if exchange::has_image(answer) { IMAGE_MARKER } else { "" };
    paragraphs([&*text, marker])
}

/// One entry of the transcript, such as `User (Ada): text`. It is empty if `text` is blank.
fn labelled(role: &str, message: &Message, text: &str) -> String {
    if text.trim().is_empty() {
        return String::new();
    }
    match &message.author_name {
        Some(name) => format!("{role} ({name}): {text}"),
        None => format!("{role}: {text}"),
    }
}
