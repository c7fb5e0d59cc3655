//! Removes `[[reply_to_current]]` and `[[reply_to:ID]]`, which are meant for the gateway's chat channels.

use std::sync::LazyLock;

use regex::Regex;

use crate::protocols::error::pattern;

const START: &str = "[[reply_to";
const LONGEST_TAG: usize = 200;

static TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[\[reply_to(_current|:[^\]\n]*)\]\]\s*"));

pub fn strip(text: &str) -> String {
    TAG.replace_all(text, "").into_owned()
}

/// The same, for text that comes in pieces.
#[derive(Default)]
pub struct Stripper {
    /// What may be the start of a tag, or a whole one that more white space may follow.
    held: String,
}

impl Stripper {
    pub fn push(&mut self, piece: &str) -> String {
        let text = std::mem::take(&mut self.held) + piece;
        let may_grow = |&at: &usize| {
            let tail = &text[at..];
            let unfinished = START.starts_with(tail) || tail.starts_with(START) && !tail.contains("]]");
            tail.len() <= LONGEST_TAG
                && (unfinished || TAG.find(tail).is_some_and(|tag| tag.len() == tail.len()))
        };
        let hold_from = text.match_indices('[').map(|(at, _)| at).find(may_grow).unwrap_or(text.len());
        text[hold_from..].clone_into(&mut self.held);
        strip(&text[..hold_from])
    }

    pub fn finish(&mut self) -> String {
        strip(&std::mem::take(&mut self.held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_go_wherever_the_pieces_cut_them_and_other_brackets_stay() {
        let text: Vec<_> = "[[reply_to_current]] Hé [[1]] [[reply_to:m-7]]\nnext [[reply".chars().collect();
        for size in 1..=text.len() {
            let mut stripper = Stripper::default();
            let pieces: String =
                text.chunks(size).map(|piece| stripper.push(&String::from_iter(piece))).collect();
            assert_eq!(pieces + &stripper.finish(), "Hé [[1]] next [[reply", "in pieces of {size}");
        }
    }
}
