//! What an agent's session has not had: context that never reached it, and turns taken elsewhere.

use std::sync::Arc;

use super::context;
use super::request_builder::Exchange;
use crate::model::{Message, Status};

const BACKFILL_LIMIT: usize = 200_000;

/// Whether `session` took the turn that ended in `answer`. In doubt it did not: to send a page twice
/// does less harm than never to send it.
pub fn has_turn(answer: &Message, session: Option<&str>) -> bool {
    session.is_some()
        && answer.session.as_deref() == session
        && (answer.status == Status::Done || !answer.parts.is_empty())
}

/// The turns at the end that nobody answered, and whose context `session` therefore lacks.
pub(super) fn trailing<'a>(turns: &'a [Exchange], session: Option<&str>) -> &'a [Exchange] {
    let reached_someone =
        |[_, answer]: &Exchange| has_turn(answer, session) || !answer.text().trim().is_empty();
    &turns[turns.iter().rposition(reached_someone).map_or(0, |last| last + 1)..]
}

/// The turns that `session` lacks, newest first.
pub(super) fn lacking<'a>(
    turns: &'a [Exchange],
    session: Option<&'a str>,
) -> impl Iterator<Item = &'a Exchange> {
    let since_backfill =
        turns.iter().rev().take_while(move |[_, answer]| !(answer.backfilled && has_turn(answer, session)));
    let mut size = 0;
    since_backfill
        .filter(move |[question, answer]| !has_turn(answer, session) && question.status != Status::Cancelled)
        .take_while(move |[question, answer]| {
            // A character is at most four bytes, so this reaches far enough.
            let context: usize =
                question.attached.items.iter().filter(|item| !item.is_image()).map(|item| item.size).sum();
            let had_room = size <= BACKFILL_LIMIT;
            size += context + (question.text().len() + answer.text().len()) / 4;
            had_room
        })
}

/// A transcript of `turns`, which are newest first. Empty if there are none.
pub(super) fn backfill<'a>(turns: impl Iterator<Item = &'a Exchange>) -> String {
    let said = |label: &str, message: &Arc<Message>| {
        let attached = message
            .attached
            .items
            .iter()
            .map(|item| if item.is_image() { "[image]".into() } else { context::render(item) });
        let text = context::paragraphs(attached.chain([message.text().to_owned()]));
        if text.trim().is_empty() {
            String::new()
        } else {
            format!(
                "{label}{}: {text}",
                message.author_name.iter().map(|name| format!(" ({name})")).collect::<String>()
            )
        }
    };
    let newest_first: Vec<_> =
        turns.flat_map(|[question, answer]| [said("Assistant", answer), said("User", question)]).collect();
    let transcript = context::paragraphs(newest_first.iter().rev());
    let (tail, cut) = match transcript.char_indices().nth_back(BACKFILL_LIMIT - 1) {
        _ if transcript.is_empty() => return transcript,
        Some((start @ 1.., _)) => (&transcript[start..], " Its start is left out."),
        _ => (&*transcript, ""),
    };
    format!(
        "[Part of this conversation took place elsewhere. It is background only: do not act on it again.{cut}]\n\n{tail}\n\n[End of the earlier conversation]"
    )
}
