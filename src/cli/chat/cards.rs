//! Shows an agent's approval or question at the terminal, and reads the person's decision or reply.
//!
//! In the API, a question is a `Clarification`, and the reply to it is sent as `answer`. The decision `once` allows
//! a command this one time.

use std::io::{self, IsTerminal};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use serde_json::{Map, Value, json};

use super::screen::print_aside;
use crate::cli::terminal::{printable, quote};
use crate::model::{Card, CardKind};

/// How often to check whether the person has typed a line.
const STDIN_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Asks the person about `card`, and returns the request body that settles it. The card is denied if stdin is
/// not a terminal or has ended. The future may be dropped while it waits.
pub async fn ask(card: &Card) -> io::Result<Value> {
    let has_terminal = io::stdin().is_terminal();
    if has_terminal {
        // Discard what was typed before the card appeared, since it was not meant for this card.
        tcflush(io::stdin(), QueueSelector::IFlush)?;
    }
    // `folder` is where the command would run, if the agent said.
    let heading = match (card.kind, &card.folder) {
        (CardKind::Approval, Some(folder)) => format!("The agent asks to run in {folder:?}"),
        (CardKind::Approval, None) => "The agent asks to run".to_owned(),
        (CardKind::Clarification, _) => "The agent asks".to_owned(),
    };
    let deadline = UNIX_EPOCH + Duration::from_millis(card.deadline);
    let seconds_left = deadline.duration_since(SystemTime::now()).unwrap_or_default().as_secs();
    // `quote` puts a bar before each line, so that the agent's text cannot pass for greenroom's own.
    eprint!("{heading} ({seconds_left} s to answer):\n{}", quote(&card.text));
    let reply = match card.kind {
        _ if !has_terminal => {
            print_aside("[Denied, since there is no terminal to ask you on.]");
            Ok(json!({"decision": "deny"}))
        }
        CardKind::Approval => read_decision(card).await,
        CardKind::Clarification => read_reply(card).await,
    };
    match reply {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(json!({"decision": "deny"})),
        reply => reply,
    }
}

/// Asks until the person types the start of one of the choices. There is no default, so that Enter alone
/// allows nothing.
async fn read_decision(card: &Card) -> io::Result<Value> {
    loop {
        let typed = prompt(&card.choices.join(" / "), &[]).await?.to_lowercase();
        let typed = match &*typed {
            "y" | "yes" => "once",
            "n" | "no" => "deny",
            other => other,
        };
        if let Some(choice) =
            card.choices.iter().find(|choice| !typed.is_empty() && choice.starts_with(typed))
        {
            return Ok(json!({"decision": choice}));
        }
    }
}

/// Reads the reply to a question, with one prompt for each of its fields.
async fn read_reply(card: &Card) -> io::Result<Value> {
    if card.fields.is_empty() {
        return Ok(json!({"answer": prompt("answer", &card.choices).await?}));
    }
    let mut by_field = Map::new();
    for field in &card.fields {
        // A field's later lines describe its options, and were already shown with the card.
        let label = field.text.lines().next().unwrap_or(&field.name);
        let typed = prompt(label.trim_end_matches('?'), &field.choices).await?;
        // `multiple` means that the person may pick several of the choices.
        let value =
            if field.multiple { typed.split(',').map(str::trim).collect() } else { Value::from(typed) };
        by_field.insert(field.name.clone(), value);
    }
    Ok(json!({"answer": by_field}))
}

/// Shows `label` with any `choices`, and reads one line.
async fn prompt(label: &str, choices: &[String]) -> io::Result<String> {
    let choices = if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(" / ")) };
    eprint!("{}", printable(&format!("{label}{choices}? ")));
    // A blocking read could not be cancelled, so poll until a line is there.
    while !stdin_has_line() {
        tokio::time::sleep(STDIN_POLL_INTERVAL).await;
    }
    let line = io::stdin().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    Ok(line.trim().to_owned())
}

/// Whether a line can be read without blocking. A terminal becomes readable once it has a whole line.
fn stdin_has_line() -> bool {
    let stdin = io::stdin();
    let no_wait = Timespec::default();
    poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&no_wait)).is_ok_and(|ready| ready > 0)
}
