//! The Agent Client Protocol, version 1, with the agent as a child process.

mod child;
mod pool;
mod requests;
mod setup;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

pub use setup::{Folder, Launch};

use super::Backend;
use super::agent::{Agent, Driven, Inbox, Trouble, Turn, Undelivered, preview};
use super::fault::Fault;
use super::json::text;
use crate::model::{Channel, FailureKind, Session, Stop, ToolStatus, Usage, Verdict};
use crate::protocols::http::{self, Client};
use pool::{Lease, Pool};

/// How long an agent gets to end a cancelled turn before its process is ended instead.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

pub struct Acp {
    launch: Launch,
    pool: Arc<Pool>,
}

pub struct Run {
    lease: Lease,
    inbox: Inbox,
    session: String,
    prompt: Cell<u64>,
    /// The agent's open requests, by the JSON of their ids.
    requests: RefCell<HashMap<String, Value>>,
}

impl Acp {
    pub fn open(mut launch: Launch) -> Box<dyn Backend> {
        launch.make_it_ask();
        let (pool, options) = (Pool::new(launch.max_processes, launch.idle), launch.options);
        Driven::boxed(Self { launch, pool }, options)
    }
}

impl Run {
    fn is_result(&self, message: &Value) -> bool {
        message["method"].is_null() && message["id"] == self.prompt.get()
    }

    fn dismiss_requests(&self) {
        self.requests
            .take()
            .values()
            .for_each(|request| self.lease.process.child.send(requests::dismissal(request)));
    }
}

impl Agent for Acp {
    type Run = Run;

    fn client(&self) -> Result<Client, http::Error> {
        super::endpoint::no_client()
    }

    fn redact(&self, text: &str) -> String {
        self.launch.redact(text)
    }

    async fn health(&self, _: &Client) -> Result<(), Fault> {
        setup::start(&self.launch, &self.launch.folder_for_check()?, self.pool.place(|| ()).await)
            .await
            .map(drop)
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, Trouble> {
        let warm = turn.session().and_then(|session| self.pool.find(&session.id));
        let process = match warm {
            Some(process) => process,
            None => Arc::new(setup::start_session(&self.launch, &self.pool, turn).await?),
        };
        let session = turn.session_id();
        let lease = self.pool.lease(&session, process);
        setup::choose_model(&lease.process, turn).await?;
        let inbox = lease.process.child.listen();
        Ok(Run { lease, inbox, session, prompt: Cell::new(0), requests: RefCell::default() })
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), Trouble> {
        // What came since the session was opened, such as a banner, is not the answer.
        while let Some(message) = run.inbox.next_now() {
            if is_request(&message) {
                run.lease.process.child.send(requests::dismissal(&message));
            }
        }
        let takes_images =
            run.lease.process.hello["agentCapabilities"]["promptCapabilities"]["image"] == true;
        let words = if takes_images { turn.text() } else { turn.text_without_images() };
        let images = turn
            .embedded_images()
            .filter(|_| takes_images)
            .map(|(mime, data)| json!({"type": "image", "mimeType": mime, "data": data}));
        let blocks: Vec<_> = [json!({"type": "text", "text": words})].into_iter().chain(images).collect();
        let params = json!({"sessionId": run.session, "prompt": blocks});
        run.lease.fit.set(false);
        run.prompt.set(run.lease.process.child.begin("session/prompt", params));
        Ok(())
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, Trouble> {
        let child = &run.lease.process.child;
        // The fields of each tool call so far, since a request for permission may repeat only its id.
        let mut calls = HashMap::<String, Value>::new();
        loop {
            let message = run.inbox.next().await.ok_or_else(|| Trouble::Reported(child.died()))?;
            let params = &message["params"];
            turn.progressed();
            if run.is_result(&message) {
                run.dismiss_requests();
                run.lease.fit.set(true);
                let result = child::result(message).map_err(Trouble::Reported)?;
                turn.set_usage(usage(&result));
                return ending(text(&result["stopReason"]));
            } else if is_request(&message) {
                let earlier = calls.get(text(&params["toolCall"]["toolCallId"])).unwrap_or(&Value::Null);
                let Some(ask) = requests::ask(&message, earlier, turn) else {
                    child.send(requests::dismissal(&message));
                    continue;
                };
                turn.ask(&message["id"].to_string(), ask);
                run.requests.borrow_mut().insert(message["id"].to_string(), message);
            } else if message["method"] == "$/cancel_request" {
                turn.withdraw(&params["requestId"].to_string());
            } else if message["method"] == "session/update" && params["sessionId"] == run.session {
                update(&params["update"], &mut calls, turn);
            }
        }
    }

    async fn answer(&self, run: &Run, _: &Turn<'_>, id: &str, verdict: Verdict) -> Result<(), Undelivered> {
        let mut open = run.requests.borrow_mut();
        let request = open.get(id).filter(|_| run.lease.process.child.is_alive()).ok_or(Undelivered::Gone)?;
        run.lease.process.child.send(requests::reply(request, &verdict)?);
        open.remove(id);
        Ok(())
    }

    /// A run cannot outlive its process, so without `run` there is nothing to stop.
    async fn stop(&self, _: &Client, _: &Session, run: Option<&Run>) -> Result<(), Fault> {
        let Some(run) = run else { return Ok(()) };
        let child = &run.lease.process.child;
        child.send(json!({"method": "session/cancel", "params": {"sessionId": run.session}}));
        run.dismiss_requests();
        let ended = async {
            while let Some(message) = run.inbox.next().await {
                if run.is_result(&message) {
                    return run.lease.fit.set(true);
                } else if is_request(&message) {
                    child.send(requests::dismissal(&message));
                }
            }
        };
        let _ = tokio::time::timeout(CANCEL_WAIT, ended).await;
        Ok(())
    }

    /// The protocol can only close a session, so the agent keeps its own record.
    async fn forget(&self, _: &Client, session: &Session) -> Result<(), Fault> {
        self.pool.end(&session.id);
        self.launch.remove_folder(session);
        Ok(())
    }

    async fn title(&self, _: &Client, session: &str, title: &str) -> Result<(), Fault> {
        let process = self
            .pool
            .find(session)
            .ok_or(Fault::new(FailureKind::Network, "The agent's process has ended"))?;
        if process.hello["agentCapabilities"]["sessionCapabilities"]["title"].is_null() {
            return Ok(());
        }
        process.child.call("session/set_title", json!({"sessionId": session, "title": title})).await.map(drop)
    }

    async fn close(&self) {
        self.pool.close().await;
    }
}

fn is_request(message: &Value) -> bool {
    !message["method"].is_null() && !message["id"].is_null()
}

fn update(update: &Value, calls: &mut HashMap<String, Value>, turn: &Turn) {
    match text(&update["sessionUpdate"]) {
        "agent_message_chunk" => turn.write(Channel::Text, text(&update["content"]["text"])),
        "agent_thought_chunk" => turn.write(Channel::Reasoning, text(&update["content"]["text"])),
        "tool_call" | "tool_call_update" => {
            let id = text(&update["toolCallId"]);
            let status = update["status"].as_str().map(|status| match status {
                "completed" => ToolStatus::Completed,
                "failed" => ToolStatus::Failed,
                _ => ToolStatus::Running,
            });
            // Later titles describe the result, so the first one is the name.
            let first = (update["sessionUpdate"] == "tool_call")
                .then(|| update["name"].as_str().or(update["title"].as_str()));
            turn.tool(id, first.flatten().unwrap_or_default(), status, &preview(&update["rawInput"]));
            match status {
                Some(ToolStatus::Completed | ToolStatus::Failed) => drop(calls.remove(id)),
                _ => {
                    let call = calls.entry(id.into()).or_default();
                    let given = ["title", "kind", "rawInput", "content"]
                        .into_iter()
                        .filter(|name| !update[name].is_null());
                    given.for_each(|name| call[name] = update[name].clone());
                }
            }
        }
        _ => {}
    }
}

/// What a `stopReason` means.
pub(super) fn ending(reason: &str) -> Result<Stop, Trouble> {
    match reason {
        "cancelled" => Ok(Stop::Aborted),
        "max_tokens" => Ok(Stop::Length),
        // Asking for the rest would get round a limit that the agent was given.
        "max_turn_requests" => Ok(Stop::Window),
        "refusal" => Err(Trouble::Reported(Fault::filtered())),
        _ => Ok(Stop::Done),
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
