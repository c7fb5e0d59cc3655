//! Puts an agent's approvals and questions to the person at the terminal.

use std::io::{self, IsTerminal};

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use serde_json::{Map, Value, json};

use super::screen::aside;
use crate::cli::printable;
use crate::model::{Card, CardKind};

/// The body of the reply, or `None` if the person pressed Ctrl-C.
pub fn ask(card: &Card) -> rustyline::Result<Option<Value>> {
    let heading = if card.kind == CardKind::Approval { "The agent asks to run" } else { "The agent asks" };
    // The indent keeps the agent's text from passing for a line of ours.
    let text: String = printable(&card.text).lines().map(|line| format!("  | {line}\n")).collect();
    eprint!("{heading}:\n{text}");
    if !io::stdin().is_terminal() {
        aside("[Denied, since there is no terminal to ask you on.]", "\n");
        return Ok(Some(json!({"decision": "deny"})));
    }
    let mut editor = DefaultEditor::with_config(Config::builder().behavior(Behavior::PreferTerm).build())?;
    match if card.kind == CardKind::Approval { decide(card, &mut editor) } else { answer(card, &mut editor) }
    {
        Ok(reply) => Ok(Some(reply)),
        Err(ReadlineError::Eof) => Ok(Some(json!({"decision": "deny"}))),
        Err(ReadlineError::Interrupted) => Ok(None),
        Err(error) => Err(error),
    }
}

/// There is no default, so that a line typed ahead for something else allows nothing.
fn decide(card: &Card, editor: &mut DefaultEditor) -> rustyline::Result<Value> {
    let prompt = format!("{}? ", card.choices.join(" / "));
    loop {
        let typed = editor.readline(&prompt)?.trim().to_lowercase();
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

fn answer(card: &Card, editor: &mut DefaultEditor) -> rustyline::Result<Value> {
    let mut read = |label: &str, choices: &[String]| {
        let choices = if choices.is_empty() { String::new() } else { format!(" ({})", choices.join(" / ")) };
        editor.readline(&printable(&format!("{label}{choices}? ")))
    };
    if card.fields.is_empty() {
        return Ok(json!({"answer": read("answer", &card.choices)?}));
    }
    let mut by_field = Map::new();
    for field in &card.fields {
        let typed = read(&field.name, &field.choices)?;
        let value =
            if field.multiple { typed.split(',').map(str::trim).collect() } else { Value::from(typed) };
        by_field.insert(field.name.clone(), value);
    }
    Ok(json!({"answer": by_field}))
}
