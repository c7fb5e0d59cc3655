//! Follows one prompt of an ACP session to its result.

use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::kind::Kind;
use super::steps::{Steps, ToolCall};
use super::{Run, child, ending, is_request, requests};
use crate::model::{Channel, Choice, Stop, Usage};
use crate::protocols::agents::opencode::ARGUMENTS_WAIT;
use crate::protocols::agents::{AttemptError, Turn};
use crate::protocols::json::text;

pub struct Follower<'a, 't> {
    run: &'a Run,
    turn: &'a Turn<'t>,
    steps: Steps,
    /// Requests for permission that are not shown yet, the oldest first.
    held: Vec<Held>,
}

struct Held {
    id: String,
    call: ToolCall,
    widest: Choice,
    /// When it is shown even without its call's arguments.
    deadline: Instant,
}

impl<'a, 't> Follower<'a, 't> {
    pub fn new(run: &'a Run, turn: &'a Turn<'t>) -> Self {
        Self { run, turn, steps: Steps::new(run.lease.process.agent.kind), held: Vec::new() }
    }

    pub async fn follow(mut self) -> Result<Stop, AttemptError> {
        let Self { run, turn, .. } = self;
        let process = &run.lease.process;
        loop {
            self.show_ready();
            let next = match self.held.first() {
                Some(held) => timeout_at(held.deadline, run.inbox.next()).await,
                None => Ok(run.inbox.next().await),
            };
            let Ok(message) = next else { continue };
            let message = message.ok_or_else(|| AttemptError::Reported(process.agent.child.died()))?;
            let params = &message["params"];
            turn.progressed();
            if run.is_result(&message) {
                run.dismiss_requests();
                run.lease.fit.set(true);
                let result = child::result(message).map_err(AttemptError::Reported)?;
                turn.set_usage(usage(&result));
                // OpenCode 2 calls a turn cancelled when a denial ends it.
                let is_opencode = matches!(process.agent.kind, Kind::OpenCode(_));
                if is_opencode && run.has_denied.get() {
                    self.steps.drop_open(turn);
                }
                return match ending(text(&result["stopReason"]))? {
                    Stop::Aborted if is_opencode && run.has_denied.get() => Ok(Stop::Done),
                    stop => Ok(stop),
                };
            } else if is_request(&message) {
                self.on_request(message);
            } else if message["method"] == "$/cancel_request" {
                let id = params["requestId"].to_string();
                self.held.retain(|held| held.id != id);
                turn.withdraw(&id);
            } else if message["method"] == "session/update" {
                self.on_update(&params["update"], params["sessionId"] == run.session);
                if !turn.unattended {
                    process.modes.check(&process.agent.child)?;
                }
            }
        }
    }

    fn on_update(&mut self, update: &Value, is_own_session: bool) {
        // A subagent's steps are watched, but its words are not the answer.
        let is_answer = is_own_session && update["_meta"]["opencode/child-session"].is_null();
        let words = text(&update["content"]["text"]);
        match text(&update["sessionUpdate"]) {
            "agent_message_chunk" if is_answer => self.turn.write(Channel::Text, words),
            "agent_thought_chunk" if is_answer => self.turn.write(Channel::Reasoning, words),
            "tool_call" | "tool_call_update" => {
                self.steps.update(update, self.run.has_denied.get(), self.turn)
            }
            _ => {}
        }
    }

    /// A request that no person could answer, or that cannot be read, is dismissed.
    fn on_request(&mut self, request: Value) {
        let id = request["id"].to_string();
        let params = &request["params"];
        if request["method"] == requests::PERMISSION
            && let Ok(call) = ToolCall::deserialize(&params["toolCall"])
        {
            let widest = if requests::can_allow(params) { Choice::Always } else { Choice::Deny };
            self.held.push(Held { id: id.clone(), call, widest, deadline: Instant::now() + ARGUMENTS_WAIT });
        } else if let Some(question) = requests::question(&request, self.turn) {
            self.turn.ask(&id, question);
        } else {
            return self.run.child().send(requests::dismissal(&request));
        }
        self.run.requests.borrow_mut().insert(id, request);
    }

    fn show_ready(&mut self) {
        let is_ready =
            |held: &mut Held| !self.steps.awaits_arguments(&held.call) || held.deadline <= Instant::now();
        for Held { id, call, widest, .. } in self.held.extract_if(.., is_ready) {
            let card = self.steps.card(&call, &self.run.lease.process.folder, self.turn);
            self.turn.ask_about(&call.id, &id, card.at_most(widest));
        }
    }
}

/// ACP counts cached tokens apart from the input. Gemini reports its counts elsewhere.
fn usage(result: &Value) -> Usage {
    let (usage, gemini) = (&result["usage"], &result["_meta"]["quota"]["token_count"]);
    let input = ["inputTokens", "cachedReadTokens", "cachedWriteTokens"]
        .into_iter()
        .filter_map(|name| usage[name].as_u64());
    Usage {
        input_tokens: input.reduce(u64::saturating_add).or(gemini["input_tokens"].as_u64()),
        output_tokens: usage["outputTokens"].as_u64().or(gemini["output_tokens"].as_u64()),
        cached_tokens: usage["cachedReadTokens"].as_u64(),
        ..Usage::default()
    }
}
