//! The simulated agent itself: its sessions, and runs that do what their prompt's `name=value` words say.
//! It knows no wire format, and runs no real command.
//!
//! A [`Script`] is the plan of one simulated answer: its tokens, their timing, and how it ends. It is made from the
//! prompt, and also says how many tools, approvals and questions come first.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use ulid::Ulid;

use crate::model::{Channel, Role, Usage};
use crate::protocols::sim::{Ending, Script, SimulatedError};

/// The name of the agent's only tool.
pub const TOOL: &str = "shell";
/// The only question that the agent asks.
pub const QUESTION: &str = "Which colour?";
/// The suggested replies to [`QUESTION`].
pub const COLOURS: [&str; 2] = ["red", "blue"];
/// A run pauses while this many of its actions are unread.
const MAX_UNREAD_ACTIONS: usize = 64;

/// Something that a run does. `Ended` is always the last.
pub enum AgentAction {
    /// A token of the reasoning or of the text.
    Token(Channel, String),
    ToolStarted(Step),
    /// The step waits for [`Agent::reply`] before it runs.
    Approval(Step),
    /// The flag is `true` if the step succeeded, and `false` if it was denied or exited with an error.
    ToolEnded(Step, bool),
    /// The run waits for [`Agent::reply`].
    Question(Step),
    Ended(End),
}

/// A tool call or a question. Both are a step here, since agents ask their questions through a tool.
#[derive(Clone)]
pub struct Step {
    pub id: String,
    pub session: String,
    /// The shell command, or `None` for a question.
    pub command: Option<String>,
    /// The command's exit status. It is 0 until the command has run, and so for a denied command.
    pub exit_code: u32,
}

impl Step {
    /// What the ended step printed, or why it did not run. `succeeded` is the flag of [`AgentAction::ToolEnded`].
    pub fn output(&self, succeeded: bool) -> String {
        if self.exit_code != 0 {
            return "FAILED\n".into();
        }
        if !succeeded {
            return "The command was denied.".into();
        }
        // The only commands are `echo N` and `rm scratch-N`.
        match self.command.as_deref().and_then(|command| command.strip_prefix("echo ")) {
            Some(words) => format!("{words}\n"),
            None => "removed\n".into(),
        }
    }
}

/// How a run ends.
#[derive(Clone)]
pub enum End {
    Done {
        text: String,
        usage: Usage,
        /// The answer reached the model's output limit.
        cut_short: bool,
    },
    Failed(String),
    Cancelled,
    /// The connection must break, in a protocol that has a connection for each turn.
    Cut,
}

impl From<SimulatedError> for End {
    fn from(SimulatedError { status, code, message }: SimulatedError) -> Self {
        Self::Failed(format!("HTTP {status}: {code}: {message}"))
    }
}

/// The simulated agent. All protocols share its sessions.
#[derive(Default)]
pub struct Agent(Mutex<State>);

#[derive(Default)]
struct State {
    sessions: HashMap<String, Session>,
    /// The approvals and questions that wait, by their steps' ids, oldest first.
    waiting: IndexMap<String, WaitingStep>,
}

struct WaitingStep {
    step: Step,
    /// Takes the reply. `None` denies or declines.
    reply: oneshot::Sender<Option<String>>,
}

#[derive(Default)]
struct Session {
    /// How many runs the session has started.
    turns: u32,
    title: Option<String>,
    /// Cancels the current run, if there is one.
    run: Option<CancellationToken>,
}

/// A unique id that starts with `prefix`.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", Ulid::generate())
}

impl Agent {
    /// Creates the session unless it exists, and returns its id.
    pub fn create(&self, session: String) -> String {
        self.0.lock().sessions.entry(session.clone()).or_default();
        session
    }

    /// Deletes the session, and returns whether it existed.
    pub fn forget(&self, session: &str) -> bool {
        self.0.lock().sessions.remove(session).is_some()
    }

    pub fn knows(&self, session: &str) -> bool {
        self.0.lock().sessions.contains_key(session)
    }

    /// The ids of the sessions that have a run in progress.
    pub fn busy_sessions(&self) -> Vec<String> {
        let state = self.0.lock();
        state.sessions.iter().filter(|(_, session)| session.run.is_some()).map(|(id, _)| id.clone()).collect()
    }

    /// Sets the session's title, and returns whether the session exists.
    pub fn set_title(&self, session: &str, title: &Value) -> bool {
        let mut state = self.0.lock();
        let Some(session) = state.sessions.get_mut(session) else { return false };
        session.title = title.as_str().map(Into::into);
        true
    }

    /// The steps that wait for a reply, oldest first.
    pub fn waiting(&self) -> Vec<Step> {
        self.0.lock().waiting.values().map(|waiting| waiting.step.clone()).collect()
    }

    /// Allows a command or replies to a question with `Some`, and denies or declines with `None`. Returns
    /// the step, if it was waiting. For a command, the text in `Some` is ignored.
    pub fn reply(&self, id: &str, reply: Option<String>) -> Option<Step> {
        let waiting = self.0.lock().waiting.shift_remove(id)?;
        waiting.reply.send(reply).ok()?;
        Some(waiting.step)
    }

    /// Cancels the session's run, and returns whether there was one.
    pub fn stop(&self, session: &str) -> bool {
        let state = self.0.lock();
        let Some(run) = state.sessions.get(session).and_then(|session| session.run.as_ref()) else {
            return false;
        };
        run.cancel();
        true
    }

    /// Starts a run, creating the session if need be. The run goes on even if the receiver is dropped.
    pub fn run(self: &Arc<Self>, session_id: &str, prompt: &str) -> mpsc::Receiver<AgentAction> {
        let (actions, receiver) = mpsc::channel(MAX_UNREAD_ACTIONS);
        let cancel = CancellationToken::new();
        let turn = {
            let mut state = self.0.lock();
            let session = state.sessions.entry(session_id.to_owned()).or_default();
            session.turns += 1;
            session.run = Some(cancel.clone());
            session.turns
        };
        // The prompt is the whole history, and there is no limit on output tokens.
        let script = Script::new(&[(Role::User, prompt)], None);
        let run = Run { agent: self.clone(), session: session_id.to_owned(), turn, actions };
        tokio::spawn(async move {
            let end = match script {
                Ok(script) => cancel.run_until_cancelled(run.play(script)).await.unwrap_or(End::Cancelled),
                Err(error) => error.into(),
            };
            run.finish(end).await;
        });
        receiver
    }
}

/// One run of the agent.
struct Run {
    agent: Arc<Agent>,
    session: String,
    /// The run's number within its session, from 1.
    turn: u32,
    actions: mpsc::Sender<AgentAction>,
}

impl Run {
    /// Runs the tools, then the approvals, then the questions, and then streams the answer. The answer
    /// starts with a sentence on how each approval and question went.
    async fn play(&self, script: Script) -> End {
        let mut preamble = String::new();
        // A prompt that asks for no number of tokens gets a greeting, which begins by naming the turn and the
        // session.
        if script.is_greeting() {
            let title = self.title().unwrap_or_default();
            preamble = format!("Turn {} of session “{title}”. ", self.turn);
        }
        for number in 1..=script.agent_actions.tools {
            let step = self.new_step(Some(format!("echo {number}")));
            self.report(AgentAction::ToolStarted(step.clone())).await;
            self.execute(step, &script).await;
        }
        preamble += &self.ask_approvals(&script).await;
        for _ in 0..script.agent_actions.questions {
            preamble += &self.ask_question().await;
        }
        let text = self.stream_answer(&script, preamble).await;
        match script.ending {
            Ending::Done | Ending::Length => {
                End::Done { text, usage: script.usage, cut_short: script.ending == Ending::Length }
            }
            Ending::Error(error) => error.into(),
            Ending::Filtered => End::Failed("content_filter".into()),
            // `Cut` is a stream that breaks off. `Stall` is one that hangs after its last token, so it never gets
            // here.
            Ending::Cut | Ending::Stall => End::Cut,
        }
    }

    /// Ends a step as if its command had run.
    async fn execute(&self, step: Step, script: &Script) {
        let exit_code = script.agent_actions.exit_code;
        self.report(AgentAction::ToolEnded(Step { exit_code, ..step }, exit_code == 0)).await;
    }

    /// Asks for every approval before it waits for any, as when a model calls tools in parallel. Returns a
    /// sentence about each.
    async fn ask_approvals(&self, script: &Script) -> String {
        let mut asked = Vec::new();
        for number in 1..=script.agent_actions.approvals {
            let step = self.new_step(Some(format!("rm scratch-{number}")));
            asked.push((number, step.clone(), self.expect_reply(&step)));
            self.report(AgentAction::ToolStarted(step.clone())).await;
            self.report(AgentAction::Approval(step)).await;
        }
        let mut sentences = String::new();
        for (number, step, reply) in asked {
            if let Ok(Some(_)) = reply.await {
                sentences += &format!("Command {number} was allowed. ");
                self.execute(step, script).await;
            } else {
                sentences += &format!("Command {number} was denied. ");
                self.report(AgentAction::ToolEnded(step, false)).await;
            }
        }
        sentences
    }

    /// Asks [`QUESTION`], and returns a sentence about the reply.
    async fn ask_question(&self) -> String {
        let step = self.new_step(None);
        let reply = self.expect_reply(&step);
        self.report(AgentAction::Question(step)).await;
        match reply.await {
            Ok(Some(colour)) => format!("You chose {colour}. "),
            _ => "No answer came. ".into(),
        }
    }

    /// Streams the script's tokens, with `preamble` in front of the first text. Returns the whole text.
    async fn stream_answer(&self, script: &Script, mut preamble: String) -> String {
        let mut text = preamble.clone();
        let mut tokens = pin!(script.play());
        while let Some((channel, mut token)) = tokens.next().await {
            if channel == Channel::Text {
                text += &token;
                token.insert_str(0, &preamble);
                preamble.clear();
            }
            self.report(AgentAction::Token(channel, token)).await;
        }
        text
    }

    /// Marks the session as idle, withdraws what still waits, and reports the end.
    async fn finish(&self, end: End) {
        {
            let mut state = self.agent.0.lock();
            state.waiting.retain(|_, waiting| waiting.step.session != self.session);
            state.sessions.entry(self.session.clone()).or_default().run = None;
        }
        self.report(AgentAction::Ended(end)).await;
    }

    async fn report(&self, action: AgentAction) {
        // The run goes on after its client has left.
        let _ = self.actions.send(action).await;
    }

    fn title(&self) -> Option<String> {
        self.agent.0.lock().sessions.get(&self.session)?.title.clone()
    }

    fn new_step(&self, command: Option<String>) -> Step {
        Step { id: new_id("step"), session: self.session.clone(), command, exit_code: 0 }
    }

    /// Lists `step` as waiting, and returns the receiver of its reply.
    fn expect_reply(&self, step: &Step) -> oneshot::Receiver<Option<String>> {
        let (reply, receiver) = oneshot::channel();
        self.agent.0.lock().waiting.insert(step.id.clone(), WaitingStep { step: step.clone(), reply });
        receiver
    }
}
