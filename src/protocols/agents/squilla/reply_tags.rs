//! Removes the tags `[[reply_to_current]]` and `[[reply_to:ID]]` from an answer. The model writes them for
//! the OpenSquilla server's chat channels, and they mean nothing here.

use std::sync::LazyLock;

use regex::Regex;

use crate::protocols::error::pattern;

/// How every tag starts.
const TAG_START: &str = "[[reply_to";
/// The most text that is held back while it may still turn out to be a tag.
const MAX_TAG_BYTES: usize = 200;

/// A tag, with the white space after it.
static TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[\[reply_to(_current|:[^\]\n]*)\]\]\s*"));

/// Returns `text` without its tags.
pub fn strip(text: &str) -> String {
    TAG.replace_all(text, "").into_owned()
}

/// Removes tags from text that comes in pieces, wherever the pieces cut a tag.
#[derive(Default)]
pub struct TagStripper {
    /// The end of the text so far, if it may be part of a tag.
    held_back: String,
}

impl TagStripper {
    /// Takes the next piece, and returns the text that can now be shown.
    pub fn push(&mut self, piece: &str) -> String {
        let text = std::mem::take(&mut self.held_back) + piece;
        let mut brackets = text.match_indices('[').map(|(index, _)| index);
        let hold_from = brackets.find(|&index| may_be_unfinished_tag(&text[index..])).unwrap_or(text.len());
        text[hold_from..].clone_into(&mut self.held_back);
        strip(&text[..hold_from])
    }

    /// Returns the text that was still held back.
    pub fn finish(&mut self) -> String {
        strip(&std::mem::take(&mut self.held_back))
    }
}

/// Whether `tail` is the start of a tag, or a whole tag that more white space may follow.
fn may_be_unfinished_tag(tail: &str) -> bool {
    if tail.len() > MAX_TAG_BYTES {
        return false;
    }
    let is_unclosed = TAG_START.starts_with(tail) || (tail.starts_with(TAG_START) && !tail.contains("]]"));
    is_unclosed || TAG.find(tail).is_some_and(|tag| tag.len() == tail.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_go_wherever_the_pieces_cut_them_and_other_brackets_stay() {
        let text: Vec<_> = "[[reply_to_current]] Hé [[1]] [[reply_to:m-7]]\nnext [[reply".chars().collect();
        for size in 1..=text.len() {
            let mut stripper = TagStripper::default();
            let pieces: String =
                text.chunks(size).map(|piece| stripper.push(&String::from_iter(piece))).collect();
            assert_eq!(pieces + &stripper.finish(), "Hé [[1]] next [[reply", "in pieces of {size}");
        }
    }
}
