//! The tool calls of a run.
//!
//! Hermes's events give only a summary of a command, and none of its other arguments. But it stores each
//! call in the session before it runs it, so the rest is read from there.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use ulid::Ulid;

use crate::model::ToolStatus;
use crate::protocols::agents::Turn;
use crate::protocols::error::pattern;
use crate::protocols::json::{items, text};

pub const SHELL_TOOL: &str = "terminal";

#[derive(Default)]
pub struct Steps {
    /// Those that have started and not completed, oldest first.
    running: Vec<Step>,
    /// The step of each stored call that has been paired with one, by their ids.
    paired: HashMap<String, String>,
}

#[derive(Clone)]
pub struct Step {
    pub id: String,
    pub tool: String,
    /// Hermes's summary, less the count of the commands that it leaves out.
    pub summary: String,
    pub call: Lookup,
    was_asked: bool,
}

/// What the session's record says of one command.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// It was not looked up, or this server keeps no such record.
    NoRecord,
    /// The record could not be read, or does not show which call this is.
    Unclear,
    Found(StoredCall),
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredCall {
    id: String,
    pub arguments: Value,
    /// The shell keeps its folder between calls, and an earlier call may have changed it.
    pub may_have_moved: bool,
    /// It belongs to the latest run.
    is_current: bool,
    has_result: bool,
}

impl StoredCall {
    pub fn command(&self) -> &str {
        text(&self.arguments["command"])
    }
}

impl Steps {
    /// Takes in a `tool.started` event.
    pub fn start(&mut self, event: &Value, call: Lookup) -> &Step {
        let id = event["tool_call_id"].as_str().map_or_else(|| Ulid::generate().to_string(), Into::into);
        let tool = text(&event["tool"]).to_owned();
        if let Lookup::Found(call) = &call {
            self.paired.insert(call.id.clone(), id.clone());
        }
        self.running.push_mut(Step { id, tool, summary: summary(event).into(), call, was_asked: false })
    }

    /// The call that a `tool.started` event reports. Calls start in the order in which they are stored.
    pub fn find_call(&self, event: &Value, calls: Vec<StoredCall>) -> Lookup {
        let mut unpaired =
            calls.into_iter().filter(|call| call.is_current && !self.paired.contains_key(&call.id));
        let found = unpaired.find(|call| summarizes(summary(event), call.command()));
        found.map_or(Lookup::Unclear, Lookup::Found)
    }

    /// Takes in a `tool.completed` event, and returns its step's id. Without a call id, the oldest step of
    /// that tool is taken to be the one.
    pub fn complete(&mut self, event: &Value) -> String {
        let by_id = self.running.iter().position(|step| event["tool_call_id"] == step.id);
        let found = by_id.or_else(|| self.running.iter().position(|step| event["tool"] == step.tool));
        found.map_or_else(|| Ulid::generate().to_string(), |at| self.running.remove(at).id)
    }

    /// The step that a request for `command` is about. Each step is found only once.
    pub fn take_request(&mut self, command: &str) -> Option<Step> {
        let open = || self.running.iter().enumerate().filter(|(_, step)| !step.was_asked);
        let (at, _) = open()
            .find(|(_, step)| step.whole() == command)
            .or_else(|| open().find(|(_, step)| step.could_be(command)))
            // A tool that is not the shell words its request in its own way.
            .or_else(|| open().rfind(|(_, step)| step.tool != SHELL_TOOL && self.running.len() == 1))?;
        self.running[at].was_asked = true;
        Some(self.running[at].clone())
    }

    /// Reports the run's stored calls as steps, in place of the events of a stream that has broken. If the
    /// run `awaits_approval`, that request is about its first unfinished call.
    pub fn report_stored(&self, calls: &[StoredCall], mut awaits_approval: bool, turn: &Turn) {
        for call in calls.iter().filter(|call| call.is_current) {
            let paired = self.paired.get(&call.id);
            if paired.is_some_and(|id| self.running.iter().all(|step| step.id != *id)) {
                continue;
            }
            let id = paired.unwrap_or(&call.id);
            if call.has_result {
                turn.tool(id, SHELL_TOOL, Some(ToolStatus::Completed), call.command());
                continue;
            }
            turn.tool_queued(id, SHELL_TOOL, call.command());
            if std::mem::take(&mut awaits_approval) {
                turn.asked_about(id, id, turn.approval(SHELL_TOOL, Some(call.command()), &[]));
            }
        }
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    pub fn latest_tool(&self) -> &str {
        self.running.last().map_or(SHELL_TOOL, |step| &step.tool)
    }
}

impl Step {
    /// As much of its command as is known.
    pub fn whole(&self) -> &str {
        match &self.call {
            Lookup::Found(call) => call.command(),
            Lookup::NoRecord | Lookup::Unclear => &self.summary,
        }
    }

    fn could_be(&self, requested: &str) -> bool {
        match &self.call {
            Lookup::Found(call) => is_masked_form(requested, call.command()),
            Lookup::NoRecord | Lookup::Unclear => {
                summarizes(&self.summary, requested) || is_masked_form(requested, &self.summary)
            }
        }
    }
}

/// The shell calls among a session's messages, or `None` if this is no listing of any.
pub fn stored_calls(listing: &Value) -> Option<Vec<StoredCall>> {
    let messages = Some(items(&listing["data"])).filter(|messages| !messages.is_empty())?;
    let run_start = messages.iter().rposition(|message| message["role"] == "user").unwrap_or(0);
    let results: HashSet<_> =
        messages[run_start..].iter().map(|message| text(&message["tool_call_id"])).collect();
    let mut calls = Vec::new();
    let mut may_have_moved = false;
    for (place, message) in messages.iter().enumerate() {
        for call in items(&message["tool_calls"]).iter().filter(|call| call["function"]["name"] == SHELL_TOOL)
        {
            let arguments: Value =
                serde_json::from_str(text(&call["function"]["arguments"])).unwrap_or_default();
            let moves = arguments["workdir"].is_string()
                || words(text(&arguments["command"])).any(|word| matches!(word, "cd" | "pushd" | "popd"));
            let id = text(&call["id"]);
            calls.push(StoredCall {
                id: format!("{} {id}", message["id"]),
                arguments,
                may_have_moved,
                is_current: place >= run_start,
                has_result: results.contains(id),
            });
            may_have_moved |= moves;
        }
    }
    Some(calls)
}

/// The call that waits for an approval of `command`.
pub fn waiting_call(command: &str, mut calls: Vec<StoredCall>) -> Lookup {
    calls.retain(|call| {
        call.is_current
            && !call.has_result
            && (call.command() == command || is_masked_form(command, call.command()))
    });
    calls.dedup_by(|one, other| one.arguments == other.arguments);
    match <[StoredCall; 1]>::try_from(calls) {
        Ok([only]) => Lookup::Found(only),
        Err(_) => Lookup::Unclear,
    }
}

/// Hermes masks what looks like a secret, as `TOKEN=***` or `sk-abc...3456`. Two commands can then read
/// alike, so a grant for one would cover the other.
pub fn may_be_masked(command: &str) -> bool {
    let is_elided = command.split("...").skip(1).any(|rest| rest.starts_with(|c: char| !c.is_whitespace()));
    is_elided || command.contains("***") || command.contains("[REDACTED")
}

/// Whether `shown` could be `command` with its secrets masked.
fn is_masked_form(shown: &str, command: &str) -> bool {
    may_be_masked(shown) && appear_in_order(words(shown).filter(|word| !may_be_masked(word)), command)
}

fn summary(event: &Value) -> &str {
    static LEFT_OUT: LazyLock<Regex> = LazyLock::new(|| pattern(r" \+ \d+ commands?$"));
    let preview = text(&event["preview"]);
    LEFT_OUT.find(preview).map_or(preview, |count| &preview[..count.start()])
}

/// A summary drops words, such as redirections and a leading `cd`, and may be cut off in the middle of one.
fn summarizes(summary: &str, command: &str) -> bool {
    let whole_words = match summary.strip_suffix("...").or(summary.strip_suffix('…')) {
        Some(cut) => cut.rsplit_once(' ').map_or("", |(whole, _)| whole),
        None => summary,
    };
    command.starts_with(summary) || appear_in_order(words(whole_words), command)
}

fn appear_in_order<'a>(mut wanted: impl Iterator<Item = &'a str>, command: &str) -> bool {
    let mut rest = words(command);
    wanted.all(|word| rest.any(|own| own == word))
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
