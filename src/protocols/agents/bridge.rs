//! Agent Bridge: one HTTP daemon in front of one coding agent.
//!
//! A turn is one request. It has no cancel route and cannot be rejoined: hanging up stops it.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::Write;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    Agent, AgentDriver, AttemptError, EventStream, Rest, Turn, Undelivered, mentions, resume_command,
};
use crate::model::{Capabilities, Channel, Choice, Session, Stop, ToolStatus, TurnErrorKind, Usage, Verdict};
use crate::protocols::error::{ProviderError, Retry, pattern};
use crate::protocols::http::{Client, Method};
use crate::protocols::json::{id_text, items, text};
use crate::protocols::{Backend, Endpoint, SetupError, http};

const THINKING_OPEN: &str = "<thinking>\n";
const THINKING_CLOSE: &str = "\n</thinking>\n";

pub struct Bridge(Rest);

#[derive(Default)]
pub struct Run {
    /// Which agent is behind the bridge.
    agent: String,
    started: Cell<bool>,
    /// Requests with no option to reject, where the bridge would turn a denial into its first option.
    undeniable: RefCell<HashSet<String>>,
    hang_up: Notify,
}

impl Bridge {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let (headers, options) = (endpoint.header_map(&[], None)?, endpoint.options);
        endpoint.reserve(&["text", "sessionId", "images"])?;
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/turns")), options))
    }

    async fn stream(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let mut body = json!({"text": turn.text()});
        if !turn.images().is_empty() {
            body["images"] = json!(turn.images());
        }
        turn.session().inspect(|session| body["sessionId"] = session.id.clone().into());
        let request = self
            .0
            .request(turn.http, Method::POST, &["turns"])
            .body(ascii(&self.0.endpoint.with_extra_body(body)));
        let mut events = EventStream::open(request).await.map_err(AttemptError::of_prompt)?;
        let (mut channel, mut last_detail) = (Channel::Text, String::new());
        // Tells apart the steps that have no id.
        let mut unnamed_ended = 0_u64;
        while let Some((event, _)) = events.next().await? {
            turn.alive();
            match text(&event["type"]) {
                "start" => start(run, turn, text(&event["sessionId"])).await?,
                "delta" => match text(&event["text"]) {
                    THINKING_OPEN => channel = Channel::Reasoning,
                    THINKING_CLOSE => channel = Channel::Text,
                    delta => turn.write(channel, delta),
                },
                "tool" => {
                    let status = match text(&event["status"]) {
                        "completed" => ToolStatus::Completed,
                        "failed" => ToolStatus::Failed,
                        _ => ToolStatus::Running,
                    };
                    let (name, detail) = (text(&event["name"]), text(&event["detail"]));
                    let id = id_text(&event["id"]).unwrap_or_else(|| format!("{name} {unnamed_ended}"));
                    turn.tool(&id, name, Some(status), detail);
                    if event["id"].is_null() && status != ToolStatus::Running {
                        unnamed_ended += 1;
                    }
                    detail.clone_into(&mut last_detail);
                }
                "approval" => approval(run, turn, &event, &last_detail),
                "usage" => turn.set_usage(usage(&event)),
                "done" => return done(turn, &event),
                "aborted" => return Ok(Stop::Aborted),
                "error" => return Err(error(run, turn, &event["message"])),
                _ => {}
            }
            run.started.set(run.started.get() || !event.is_null());
        }
        Err(ProviderError::new(TurnErrorKind::Network, "The agent stopped before finishing its answer")
            .into())
    }
}

impl Agent for Bridge {
    type Run = Run;

    const TRAITS: Capabilities = Capabilities { image_links: &["https://"], ..Capabilities::AGENT };

    fn client(&self) -> Result<Client, http::Error> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.0.get(http, &["health"]).await.map(drop)
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let agent = match turn.session() {
            // A session never changes its agent, whose program starts its resume command.
            Some(session) => session.resume.unwrap_or_default().split(' ').take(1).collect(),
            None => match self.0.get(turn.http, &["health"]).await {
                Ok(health) => text(&health["agent"]).to_owned(),
                Err(fault) => fault.unless_missing().map(|()| String::new())?,
            },
        };
        if mentions(&agent, "pi") && !turn.unattended {
            let fault = ProviderError::new(
                TurnErrorKind::Policy,
                "The agent behind this bridge is pi, which never asks",
            );
            return Err(AttemptError::NotTaken(fault.hinting(
                "Set `unattended = true` on this provider to accept that it runs commands without asking.",
            )));
        }
        Ok(Run { agent, ..Run::default() })
    }

    /// The prompt goes in `follow`, because dropping its request is how it is cancelled.
    async fn prompt(&self, _: &Run, _: &Turn<'_>) -> Result<(), AttemptError> {
        Ok(())
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        tokio::select! {
            biased;
            () = run.hang_up.notified() => Ok(Stop::Aborted),
            ended = self.stream(run, turn) => ended,
        }
    }

    async fn answer(
        &self,
        run: &Run,
        turn: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        let choice = if verdict == Verdict::AllowOnce { "once" } else { "deny" };
        if choice == "deny" && run.undeniable.borrow().contains(id) {
            run.hang_up.notify_one();
            return Ok(());
        }
        Ok(self.0.post(turn.http, &["approvals", id], json!({"choice": choice})).await.map(drop)?)
    }

    /// The connection is closed by now, but the agent takes a moment to notice.
    async fn stop(&self, http: &Client, session: &Session, _: Option<&Run>) -> Result<(), ProviderError> {
        let is_busy = |listed: &Value| listed["sessionId"] == session.id && listed["busy"] == true;
        while let Ok(listing) = self.0.get(http, &["sessions"]).await
            && items(&listing["sessions"]).iter().any(is_busy)
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn forget(&self, _: &Client, _: &Session) -> Result<(), ProviderError> {
        Err(ProviderError::new(TurnErrorKind::NotFound, "The bridge cannot delete a session"))
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        let request = self.0.request(http, Method::POST, &["threads", session, "title"]);
        Rest::json(request.body(ascii(&json!({"title": title})))).await.map(drop)
    }
}

async fn start(run: &Run, turn: &Turn<'_>, id: &str) -> Result<(), AttemptError> {
    if id.is_empty() || id == turn.session_id() {
        return Ok(());
    }
    if turn.session().is_some() {
        turn.status_update(super::session_lost());
    }
    turn.start_session(Session {
        id: id.into(),
        resume: resume_command(&run.agent, id),
        ..Session::default()
    });
    turn.mark_running("").await
}

fn approval(run: &Run, turn: &Turn, event: &Value, last_detail: &str) {
    let Some(id) = id_text(&event["requestId"]) else { return };
    let command = text(&event["command"]);
    // The latest tool is the best guess at an unnamed command: enough to show, but not to grant.
    let guess = if command.is_empty() && !last_detail.is_empty() {
        format!("The agent's latest step:\n{last_detail}")
    } else {
        String::new()
    };
    let mut ask =
        turn.approval(text(&event["tool"]), Some(command), &[&guess]).in_folder(event["cwd"].as_str());
    let options = items(&event["options"]);
    let lacks = |kind: &str| {
        !options.is_empty() && !options.iter().any(|option| text(&option["kind"]).starts_with(kind))
    };
    // Without that option the bridge would turn "once" into "always".
    if lacks("allow_once") {
        ask = ask.at_most(Choice::Deny);
    }
    if lacks("reject") {
        run.undeniable.borrow_mut().insert(id.clone());
    }
    turn.ask(&id, ask);
}

fn done(turn: &Turn, event: &Value) -> Result<Stop, AttemptError> {
    static THINKING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s)<thinking>\n.*?(\n</thinking>(\n|$)|$)"));
    turn.set_final_text(&THINKING.replace_all(text(&event["full"]), ""));
    usage(&event["usage"]).known().inspect(|&usage| turn.set_usage(usage));
    match text(&event["finishReason"]) {
        "length" => Ok(Stop::Length),
        _ => super::acp::ending(text(&event["stopReason"])),
    }
}

/// Errors are only text. Before `start`, the agent has not taken the prompt.
fn error(run: &Run, turn: &Turn, message: &Value) -> AttemptError {
    static UNKNOWN_SESSION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)(unknown|no such|invalid|missing|no rollout).{0,40}(session|thread)|(session|thread).{0,80}(not found|unknown|not exist|expired)",
        )
    });
    let fault = ProviderError::of_agent(message);
    match text(message) {
        _ if run.started.get() => AttemptError::Reported(fault),
        said if said.contains("already in flight") => {
            AttemptError::NotTaken(ProviderError { retry: Retry::Soon, ..fault })
        }
        said if turn.session().is_some() && UNKNOWN_SESSION.is_match(said) => AttemptError::SessionLost,
        _ => AttemptError::Reported(fault),
    }
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: usage["prompt_tokens"].as_u64(),
        output_tokens: usage["completion_tokens"].as_u64(),
        cached_tokens: usage["cached_tokens"]
            .as_u64()
            .or(usage["prompt_tokens_details"]["cached_tokens"].as_u64()),
        ..Usage::default()
    }
}

/// The bridge decodes a body chunk by chunk, which would corrupt a character on a boundary.
fn ascii(json: &Value) -> String {
    let mut escaped = String::new();
    for unit in json.to_string().encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => escaped.push(byte.into()),
            None => write!(escaped, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    escaped
}
