//! Turns Hermes's approvals and questions into what a person is shown.

use std::time::Duration;

use serde_json::Value;

use super::steps::{Lookup, may_be_masked};
use crate::model::{CardContent, Choice, Field};
use crate::protocols::agents::Turn;
use crate::protocols::json::{items, strings, text};

pub const QUESTION: &str = "question:";
/// Hermes 0.19 denies by itself after 60 s, and an answer that crossed that could land on the next request.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(55);
/// How long before Hermes's own timeout a request is denied.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

pub fn approval(turn: &Turn, event: &Value, tool: &str, call: &Lookup) -> CardContent {
    let command = text(&event["command"]);
    let is_masked = may_be_masked(command);
    let notes = [
        text(&event["description"]),
        if is_masked { "Hermes may have hidden part of this command." } else { "" },
    ];
    let mut ask = match call {
        Lookup::NoRecord => turn.approval(tool, Some(command), &notes),
        Lookup::Unclear => {
            let notes = [&notes[..], &["Its folder and other arguments could not be read from Hermes."]];
            turn.approval(tool, Some(command), &notes.concat()).at_most(Choice::Once)
        }
        Lookup::Found(call) if call.may_have_moved && !text(&call.arguments["workdir"]).starts_with('/') => {
            let notes = [&notes[..], &["An earlier command may have changed the working folder."]];
            turn.shell_approval(tool, command, &call.arguments, None, &notes.concat()).at_most(Choice::Once)
        }
        Lookup::Found(call) => turn.shell_approval(tool, command, &call.arguments, None, &notes),
    };
    if is_masked {
        ask = ask.without_command();
    }
    if let Some(timeout) = event["timeout_s"].as_u64().map(Duration::from_secs) {
        let longest = timeout.saturating_sub(TIMEOUT_MARGIN).max(timeout / 2);
        ask.timeout = turn.configured_patience.map_or(longest, |configured| configured.min(longest));
    }
    ask.at_most(widest(items(&event["choices"])))
}

fn widest(offered: &[Value]) -> Choice {
    let is_offered = |choice: &Choice| offered.is_empty() || offered.iter().any(|own| own == choice.as_str());
    let ours = [Choice::Once, Choice::Session, Choice::Always].into_iter();
    ours.take_while(is_offered).last().unwrap_or(Choice::Deny)
}

pub fn question_id(event: &Value) -> String {
    let id =
        ["clarify_id", "clarifyId", "request_id", "id"].into_iter().find_map(|name| event[name].as_str());
    format!("{QUESTION}{}", id.unwrap_or_default())
}

pub fn question(turn: &Turn, event: &Value) -> CardContent {
    let field = Field {
        name: "answer".into(),
        choices: strings(&event["choices"]),
        required: true,
        ..Field::default()
    };
    turn.question(text(&event["question"]), vec![field], false)
}
