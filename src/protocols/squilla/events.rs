//! Reads one session's events for those of our task.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::reply_tags::{self, Stripper};
use crate::model::{Ask, Channel, Field, Stop, ToolStatus, Usage};
use crate::protocols::agent::{Trouble, Turn, preview};
use crate::protocols::fault::Fault;
use crate::protocols::json::{items, strings, text};

/// Something that the gateway waits for.
#[derive(Clone)]
pub enum Request {
    Approval {
        /// Its answer must also name a choice.
        sandbox: bool,
        /// The tool call whose next result shows that it is settled.
        tool_use: Option<String>,
    },
    Question,
}

impl Request {
    pub fn approval(details: &Value) -> Self {
        Self::Approval { sandbox: text(&details["approval_kind"]).starts_with("sandbox_"), tool_use: None }
    }
}

#[derive(Default)]
pub struct Task {
    pub id: String,
    /// Protocol 3 names no task in a session's events: they belong to the one that last started.
    pub running: bool,
    /// The latest `stream_seq`.
    pub seen: u64,
    tags: Stripper,
    reasoned: bool,
    error: Option<Value>,
    /// A question that is shown only once the turn has ended, since its answer is the next turn.
    parting_question: Option<Ask>,
}

impl Task {
    pub fn after(seen: u64) -> Self {
        Self { seen, ..Self::default() }
    }

    pub fn event(
        &mut self,
        frame: &Value,
        requests: &mut HashMap<String, Request>,
        turn: &Turn,
    ) -> Option<Result<Stop, Trouble>> {
        let (name, payload) = (text(&frame["event"]), &frame["payload"]);
        let names_us = payload["task_id"].as_str().map(|id| id == self.id);
        if name == "task.running" {
            self.running = names_us == Some(true);
        }
        if let Some(status) = name.strip_prefix("task.") {
            return self.ending(status, payload, turn);
        }
        if let Some(seq) = payload["stream_seq"].as_u64().filter(|_| name.starts_with("session.event.")) {
            if seq <= self.seen {
                return None;
            }
            self.seen = seq;
        }
        if !names_us.unwrap_or(self.running) {
            return None;
        }
        turn.alive();
        let tool = |status| {
            turn.tool(
                text(&payload["tool_use_id"]),
                text(&payload["tool_name"]),
                status,
                &preview(&payload["arguments"]),
            )
        };
        match name.trim_start_matches("session.event.") {
            "text_delta" => turn.write(Channel::Text, &self.tags.push(text(&payload["text"]))),
            "thinking" => {
                self.reasoned = true;
                turn.write(Channel::Reasoning, text(&payload["text"]));
            }
            "tool_use_start" | "tool_use_end" => tool(None),
            "tool_result" => tool(self.tool_result(payload, requests, turn)),
            "exec.approval.requested" => {
                approval(text(&payload["approval_id"]), text(&payload["tool_name"]), payload, requests, turn)
            }
            "exec.approval.resolved" => settled(text(&payload["approval_id"]), requests, turn),
            "error" => {
                self.error = Some(json!({"message": payload["error_message"], "code": payload["code"]}))
            }
            "done" => self.done(payload, turn),
            _ => {}
        }
        None
    }

    /// The end that `status` means, if it is one.
    pub fn ending(&mut self, status: &str, payload: &Value, turn: &Turn) -> Option<Result<Stop, Trouble>> {
        if payload["task_id"].as_str().is_some_and(|id| id != self.id) {
            return None;
        }
        let end = match status {
            "succeeded" => Ok(Stop::Done),
            "cancelled" => Ok(Stop::Aborted),
            "failed" | "timeout" | "abandoned" => {
                let said = payload["terminal_message"]
                    .as_str()
                    .map_or_else(|| format!("its task ended as `{status}`"), Into::into);
                Err(Trouble::Reported(Fault::of_agent(&self.error.take().unwrap_or(said.into()))))
            }
            _ => return None,
        };
        turn.write(Channel::Text, &self.tags.finish());
        if let (Ok(Stop::Done), Some(question)) = (&end, self.parting_question.take()) {
            turn.ask("parting", question);
        }
        Some(end)
    }

    fn done(&mut self, payload: &Value, turn: &Turn) {
        if !self.reasoned {
            turn.write(Channel::Reasoning, text(&payload["reasoning_content"]));
        }
        // A replay may have lost deltas, and a reset may have withdrawn some.
        turn.set_final_text(&reply_tags::strip(text(&payload["text"])));
        let count = |name| payload[name].as_u64();
        turn.set_usage(Usage {
            input_tokens: count("input_tokens"),
            output_tokens: count("output_tokens"),
            cached_tokens: count("cached_tokens"),
            ..Usage::default()
        });
    }

    /// Approvals and questions hide in tool results. Returns the tool's status, if it has ended.
    fn tool_result(
        &mut self,
        payload: &Value,
        requests: &mut HashMap<String, Request>,
        turn: &Turn,
    ) -> Option<ToolStatus> {
        let result: Value = serde_json::from_str(text(&payload["result"])).unwrap_or_default();
        let (tool_use, name) = (text(&payload["tool_use_id"]), text(&payload["tool_name"]));
        // A result is whatever the tool printed, so only the gateway's own status makes it an approval.
        if let (true, Some(id)) =
            (payload["execution_status"]["reason"] == "approval_pending", result["approval_id"].as_str())
        {
            approval(id, name, &result, requests, turn);
            if let Some(Request::Approval { tool_use: asker, .. }) = requests.get_mut(id) {
                *asker = Some(tool_use.to_owned());
            }
            return None;
        }
        let is_ours = |request: &Request| matches!(request, Request::Approval { tool_use: Some(asker), .. } if asker == tool_use);
        let answered: Vec<_> =
            requests.iter().filter(|(_, request)| is_ours(request)).map(|(id, _)| id.clone()).collect();
        answered.iter().for_each(|id| settled(id, requests, turn));

        if let Some(input) =
            [&payload["arguments"], &result].into_iter().find(|input| input["kind"] == "user_input")
        {
            match (input["request_id"].as_str(), input["paused"] == true) {
                (Some(id), true) => {
                    requests.insert(id.into(), Request::Question);
                    turn.ask(id, question(&input["clarify_schema"], false, turn));
                    return None;
                }
                (Some(id), false) => settled(id, requests, turn),
                (None, true) => self.parting_question = Some(question(&input["clarify_schema"], true, turn)),
                (None, false) => {}
            }
        }
        Some(if payload["is_error"] == true { ToolStatus::Failed } else { ToolStatus::Completed })
    }
}

/// The same request may come as an event, in a tool's result and in the listing.
pub fn approval(id: &str, tool: &str, details: &Value, requests: &mut HashMap<String, Request>, turn: &Turn) {
    let request = Request::approval(details);
    let sandbox = matches!(request, Request::Approval { sandbox: true, .. });
    if requests.contains_key(id) {
        return;
    }
    requests.insert(id.into(), request);
    let (command, target) = (text(&details["command"]), text(&details["display_target"]));
    let arguments = if command.is_empty() { preview(&details["args"]) } else { String::new() };
    let notes = [if target == command { "" } else { target }, &arguments, text(&details["warning"])];
    // Leaving the sandbox is more than the command that needs it, so no grant may cover it.
    let ask = match sandbox {
        true => turn.approval(tool, None, &[&[command], &notes[..]].concat()),
        false => turn.approval(tool, Some(command), &notes),
    };
    turn.ask(id, ask);
}

fn settled(id: &str, requests: &mut HashMap<String, Request>, turn: &Turn) {
    requests.remove(id);
    turn.withdraw(id);
}

fn question(schema: &Value, outlives_turn: bool, turn: &Turn) -> Ask {
    let field = |field: &Value| Field {
        name: text(&field["name"]).into(),
        text: text(&field["prompt"]).into(),
        choices: strings(&field["choices"]),
        required: field["required"] == true,
        multiple: false,
    };
    turn.question(text(&schema["intro"]), items(&schema["fields"]).iter().map(field).collect(), outlives_turn)
}
