//! One simulated agent, which each module here presents in its own protocol.

pub mod acp;
pub mod bridge;
pub mod hermes;
pub mod opencode;
pub mod squilla;

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use ulid::Ulid;

use crate::model::{Channel, Role, Usage};
use crate::protocols::sim::{Ending, Script, SimulatedError};

const TOOL: &str = "shell";
const QUESTION: &str = "Which colour?";
const COLOURS: [&str; 2] = ["red", "blue"];

/// What the agent does, in order. `Ended` is always the last.
pub enum Act {
    Token(Channel, String),
    ToolStarted(Step),
    Approval(Step),
    ToolEnded(Step, bool),
    Question(Step),
    Ended(End),
}

/// A tool call or a question.
#[derive(Clone)]
pub struct Step {
    pub id: String,
    pub session: String,
    /// `None` for a question.
    pub command: Option<String>,
}

#[derive(Clone)]
pub enum End {
    Done {
        text: String,
        usage: Usage,
        cut_short: bool,
    },
    Failed(String),
    Cancelled,
    /// The connection is to break, where the protocol has one to a turn.
    Cut,
}

impl From<SimulatedError> for End {
    fn from(SimulatedError { status, code, message }: SimulatedError) -> Self {
        Self::Failed(format!("HTTP {status}: {code}: {message}"))
    }
}

#[derive(Default)]
pub struct Agent(Mutex<State>);

#[derive(Default)]
struct State {
    sessions: HashMap<String, Session>,
    /// Oldest first. A reply of `None` refuses.
    waiting: IndexMap<String, (Step, oneshot::Sender<Option<String>>)>,
}

#[derive(Default)]
struct Session {
    turns: u32,
    title: Option<String>,
    run: Option<CancellationToken>,
}

pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", Ulid::generate())
}

impl Agent {
    /// Does nothing to a session that exists.
    pub fn create(&self, session: String) -> String {
        self.0.lock().sessions.entry(session.clone()).or_default();
        session
    }

    pub fn forget(&self, session: &str) -> bool {
        self.0.lock().sessions.remove(session).is_some()
    }

    pub fn knows(&self, session: &str) -> bool {
        self.0.lock().sessions.contains_key(session)
    }

    pub fn busy_sessions(&self) -> Vec<String> {
        self.0
            .lock()
            .sessions
            .iter()
            .filter(|(_, session)| session.run.is_some())
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// `false` for an unknown session.
    pub fn set_title(&self, session: &str, title: &Value) -> bool {
        self.0
            .lock()
            .sessions
            .get_mut(session)
            .map(|session| session.title = title.as_str().map(Into::into))
            .is_some()
    }

    pub fn waiting(&self) -> Vec<Step> {
        self.0.lock().waiting.values().map(|(step, _)| step.clone()).collect()
    }

    /// Allows or answers with `Some`, and refuses with `None`. Returns the step, if it was waiting.
    pub fn reply(&self, id: &str, reply: Option<String>) -> Option<Step> {
        let (step, waiter) = self.0.lock().waiting.shift_remove(id)?;
        waiter.send(reply).ok().map(|()| step)
    }

    pub fn stop(&self, session: &str) -> bool {
        self.0
            .lock()
            .sessions
            .get(session)
            .and_then(|session| session.run.as_ref())
            .map(CancellationToken::cancel)
            .is_some()
    }

    /// The run goes on even if nobody reads its acts.
    pub fn run(self: &Arc<Self>, session: &str, prompt: &str) -> mpsc::Receiver<Act> {
        let ((acts, receiver), stop) = (mpsc::channel(64), CancellationToken::new());
        let turn = {
            let mut state = self.0.lock();
            let session = state.sessions.entry(session.to_owned()).or_default();
            (session.turns, session.run) = (session.turns + 1, Some(stop.clone()));
            session.turns
        };
        let (agent, session, script) =
            (self.clone(), session.to_owned(), Script::new(&[(Role::User, prompt)], None));
        tokio::spawn(async move {
            let end = match script {
                Ok(script) => stop
                    .run_until_cancelled(agent.perform(&session, turn, script, &acts))
                    .await
                    .unwrap_or(End::Cancelled),
                Err(refusal) => refusal.into(),
            };
            agent.finish(&session);
            let _ = acts.send(Act::Ended(end)).await;
        });
        receiver
    }

    fn finish(&self, session: &str) {
        let mut state = self.0.lock();
        state.waiting.retain(|_, (step, _)| step.session != session);
        state.sessions.entry(session.to_owned()).or_default().run = None;
    }

    async fn perform(&self, session: &str, turn: u32, script: Script, acts: &mpsc::Sender<Act>) -> End {
        let act = async |act| drop(acts.send(act).await);
        let step = |command| Step { id: new_id("step"), session: session.to_owned(), command };
        let wait_for = |step: &Step| {
            let (waiter, reply) = oneshot::channel();
            self.0.lock().waiting.insert(step.id.clone(), (step.clone(), waiter));
            reply
        };
        let title = self.0.lock().sessions.get(session).and_then(|session| session.title.clone());
        let mut text = match script.is_greeting() {
            true => format!("Turn {turn} of session “{}”. ", title.unwrap_or_default()),
            false => String::new(),
        };
        for number in 1..=script.deeds.tools {
            let tool = step(Some(format!("echo {number}")));
            act(Act::ToolStarted(tool.clone())).await;
            act(Act::ToolEnded(tool, true)).await;
        }
        // All are asked before any is answered, as when a model calls tools in parallel.
        let mut asked = Vec::new();
        for number in 1..=script.deeds.approvals {
            let tool = step(Some(format!("rm scratch-{number}")));
            asked.push((number, tool.clone(), wait_for(&tool)));
            act(Act::ToolStarted(tool.clone())).await;
            act(Act::Approval(tool)).await;
        }
        for (number, tool, reply) in asked {
            let allowed = reply.await.is_ok_and(|reply| reply.is_some());
            text += &format!("Command {number} was {}. ", if allowed { "allowed" } else { "denied" });
            act(Act::ToolEnded(tool, allowed)).await;
        }
        for _ in 0..script.deeds.questions {
            let question = step(None);
            let reply = wait_for(&question);
            act(Act::Question(question)).await;
            text += &reply
                .await
                .ok()
                .flatten()
                .map_or("No answer came. ".into(), |answer| format!("You chose {answer}. "));
        }

        let (mut tokens, mut report) = (pin!(script.play()), text.clone());
        while let Some((channel, token)) = tokens.next().await {
            let lead = if channel == Channel::Text { std::mem::take(&mut report) } else { String::new() };
            text += if channel == Channel::Text { &token } else { "" };
            act(Act::Token(channel, lead + &token)).await;
        }
        match script.ending {
            Ending::Done | Ending::Length => {
                End::Done { text, usage: script.usage, cut_short: script.ending == Ending::Length }
            }
            Ending::Error(refusal) => refusal.into(),
            Ending::Filtered => End::Failed("content_filter".into()),
            Ending::Cut | Ending::Stall => End::Cut,
        }
    }
}

fn acts(mut receiver: mpsc::Receiver<Act>) -> impl Stream<Item = Act> {
    futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))
}

fn sse(events: impl Stream<Item = Value> + 'static) -> HttpResponse {
    let frames = events.map(|event| Ok::<_, Infallible>(Bytes::from(format!("data: {event}\n\n"))));
    HttpResponse::Ok().content_type("text/event-stream").streaming(frames)
}
