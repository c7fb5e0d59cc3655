//! Matches shell commands against the patterns of an approval policy.
//!
//! An `allow` pattern must err towards no match, and a `deny` or `ask` pattern towards a match. So for
//! `allow` a command is read word by word, as a [`SimpleCommand`], while the other patterns are tried on
//! each of its [`candidates`].

use wildmatch::WildMatch;

/// A longer command is never allowed by a rule.
const MAX_COMMAND_BYTES: usize = 16 << 10;
/// The only characters, besides letters and digits, that cannot make a shell expand, redirect or chain
/// anything.
const PLAIN_PUNCTUATION: &str = " -_./:=,@+%\"'";
/// The characters at which one part of a compound command may end and another begin.
const SEPARATORS: [char; 9] = [';', '&', '|', '\n', '(', ')', '`', '{', '}'];
/// Words that make what follows them a command of its own.
const RESERVED_WORDS: [&str; 10] =
    ["!", "coproc", "do", "elif", "else", "if", "then", "time", "until", "while"];

/// One program with literal arguments: no assignment, operator, redirection, expansion or glob.
pub struct SimpleCommand {
    words: Vec<String>,
}

impl SimpleCommand {
    /// `None` if `text` could be anything more than a simple command.
    pub fn parse(text: &str) -> Option<Self> {
        let is_plain = |c: char| c.is_alphanumeric() || PLAIN_PUNCTUATION.contains(c);
        if text.len() > MAX_COMMAND_BYTES || !text.chars().all(is_plain) {
            return None;
        }
        let words = shlex::split(text)?;
        if precedes_program(words.first()?) {
            return None;
        }
        Some(Self { words })
    }

    /// Compares the command with an `allow` pattern, word by word. A `*` at the end of `pattern` stands for
    /// further arguments, and any other wildcard stays within one word.
    pub fn matches(&self, pattern: &str) -> bool {
        let pattern = pattern.trim();
        let fixed = pattern.trim_end_matches('*');
        let Some(expected) = shlex::split(fixed) else { return false };
        let count_fits = if fixed.len() == pattern.len() {
            self.words.len() == expected.len()
        } else if fixed.ends_with(' ') {
            // `ls *` needs a further argument, and `ls*` does not.
            self.words.len() > expected.len()
        } else {
            self.words.len() >= expected.len()
        };
        count_fits && expected.iter().zip(&self.words).all(|(expected, word)| word_matches(expected, word))
    }
}

/// Whether one word matches. A wildcard never matches the `-` of an option, which could change what the program
/// does.
fn word_matches(pattern: &str, word: &str) -> bool {
    word.starts_with('-') == pattern.starts_with('-') && WildMatch::new(pattern).matches(word)
}

/// Whether `word` is an assignment or a reserved word, so that the command's program is named after it.
fn precedes_program(word: &str) -> bool {
    word.contains('=') || RESERVED_WORDS.contains(&word)
}

/// The texts that a `deny` or `ask` pattern is tried on: the whole command, each part of a compound command,
/// each part from its program onwards, and any script that a part gives to a shell.
pub fn candidates(text: &str) -> Vec<String> {
    let mut candidates = vec![normalize(text)];
    for part in text.split(SEPARATORS).filter(|part| !part.trim().is_empty()) {
        let words = shlex::split(part).unwrap_or_default();
        let program_index = words.iter().take_while(|word| precedes_program(word)).count();
        if program_index > 0 {
            candidates.push(normalize(&words[program_index..].join(" ")));
        }
        let part = normalize(part);
        candidates.extend(inline_script(&part));
        candidates.push(part);
    }
    candidates
}

/// What follows `bash -c` or the like, in which some agents wrap every command. `part` has been through
/// [`normalize`], so it has no quotes.
fn inline_script(part: &str) -> Option<String> {
    let words: Vec<_> = part.split(' ').collect();
    // Matches a shell such as `sh` or `/bin/bash`, followed by an option such as `-c` or `-lc`.
    let runs_script = |[shell, option]: &[&str; 2]| {
        shell.ends_with("sh") && option.starts_with('-') && option.ends_with('c')
    };
    let shell_index = words.array_windows().position(runs_script)?;
    Some(words[shell_index + 2..].join(" "))
}

/// Removes quoting and extra space, since a shell reads `git  "push"` as `git push`.
pub fn normalize(text: &str) -> String {
    text.replace(['"', '\'', '\\'], "").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(pattern: &str, allowed: &[&str], refused: &[&str]) {
        let allows = |text| SimpleCommand::parse(text).is_some_and(|command| command.matches(pattern));
        for command in allowed {
            assert!(allows(command), "{pattern:?} should allow {command:?}");
        }
        for command in refused {
            assert!(!allows(command), "{pattern:?} should not allow {command:?}");
        }
    }

    #[test]
    fn a_trailing_star_adds_arguments_and_never_letters() {
        check("ls*", &["ls", " ls  -l a", "'ls' \"a b\""], &["lsblk", "ls'blk'", "'ls -l'", "lsé", "ls/x"]);
        check("git diff*", &["git diff", "git diff --stat"], &["git difftool -x id", "git diff-tree", "git"]);
        check("git log *", &["git log -1"], &["git log", "git logs a"]);
        check("git status", &["git 'status'"], &["git status -s", "'git status'"]);
    }

    #[test]
    fn a_wildcard_in_the_middle_stays_within_one_word_and_is_never_an_option() {
        check("git -C * status", &["git -C app status"], &["git -C . -c a=b status", "git -C status"]);
        check("git * status", &["git stash status"], &["git --exec-path=. status"]);
        check("cat *.md", &["cat a.md", "cat 'é b.md'"], &["cat secret a.md"]);
        check("head -n ?", &["head -n 5"], &["head -n 55"]);
    }

    #[test]
    fn no_pattern_allows_more_than_one_program_with_literal_arguments() {
        let long = format!("ls {}", "a".repeat(MAX_COMMAND_BYTES));
        let others = ["ls=1 sudo id", "ls+=1 id", "PATH=. ls", "time id", "ls 'a", "ls\u{a0}a", "", &long];
        let tails = [
            "; id", "& id", "| sh", "\nid", "$(id)", "`id`", "> a", "<(id)", "$HOME", "{a,b}", "*", "\\\nid",
            "~", "#",
        ];
        for pattern in ["*", "ls*"] {
            check(pattern, &["ls a=b"], &others);
            for tail in tails {
                check(pattern, &[], &[&format!("ls {tail}")]);
            }
        }
    }
}
