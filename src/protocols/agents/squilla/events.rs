//! Reads one session's events for those of our task.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::reply_tags::Stripper;
use super::requests::{Call, OpenCalls, question};
use super::{mode, reply_tags, requests};
use crate::model::{CardContent, Channel, Stop, ToolStatus, Usage};
use crate::protocols::agents::{AttemptError, Turn, preview};
use crate::protocols::error::ProviderError;
use crate::protocols::json::text;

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
        Self::Approval { sandbox: requests::is_for_sandbox(details), tool_use: None }
    }
}

#[derive(Default)]
pub struct Task {
    pub id: String,
    /// Protocol 3 names no task in a session's events: they belong to the one that last started.
    pub running: bool,
    /// The latest `stream_seq`.
    pub seen: u64,
    /// The folder in which its commands run by default, if the gateway says.
    workspace: Option<String>,
    calls: OpenCalls,
    tags: Stripper,
    reasoned: bool,
    error: Option<Value>,
    /// A question that is shown only once the turn has ended, since its answer is the next turn.
    parting_question: Option<CardContent>,
}

impl Task {
    pub fn after(seen: u64, workspace: Option<String>) -> Self {
        Self { seen, workspace, ..Self::default() }
    }

    pub fn event(
        &mut self,
        frame: &Value,
        requests: &mut HashMap<String, Request>,
        turn: &Turn,
    ) -> Option<Result<Stop, AttemptError>> {
        let (name, payload) = (text(&frame["event"]), &frame["payload"]);
        let names_us = payload["task_id"].as_str().map(|id| id == self.id);
        if name == "task.running" {
            self.running = names_us == Some(true);
        }
        if names_us.unwrap_or(self.running)
            && let Some(fault) = mode::fallback(payload).filter(|_| !turn.unattended)
        {
            return Some(Err(fault.into()));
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
        let step = text(&payload["tool_use_id"]);
        let tool = text(&payload["tool_name"]);
        match name.trim_start_matches("session.event.") {
            "text_delta" => turn.write(Channel::Text, &self.tags.push(text(&payload["text"]))),
            "thinking" => {
                self.reasoned = true;
                turn.write(Channel::Reasoning, text(&payload["text"]));
            }
            // The model has made the call. No event says when it starts.
            "tool_use_start" | "tool_use_end" => {
                turn.tool_queued(step, tool, &preview(&payload["arguments"]));
                self.calls.insert(Call::new(payload));
            }
            "tool_result" => {
                self.calls.remove(step);
                let status = self.tool_result(payload, requests, turn);
                turn.tool(step, tool, status, &preview(&payload["arguments"]));
            }
            "exec.approval.requested" => {
                self.approval(text(&payload["approval_id"]), payload, None, requests, turn)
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
    pub fn ending(
        &mut self,
        status: &str,
        payload: &Value,
        turn: &Turn,
    ) -> Option<Result<Stop, AttemptError>> {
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
                Err(AttemptError::Reported(ProviderError::of_agent(
                    &self.error.take().unwrap_or(said.into()),
                )))
            }
            _ => return None,
        };
        turn.write(Channel::Text, &self.tags.finish());
        if let (Ok(Stop::Done), Some(question)) = (&end, self.parting_question.take()) {
            turn.ask("parting", question);
        }
        Some(end)
    }

    /// The same request may come as an event, in a tool's result and in the listing.
    pub fn approval(
        &mut self,
        id: &str,
        request: &Value,
        call: Option<Call>,
        requests: &mut HashMap<String, Request>,
        turn: &Turn,
    ) {
        let is_new = !requests.contains_key(id);
        let call = call.or_else(|| is_new.then(|| self.calls.take_for(request))?);
        let mut ask = requests::approval(request, call.as_ref(), self.workspace.as_deref(), turn);
        if let Some(call) = &call {
            // A request that was shown before its call was known still counts for it.
            ask = turn.asked_about(&call.id, &call.id, ask);
        }
        if is_new {
            requests.insert(id.into(), Request::approval(request));
            turn.show(id, ask);
        }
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
        let tool_use = text(&payload["tool_use_id"]);
        if let Some(id) = result["approval_id"].as_str().filter(|_| awaits_approval(payload)) {
            self.approval(id, &result, Some(Call::new(payload)), requests, turn);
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

/// A result is whatever the tool printed, so only the gateway's own status makes it an approval.
pub fn awaits_approval(tool_result: &Value) -> bool {
    tool_result["execution_status"]["reason"] == "approval_pending"
}

fn settled(id: &str, requests: &mut HashMap<String, Request>, turn: &Turn) {
    requests.remove(id);
    turn.withdraw(id);
}
