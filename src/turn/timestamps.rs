//! Notes on a video should give the time at which each section starts. This module recognises notes that
//! do not, which the model is then asked once to rewrite.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Attachment, AttachmentKind, Message};

/// A video stays the subject for this many turns, counting the one that attached it.
const TURNS_ON_TOPIC: usize = 3;
/// An answer must have more characters than this to count as notes.
const MIN_NOTES_CHARS: usize = 50;

/// The user message that asks for the rewrite.
pub(super) const REWRITE: &str = "Give the same notes again, with the same content, but end each section's heading with \
    the time at which that part starts, taken from the transcript, as [mm:ss] or [h:mm:ss]. Reply with the notes alone.";

/// The video that the user messages are about: the latest text attachment, if it is a recent transcript.
pub(super) fn video<'a>(newest_first: impl Iterator<Item = &'a Message>) -> Option<&'a Attachment> {
    let has_attached_text = |message: &&Message| message.attached.items.iter().any(|item| !item.is_image());
    let latest = newest_first.take(TURNS_ON_TOPIC).find(has_attached_text)?;
    latest.attached.items.iter().rfind(|item| item.kind == AttachmentKind::Video)
}

/// Whether `user_text` asks for notes, in English or Chinese, and `answer` gives them with no timestamp.
pub(super) fn notes_lack_times(user_text: &str, answer: &str) -> bool {
    static ASKS_FOR_NOTES: LazyLock<Regex> = LazyLock::new(|| {
        let words = r"(?i)(?-u:\b)(summary|summari[sz]e|notes?|outline|takeaways?|key\s+points)(?-u:\b)|总结|笔记|纪要|要点|大纲|概要|梳理";
        Regex::new(words).expect("the pattern is a literal")
    });
    // Directly after a name or a bracket, `[0:23]` is an index into an array and not a time.
    static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(^|[^A-Za-z0-9_$\])])\[([0-9]{1,2}:)?[0-9]{1,3}:[0-5][0-9]\]")
            .expect("the pattern is a literal")
    });
    let is_long_enough = answer.chars().nth(MIN_NOTES_CHARS).is_some();
    ASKS_FOR_NOTES.is_match(user_text) && is_long_enough && !TIMESTAMP.is_match(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_word_asks_for_notes_and_only_a_real_time_counts() {
        let lacks = |user_text, end| notes_lack_times(user_text, &format!("{} {end}", "word ".repeat(12)));
        for user_text in ["SUMMARIZE it", "Key points?", "notes, please", "帮我总结一下", "请做notes吧"]
        {
            assert!(lacks(user_text, ""), "{user_text}");
        }
        assert!(!lacks("What does it denote in a notebook?", ""));
        assert!(!notes_lack_times("notes", "Too short."));
        assert!(["a[0:23]", "f()[1:20]", "[0:80]"].into_iter().all(|end| lacks("notes", end)));
        assert!(["[0:23]", "开场[12:05]", "[1:02:03]"].into_iter().all(|end| !lacks("notes", end)));
    }
}
