//! Turns OpenCode's message parts, which come as snapshots and deltas, into a turn's output.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::model::{Channel, ToolStatus, Usage};
use crate::protocols::agent::{Turn, preview};
use crate::protocols::json::text;

#[derive(Default)]
pub struct Transcript {
    /// Messages that are not the answer: the user's own, and summaries of the history.
    ignored: HashSet<String>,
    parts: HashMap<String, Prose>,
    /// Each model call is a step with usage of its own, and may be reported more than once.
    steps: HashMap<String, Usage>,
    pub cut_short: bool,
}

struct Prose {
    channel: Channel,
    /// How many of its bytes have been passed on.
    written: usize,
    /// Deltas were missed, so only its closing snapshot can add to it.
    broken: bool,
}

impl Transcript {
    pub fn message(&mut self, info: &Value) {
        if info["role"] == "user" || info["summary"] == true {
            self.ignored.insert(text(&info["id"]).to_owned());
        }
    }

    pub fn snapshot(&mut self, part: &Value, turn: &Turn) {
        if self.ignored.contains(text(&part["messageID"])) {
            return;
        }
        let id = text(&part["id"]).to_owned();
        match text(&part["type"]) {
            kind @ ("text" | "reasoning") => {
                let channel = if kind == "text" { Channel::Text } else { Channel::Reasoning };
                let prose = self.parts.entry(id).or_insert(Prose { channel, written: 0, broken: false });
                let rest = text(&part["text"]).get(prose.written..).unwrap_or_default();
                prose.written += rest.len();
                turn.write(channel, rest);
            }
            "tool" => {
                let status = match text(&part["state"]["status"]) {
                    "completed" => ToolStatus::Completed,
                    "error" => ToolStatus::Failed,
                    _ => ToolStatus::Running,
                };
                turn.tool(
                    text(&part["callID"]),
                    text(&part["tool"]),
                    Some(status),
                    &preview(&part["state"]["input"]),
                );
            }
            "step-finish" => {
                self.cut_short = part["reason"] == "length";
                self.steps.insert(id, usage(&part["tokens"]));
                turn.set_usage(self.steps.values().fold(Usage::default(), |sum, step| sum.plus(*step)));
            }
            _ => {}
        }
    }

    /// Reasoning deltas also call their field `text`, so only the part's type tells them apart.
    pub fn delta(&mut self, delta: &Value, turn: &Turn) {
        if let Some(prose) = self.parts.get_mut(text(&delta["partID"])).filter(|prose| !prose.broken) {
            prose.written += text(&delta["delta"]).len();
            turn.write(prose.channel, text(&delta["delta"]));
        }
    }

    pub fn missed_deltas(&mut self) {
        self.parts.values_mut().for_each(|prose| prose.broken = true);
    }
}

/// OpenCode counts cached tokens apart from the input, and reasoning apart from the output.
fn usage(tokens: &Value) -> Usage {
    let sum =
        |counts: &[&Value]| counts.iter().filter_map(|count| count.as_u64()).reduce(u64::saturating_add);
    Usage {
        input_tokens: sum(&[&tokens["input"], &tokens["cache"]["read"], &tokens["cache"]["write"]]),
        output_tokens: sum(&[&tokens["output"], &tokens["reasoning"]]),
        cached_tokens: tokens["cache"]["read"].as_u64(),
        ..Usage::default()
    }
}
