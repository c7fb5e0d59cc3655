//! Builds the message of a single turn from the arguments and from piped input.

use std::io::{self, BufRead, IsTerminal};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::screen::print_aside;

/// How long to wait for piped input to begin, when the arguments have a message too.
const INPUT_WAIT: Duration = Duration::from_secs(2);

/// Returns the message for a single turn, or `None` if the person wants an interactive conversation.
pub fn single_message(arguments: &[String]) -> anyhow::Result<Option<String>> {
    let (words, reads_stdin) = match arguments {
        [] if io::stdin().is_terminal() => return Ok(None),
        [] => (arguments, true),
        // A final `-` says to read stdin, however long that takes.
        [words @ .., last] if last == "-" => (words, true),
        _ => (arguments, !io::stdin().is_terminal() && stdin_is_ready()),
    };
    let mut piped = String::new();
    if reads_stdin {
        piped = io::read_to_string(io::stdin())
            .context("cannot read the piped input, which must be UTF-8 text")?;
    }
    let typed = words.join(" ");
    // Piped text loses its byte order mark and its final line break.
    let mut parts = vec![typed.as_str(), piped.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])];
    parts.retain(|part| !part.trim().is_empty());
    ensure!(!parts.is_empty(), "the message is empty. Give it as an argument, or pipe it in");
    Ok(Some(parts.join("\n\n")))
}

/// Waits briefly for stdin to have data or to close. A script's stdin may be a pipe that never does either.
fn stdin_is_ready() -> bool {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(io::stdin().lock().fill_buf().is_ok()));
    receiver.recv_timeout(INPUT_WAIT).unwrap_or_else(|_| {
        // An aside goes to stderr, apart from the answer's text.
        print_aside("[Nothing came on stdin, so only the text is sent. A final `-` waits for it.]");
        false
    })
}
