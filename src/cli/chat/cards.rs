//! Puts an agent's approvals and questions to the person at the terminal.

use std::io::{self, IsTerminal};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use serde_json::{Map, Value, json};

use super::screen::aside;
use crate::cli::printable;
use crate::model::{Card, CardKind};

/// The body of the reply. This may be dropped while it waits.
pub async fn ask(card: &Card) -> io::Result<Value> {
    let has_terminal = io::stdin().is_terminal();
    if has_terminal {
        // What was typed before the card appeared is no answer to it.
        tcflush(io::stdin(), QueueSelector::IFlush)?;
    }
    let heading = match (card.kind, &card.folder) {
        (CardKind::Approval, Some(folder)) => format!("The agent asks to run in {folder:?}"),
        (CardKind::Approval, None) => "The agent asks to run".to_owned(),
        (CardKind::Clarification, _) => "The agent asks".to_owned(),
    };
    let left = (UNIX_EPOCH + Duration::from_millis(card.deadline)).duration_since(SystemTime::now());
    // The indent keeps the agent's text from passing for a line of ours.
    let text: String = printable(&card.text).lines().map(|line| format!("  | {line}\n")).collect();
    eprint!("{heading} ({} s to answer):\n{text}", left.unwrap_or_default().as_secs());
    let reply = match card.kind {
        _ if !has_terminal => {
            aside("[Denied, since there is no terminal to ask you on.]", "\n");
            Ok(json!({"decision": "deny"}))
        }
        CardKind::Approval => decide(card).await,
        CardKind::Clarification => answer(card).await,
    };
    match reply {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(json!({"decision": "deny"})),
        reply => reply,
    }
}

/// There is no default, so that Enter alone allows nothing.
async fn decide(card: &Card) -> io::Result<Value> {
    loop {
        let typed = read(&card.choices.join(" / "), &[]).await?.to_lowercase();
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

async fn answer(card: &Card) -> io::Result<Value> {
    if card.fields.is_empty() {
        return Ok(json!({"answer": read("answer", &card.choices).await?}));
    }
    let mut by_field = Map::new();
    for field in &card.fields {
        // The lines after the first describe its options, and were shown with the card.
        let label = field.text.lines().next().unwrap_or(&field.name);
        let typed = read(label.trim_end_matches('?'), &field.choices).await?;
        let value =
            if field.multiple { typed.split(',').map(str::trim).collect() } else { Value::from(typed) };
        by_field.insert(field.name.clone(), value);
    }
    Ok(json!({"answer": by_field}))
}

async fn read(label: &str, choices: &[String]) -> io::Result<String> {
    let choices = if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(" / ")) };
    eprint!("{}", printable(&format!("{label}{choices}? ")));
    // A terminal is readable once it has a whole line, so the read does not block.
    while poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&Timespec::default())).unwrap_or(0) == 0
    {
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    let line = io::stdin().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
    Ok(line.trim().to_owned())
}
