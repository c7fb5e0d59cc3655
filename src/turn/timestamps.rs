//! Notes on a video should say where in it each part is. If they do not, they are rewritten once.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Attachment, AttachmentKind, Message};

/// A video is the subject for this many turns, counting the one that attached it.
const TURNS_ON_TOPIC: usize = 3;
const SHORTEST_NOTES: usize = 50;

pub(super) const REWRITE: &str = "Give the same notes again, with the same content, but end each section's heading with \
    the time at which that part starts, taken from the transcript, as [mm:ss] or [h:mm:ss]. Reply with the notes alone.";

/// The video that `questions`, newest first, are about: the last thing attached, if that was lately.
pub(super) fn video<'a>(questions: impl Iterator<Item = &'a Message>) -> Option<&'a Attachment> {
    let has_context = |question: &&Message| question.attached.items.iter().any(|item| !item.is_image());
    let latest = questions.take(TURNS_ON_TOPIC).find(has_context)?;
    latest.attached.items.iter().rfind(|item| item.kind == AttachmentKind::Video)
}

pub(super) fn notes_lack_times(question: &str, reply: &str) -> bool {
    static ASKS: LazyLock<Regex> = LazyLock::new(|| {
        let words = r"(?i)(?-u:\b)(summary|summari[sz]e|notes?|outline|takeaways?|key\s+points)(?-u:\b)|总结|笔记|纪要|要点|大纲|概要|梳理";
        Regex::new(words).expect("the pattern is a literal")
    });
    // After a name or a bracket it is an index, as in `a[0:23]`.
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(^|[^A-Za-z0-9_$\])])\[([0-9]{1,2}:)?[0-9]{1,3}:[0-5][0-9]\]")
            .expect("the pattern is a literal")
    });
    ASKS.is_match(question) && reply.chars().nth(SHORTEST_NOTES).is_some() && !TIME.is_match(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_word_asks_for_notes_and_only_a_real_time_counts() {
        let lacks = |question, end| notes_lack_times(question, &format!("{} {end}", "word ".repeat(12)));
        for question in ["SUMMARIZE it", "Key points?", "notes, please", "帮我总结一下", "请做notes吧"]
        {
            assert!(lacks(question, ""), "{question}");
        }
        assert!(!lacks("What does it denote in a notebook?", ""));
        assert!(!notes_lack_times("notes", "Too short."));
        assert!(["a[0:23]", "f()[1:20]", "[0:80]"].into_iter().all(|end| lacks("notes", end)));
        assert!(["[0:23]", "开场[12:05]", "[1:02:03]"].into_iter().all(|end| !lacks("notes", end)));
    }
}
