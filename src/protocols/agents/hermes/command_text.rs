//! Compares the forms in which Hermes shows one command: whole in the stored session, summarized in a
//! `tool.started` event, and with its secrets masked in an approval.

use std::sync::LazyLock;

use regex::Regex;

use crate::protocols::error::pattern;

/// Whether Hermes may have masked a secret in `command`, as in `TOKEN=***` or `sk-abc...3456`. Two commands
/// can then read alike, so a grant for one would cover the other.
pub fn may_be_masked(command: &str) -> bool {
    let has_dots_inside_word =
        command.split("...").skip(1).any(|rest| rest.starts_with(|c: char| !c.is_whitespace()));
    has_dots_inside_word || command.contains("***") || command.contains("[REDACTED")
}

/// Whether `masked` could be `command` with its secrets masked.
pub fn is_masked_form(masked: &str, command: &str) -> bool {
    may_be_masked(masked) && appear_in_order(words(masked).filter(|word| !may_be_masked(word)), command)
}

/// An event's `preview` without the count of the commands that it leaves out, such as ` + 2 commands`.
pub fn summary_of(preview: &str) -> &str {
    static LEFT_OUT: LazyLock<Regex> = LazyLock::new(|| pattern(r" \+ \d+ commands?$"));
    LEFT_OUT.find(preview).map_or(preview, |count| &preview[..count.start()])
}

/// Whether `summary` could stand for `command`. A summary drops words, such as redirections and a leading
/// `cd`, and may be cut off in the middle of a word.
pub fn summarizes(summary: &str, command: &str) -> bool {
    let whole_words = match summary.strip_suffix("...").or(summary.strip_suffix('…')) {
        Some(cut) => cut.rsplit_once(' ').map_or("", |(whole, _)| whole),
        None => summary,
    };
    command.starts_with(summary) || appear_in_order(words(whole_words), command)
}

/// Whether `command` may leave the shell in another folder.
pub fn changes_folder(command: &str) -> bool {
    words(command).any(|word| matches!(word, "cd" | "pushd" | "popd"))
}

/// Whether the `wanted` words are all in `command`, in that order, perhaps with others between them.
fn appear_in_order<'a>(mut wanted: impl Iterator<Item = &'a str>, command: &str) -> bool {
    let mut rest = words(command);
    wanted.all(|word| rest.any(|candidate| candidate == word))
}

fn words(command: &str) -> impl Iterator<Item = &str> {
    command.split(|c: char| c.is_whitespace() || ";&|()".contains(c)).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_may_be_cut_anywhere_with_or_without_an_ellipsis() {
        for summary in ["git push ori", "git push ori...", "git push ori…", "git push origin"] {
            assert!(summarizes(summary, "git push origin main"), "{summary}");
        }
        assert!(!summarizes("git pull ori", "git push origin main"));
    }
}
