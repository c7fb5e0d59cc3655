//! Reports the events of one bridge turn. It sends no request.
//!
//! The *bridge* is Agent Bridge, an HTTP daemon in front of one coding agent. Some of those agents speak ACP,
//! the Agent Client Protocol, whose approval options and stop reasons the bridge passes on.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use tokio::sync::Notify;

use super::wire::{Approval, Done, Event, Tool, ToolState};
use crate::model::{Channel, Choice, Session, Stop, ToolStatus, TurnErrorKind, Usage};
use crate::protocols::agents::decode::malformed;
use crate::protocols::agents::{
    AttemptError, EventStream, Streamed, Turn, acp, resume_command, session_lost,
};
use crate::protocols::error::{ProviderError, Retry, pattern};

/// The deltas between which the bridge sends reasoning.
const THINKING_OPEN: &str = "<thinking>\n";
const THINKING_CLOSE: &str = "\n</thinking>\n";

/// The state of one turn. The [`Follower`] and the code that delivers verdicts share it.
#[derive(Default)]
pub struct Run {
    /// The name of the agent behind the bridge.
    pub agent: String,
    /// The approvals that have no option to reject. The bridge would turn their denial into the first
    /// option, which allows the command.
    pub undeniable: RefCell<HashSet<String>>,
    /// Notified to close the turn's connection, which stops the turn.
    pub disconnect: Notify,
}

/// Reports one turn's events.
pub struct Follower<'a, 'turn> {
    run: &'a Run,
    turn: &'a Turn<'turn>,
    /// Whether any event has come, which shows that the agent has taken the prompt.
    has_started: bool,
    /// Whether deltas are now text or reasoning.
    channel: Channel,
    /// The command or title of the latest step.
    latest_detail: String,
    /// How many steps without an id have ended. It tells such steps apart.
    ended_without_id: u64,
}

impl<'a, 'turn> Follower<'a, 'turn> {
    pub fn new(run: &'a Run, turn: &'a Turn<'turn>) -> Self {
        Self {
            run,
            turn,
            has_started: false,
            channel: Channel::Text,
            latest_detail: String::new(),
            ended_without_id: 0,
        }
    }

    /// Reports `events` until one ends the turn.
    pub async fn follow(mut self, mut events: EventStream) -> Result<Stop, AttemptError> {
        // `type` is the JSON field that names the kind of event.
        while let Some(streamed) = events.next_event("type").await? {
            // Restarts the limit on silence.
            self.turn.alive();
            let event = match streamed {
                Streamed::Event(event) => event,
                Streamed::KeepAlive => continue,
                Streamed::Malformed(error) => return Err(error.into()),
            };
            match event {
                Event::Start { session_id } => self.adopt_session(session_id).await?,
                Event::Delta { text } => match text.as_str() {
                    THINKING_OPEN => self.channel = Channel::Reasoning,
                    THINKING_CLOSE => self.channel = Channel::Text,
                    delta => self.turn.write(self.channel, delta),
                },
                Event::Tool(tool) => self.tool(tool),
                Event::Approval(approval) => self.approval(&approval)?,
                Event::Usage(counts) => self.turn.set_usage(counts.into()),
                Event::Done(done) => return self.done(done),
                Event::Aborted => return Ok(Stop::Aborted),
                Event::Error { message } => return Err(self.classify_error(&message)),
                Event::Other => {}
            }
            self.has_started = true;
        }
        let message = "The agent stopped before finishing its answer";
        Err(ProviderError::new(TurnErrorKind::Network, message).into())
    }

    /// Stores the session that the bridge names, if it is not the one that the turn already has.
    async fn adopt_session(&self, id: String) -> Result<(), AttemptError> {
        if id.is_empty() || id == self.turn.session_id() {
            return Ok(());
        }
        if self.turn.session().is_some() {
            // Tells the person that the agent no longer has the earlier session.
            self.turn.status_update(session_lost());
        }
        // The shell command with which a person can continue the session in a terminal.
        let resume = resume_command(&self.run.agent, &id);
        self.turn.start_session(Session { id, resume, ..Session::default() });
        // The run needs no id, since closing the connection stops it.
        self.turn.mark_running("").await
    }

    fn tool(&mut self, tool: Tool) {
        let status = match tool.status {
            ToolState::Started => ToolStatus::Running,
            ToolState::Completed => ToolStatus::Completed,
            ToolState::Failed => ToolStatus::Failed,
        };
        let id = match &tool.id {
            Some(id) => id.to_string(),
            None => format!("{} {}", tool.name, self.ended_without_id),
        };
        self.turn.tool(&id, &tool.name, Some(status), &tool.detail);
        if tool.id.is_none() && status != ToolStatus::Running {
            self.ended_without_id += 1;
        }
        self.latest_detail = tool.detail;
    }

    fn approval(&self, approval: &Approval) -> Result<(), ProviderError> {
        if approval.command.is_none() && approval.options.is_none() {
            return Err(malformed("the event `approval`", "missing field `command`"));
        }
        let id = approval.request_id.to_string();
        let command = approval.command.as_deref().unwrap_or_default();
        // The latest step is the best guess at an unnamed command: good enough to show, but not to grant.
        let mut guess = String::new();
        if command.is_empty() && !self.latest_detail.is_empty() {
            guess = format!("The agent's latest step:\n{}", self.latest_detail);
        }
        let mut card =
            self.turn.approval(&approval.tool, Some(command), &[&guess]).in_folder(approval.cwd.as_deref());

        let options = approval.options.as_deref().unwrap_or_default();
        let lacks_option =
            |kind: &str| !options.is_empty() && !options.iter().any(|option| option.kind.starts_with(kind));
        if lacks_option("allow_once") {
            // The bridge would turn "once" into "always", so the card offers only a denial.
            card = card.at_most(Choice::Deny);
        }
        if lacks_option("reject") {
            self.run.undeniable.borrow_mut().insert(id.clone());
        }
        self.turn.ask(&id, card);
        Ok(())
    }

    /// Reports the final text, without its reasoning, and the usage. Returns how the turn ended.
    fn done(&self, done: Done) -> Result<Stop, AttemptError> {
        static THINKING: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?s)<thinking>\n.*?(\n</thinking>(\n|$)|$)"));
        self.turn.set_final_text(&THINKING.replace_all(&done.full, ""));
        // `known` gives `None` if the event has no count at all.
        if let Some(usage) = Usage::from(done.usage).known() {
            self.turn.set_usage(usage);
        }
        // `acp::ending` turns an ACP stop reason into a `Stop` or an error.
        if done.finish_reason == "length" { Ok(Stop::Length) } else { acp::ending(&done.stop_reason) }
    }

    /// Judges an error by its wording, since the bridge sends no code. An error that is the first event may
    /// mean that the agent has not taken the prompt.
    fn classify_error(&self, message: &Value) -> AttemptError {
        static UNKNOWN_SESSION: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"(?i)(unknown|no such|invalid|missing|no rollout).{0,40}(session|thread)",
                r"|(session|thread).{0,80}(not found|unknown|not exist|expired)",
            ))
        });
        let error = ProviderError::from_agent(message);
        let wording = message.as_str().unwrap_or_default();
        // `Reported` ends the turn. After `NotTaken` or `SessionLost` the prompt may be sent again.
        if self.has_started {
            AttemptError::Reported(error)
        } else if wording.contains("already in flight") {
            AttemptError::NotTaken(ProviderError { retry: Retry::Soon, ..error })
        } else if self.turn.session().is_some() && UNKNOWN_SESSION.is_match(wording) {
            AttemptError::SessionLost
        } else {
            AttemptError::Reported(error)
        }
    }
}
