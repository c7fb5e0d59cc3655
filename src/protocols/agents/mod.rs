//! The skeleton that the agent protocols share. An agent runs commands, so the order matters:
//!
//! 1. The session is opened, and any run that an earlier turn left behind is stopped.
//! 2. The session is stored, marked as running. Only then is the prompt sent.
//! 3. A prompt is sent again only if the agent has certainly not taken it.
//! 4. Unless the agent itself says that the turn is over, it is told to stop.
//! 5. A step that breaks the approval policy (see `watch`) stops the run and fails the turn.

pub mod acp;
mod asks;
pub mod bridge;
pub mod hermes;
mod http;
mod inbox;
pub mod opencode;
mod rpc;
mod session_locks;
pub mod squilla;
mod turn;
mod watch;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, LocalBoxFuture};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use asks::preview;
pub use http::{EventStream, Rest};
pub use inbox::{Inbox, Post, inbox};
pub use rpc::Calls;
pub use turn::Turn;

use super::error::{ProviderError, Retry};
use super::http::{Client, Error as HttpError};
use super::llm::negotiate::Retries;
use super::{Backend, CallOptions, Sink};
use crate::model::{
    Capabilities, Outcome, ProviderRequest, Session, StatusUpdate, Stop, TurnError, TurnErrorKind, Verdict,
};
use session_locks::SessionLocks;

/// Stands for whatever model the agent is set up with.
pub const DEFAULT_MODEL: &str = "default";
/// The most that one request to an agent may take, other than the turn itself.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a turn keeps trying to find an agent that it has lost touch with.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(30);
pub const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// Takes a verdict to the agent. It closes when the agent no longer waits for one.
pub type DecisionSender = mpsc::Sender<DecisionDelivery>;

pub struct DecisionDelivery {
    pub verdict: Verdict,
    pub receipt: oneshot::Sender<Result<(), Undelivered>>,
}

#[derive(Debug, PartialEq)]
pub enum Undelivered {
    /// The agent no longer waits for it.
    Gone,
    /// The agent would not take this answer, but may take another.
    Invalid(String),
    /// It did not arrive, and trying again is safe.
    Failed(String),
}

/// How a request for a title went. A refusal is a reply too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Titled {
    Replied,
    Unreachable,
}

/// What the operator has set for one agent.
#[derive(Clone, Copy)]
pub struct AgentOptions {
    pub silence: Duration,
    pub approval: Option<Duration>,
    /// The operator accepts that this agent runs commands without asking.
    pub unattended: bool,
}

/// What an agent can do besides take a turn.
pub trait AgentBackend {
    /// Checks the address and the key without sending a prompt.
    fn health<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<(), TurnError>>;

    fn title<'a>(&'a self, http: &'a Client, session: &'a str, title: &'a str) -> LocalBoxFuture<'a, Titled>;

    /// Stops the run that a crash left behind, and denies what it was asking.
    fn abandon<'a>(&'a self, http: &'a Client, session: &'a Session) -> LocalBoxFuture<'a, ()>;

    /// Deletes a session, as far as the agent allows.
    fn forget<'a>(
        &'a self,
        http: &'a Client,
        session: &'a Session,
    ) -> LocalBoxFuture<'a, Result<(), TurnError>>;

    /// Ends any child processes.
    fn close(&self) -> LocalBoxFuture<'_, ()>;
}

/// Why a turn did not get the agent's own ending.
#[derive(Debug)]
pub(super) enum AttemptError {
    /// The agent does not know the session, and so has not taken the prompt.
    SessionLost,
    /// The agent has certainly not taken the prompt.
    NotTaken(ProviderError),
    /// The agent ended the turn with this error, and has stopped.
    Reported(ProviderError),
    /// The agent may be at work.
    Broken(ProviderError),
}

impl From<ProviderError> for AttemptError {
    fn from(fault: ProviderError) -> Self {
        Self::Broken(fault)
    }
}

impl AttemptError {
    /// For a failed request that carried a prompt. Only a refusal or a failure to connect is certain.
    pub fn of_prompt(fault: ProviderError) -> Self {
        match fault.status {
            Some(status @ 400..500) if status != 408 => Self::NotTaken(fault),
            None if fault.unsent => Self::NotTaken(fault),
            _ => Self::Broken(fault),
        }
    }
}

impl From<ProviderError> for Undelivered {
    /// For a request that names what it answers, so that a repeat can settle nothing else.
    fn from(fault: ProviderError) -> Self {
        match fault.status {
            Some(404 | 409 | 410) => Self::Gone,
            Some(400 | 422) => Self::Invalid(fault.message),
            _ => Self::Failed(fault.message),
        }
    }
}

/// All that is particular to one agent protocol.
pub(super) trait Agent: Send + Sync + 'static {
    /// What one turn holds, from `open` until its end. `follow` and `answer` share it at once.
    type Run;

    const TRAITS: Capabilities = Capabilities::AGENT;

    fn client(&self) -> Result<Client, HttpError>;

    fn redact(&self, text: &str) -> String;

    async fn health(&self, http: &Client) -> Result<(), ProviderError>;

    async fn models(&self, _: &Client) -> Result<Vec<String>, ProviderError> {
        Ok(Vec::new())
    }

    /// Takes up the turn's session, or makes one. Sends no prompt, and may be dropped at any point.
    async fn open(&self, turn: &Turn) -> Result<Self::Run, AttemptError>;

    /// Sends the prompt. It is never dropped, so that `stop` knows what there is to stop.
    async fn prompt(&self, run: &Self::Run, turn: &Turn) -> Result<(), AttemptError>;

    /// Reports the agent's output to `turn`, until the agent says that it is done.
    async fn follow(&self, run: &Self::Run, turn: &Turn) -> Result<Stop, AttemptError>;

    /// Settles the request that `follow` asked under `id`, and no other.
    async fn answer(
        &self,
        run: &Self::Run,
        turn: &Turn,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered>;

    /// Stops the session's run and denies whatever it waits for. There is no `run` after a restart.
    async fn stop(
        &self,
        http: &Client,
        session: &Session,
        run: Option<&Self::Run>,
    ) -> Result<(), ProviderError>;

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError>;

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError>;

    async fn close(&self) {}
}

/// Makes a backend of an agent protocol.
pub(super) struct AgentDriver<A> {
    agent: A,
    options: AgentOptions,
    session_locks: SessionLocks,
}

impl<A: Agent> AgentDriver<A> {
    pub fn boxed(agent: A, options: AgentOptions) -> Box<dyn Backend> {
        Box::new(Self { agent, options, session_locks: SessionLocks::default() })
    }

    fn show(&self, fault: &ProviderError) -> TurnError {
        fault.shown(|text| self.agent.redact(text))
    }

    async fn run(
        &self,
        turn: &Turn<'_>,
        policy: CallOptions,
        stop: &CancellationToken,
    ) -> Result<Stop, ProviderError> {
        let (mut retries, mut replaced) = (Retries::new(policy), false);
        loop {
            let mut fault = match self.attempt(turn, stop).await {
                Ok(stop) => return Ok(stop),
                Err(AttemptError::Reported(fault) | AttemptError::Broken(fault)) => return Err(fault),
                Err(AttemptError::NotTaken(fault)) => fault,
                Err(AttemptError::SessionLost) if policy.asks_once => {
                    return Err(ProviderError::new(
                        TurnErrorKind::Upstream,
                        "The agent no longer has the session",
                    ));
                }
                Err(AttemptError::SessionLost) if std::mem::replace(&mut replaced, true) => {
                    return Err(ProviderError::new(
                        TurnErrorKind::Upstream,
                        "The agent lost the session that it had just made",
                    ));
                }
                Err(AttemptError::SessionLost) => {
                    turn.status_update(session_lost());
                    turn.forget_session();
                    continue;
                }
            };
            let Some((wait, status_update)) = retries.next(&mut fault, |fault| self.show(fault)) else {
                return Err(fault);
            };
            turn.status_update(status_update);
            if stop.run_until_cancelled(tokio::time::sleep(wait)).await.is_none() {
                return Ok(Stop::Aborted);
            }
        }
    }

    async fn attempt(&self, turn: &Turn<'_>, stop: &CancellationToken) -> Result<Stop, AttemptError> {
        // A turn that was cancelled may still be stopping its run, which must not hit this one.
        let opening = async {
            let known = turn.session();
            let lane = self.session_locks.enter(known.as_ref()).await;
            if let Some(left_behind) = known.as_ref().filter(|session| session.run.is_some()) {
                self.stop(turn.http, left_behind, None).await.map_err(AttemptError::NotTaken)?;
            }
            let run = self.agent.open(turn).await.map_err(|trouble| match trouble {
                AttemptError::Broken(fault) => AttemptError::NotTaken(fault),
                other => other,
            })?;
            let is_new = known.is_none_or(|known| known.id != turn.session_id());
            let lane = if is_new { self.session_locks.enter(turn.session().as_ref()).await } else { lane };
            turn.mark_running("").await?;
            Ok::<_, AttemptError>((lane, run))
        };
        let Some(opened) = stop.run_until_cancelled(opening).await else { return Ok(Stop::Aborted) };
        let (_lane, run) = opened?;

        let following = async {
            let ended = match self.agent.prompt(&run, turn).await {
                Ok(()) => tokio::select! {
                    biased;
                    () = stop.cancelled() => None,
                    ended = self.agent.follow(&run, turn) => Some(ended),
                    () = turn.policy_broken() => None,
                    fault = turn.overdue() => Some(Err(fault.into())),
                },
                Err(trouble) => Some(Err(trouble)),
            };
            turn.close();
            let breach = turn.record_breach(matches!(ended, Some(Ok(stop)) if stop != Stop::Aborted));
            match &ended {
                None | Some(Err(AttemptError::Broken(_))) => {
                    match self.stop(turn.http, &turn.session().unwrap_or_default(), Some(&run)).await {
                        Ok(()) => turn.mark_idle(false).await,
                        Err(fault) => {
                            tracing::warn!(error = %self.show(&fault), "the agent may still be running; the next turn stops it")
                        }
                    }
                }
                Some(Err(AttemptError::SessionLost)) => {}
                Some(ended) => turn.mark_idle(ended.is_ok()).await,
            }
            if let Some((fault, recorded)) = breach {
                recorded.await;
                return Err(AttemptError::Reported(fault));
            }
            ended.unwrap_or(Ok(Stop::Aborted))
        };
        // An answer in flight is seen through even if the turn ends first, so that its record is true.
        let answering = async {
            while let Some((id, delivery)) = turn.next_parcel().await {
                let Some(DecisionDelivery { verdict, receipt }) = delivery else {
                    let _ = self.agent.answer(&run, turn, &id, Verdict::Deny).await;
                    continue;
                };
                let delivered = self.agent.answer(&run, turn, &id, verdict).await;
                if let Ok(()) | Err(Undelivered::Gone) = delivered {
                    turn.withdraw(&id);
                }
                let _ = receipt.send(delivered.map_err(|undelivered| match undelivered {
                    Undelivered::Gone => Undelivered::Gone,
                    Undelivered::Invalid(why) => Undelivered::Invalid(self.agent.redact(&why)),
                    Undelivered::Failed(why) => Undelivered::Failed(self.agent.redact(&why)),
                }));
            }
        };
        turn.begin();
        future::join(following, answering).await.0
    }

    async fn stop(
        &self,
        http: &Client,
        session: &Session,
        run: Option<&A::Run>,
    ) -> Result<(), ProviderError> {
        let late = || ProviderError {
            retry: Retry::Never,
            ..ProviderError::new(TurnErrorKind::Network, "The agent did not stop its last run")
        };
        timeout(STOP_TIMEOUT, self.agent.stop(http, session, run)).await.map_err(|_| late())?
    }
}

impl<A: Agent> Backend for AgentDriver<A> {
    fn client(&self) -> Result<Client, HttpError> {
        self.agent.client()
    }

    fn capabilities(&self) -> Capabilities {
        A::TRAITS
    }

    fn agent(&self) -> Option<&dyn AgentBackend> {
        Some(self)
    }

    fn call<'a>(
        &'a self,
        http: &'a Client,
        request: &'a ProviderRequest,
        policy: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome> {
        Box::pin(async move {
            let stop = sink.stop_signal();
            let turn = Turn::new(http, request, sink, A::TRAITS, self.options);
            let end = self.run(&turn, policy, &stop).await;
            let overflow = end.as_ref().err().and_then(super::llm::correction::overflow);
            Outcome { overflow, ..turn.into_outcome(end.map_err(|fault| self.show(&fault))) }
        })
    }

    fn models<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        Box::pin(async move {
            let others = self.agent.models(http).await.map_err(|fault| self.show(&fault))?;
            Ok((!others.is_empty()).then(|| [vec![DEFAULT_MODEL.to_owned()], others].concat()))
        })
    }
}

impl<A: Agent> AgentBackend for AgentDriver<A> {
    fn health<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<(), TurnError>> {
        self.agent.health(http).map(|health| health.map_err(|fault| self.show(&fault))).boxed_local()
    }

    fn title<'a>(&'a self, http: &'a Client, session: &'a str, title: &'a str) -> LocalBoxFuture<'a, Titled> {
        Box::pin(async move {
            match self.agent.title(http, session, title).await {
                Err(fault) if fault.is_transport() => Titled::Unreachable,
                refused => {
                    refused.unwrap_or_else(
                        |f| tracing::info!(error = %self.show(&f), "the agent refused a title"),
                    );
                    Titled::Replied
                }
            }
        })
    }

    fn abandon<'a>(&'a self, http: &'a Client, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let _lane = self.session_locks.enter(Some(session)).await;
            if let Err(fault) = self.stop(http, session, None).await {
                tracing::warn!(error = %self.show(&fault), "a run left behind could not be stopped; the next turn stops it");
            }
        })
    }

    fn forget<'a>(
        &'a self,
        http: &'a Client,
        session: &'a Session,
    ) -> LocalBoxFuture<'a, Result<(), TurnError>> {
        Box::pin(async move {
            // A run that is still going, or being stopped, would write the session again.
            let _lane = self.session_locks.enter(Some(session)).await;
            if session.run.is_some()
                && let Err(fault) = self.stop(http, session, None).await
            {
                tracing::warn!(error = %self.show(&fault), "a run could not be stopped before its session was deleted");
            }
            self.agent.forget(http, session).await.map_err(|fault| self.show(&fault))
        })
    }

    fn close(&self) -> LocalBoxFuture<'_, ()> {
        self.agent.close().boxed_local()
    }
}

pub(super) fn session_lost() -> StatusUpdate {
    StatusUpdate::Notice(
        "The agent no longer has this conversation's session. A new one starts, without its memory.".into(),
    )
}

/// A shell command. Its words come from the agent, so each is quoted.
pub(super) fn shell(words: &[&str]) -> Option<String> {
    shlex::try_join(words.iter().copied()).ok()
}

/// How the coding agents behind the Bridge and ACP reopen a session, by a name that mentions them.
pub(super) fn resume_command(agent: &str, session: &str) -> Option<String> {
    const COMMANDS: [[&str; 2]; 5] = [
        ["codex", "resume"],
        ["claude", "--resume"],
        ["gemini", "--resume"],
        ["opencode", "--session"],
        ["pi", "--session-id"],
    ];
    let [program, flag] = COMMANDS.into_iter().find(|[program, _]| mentions(agent, program))?;
    shell(&[program, flag, session])
}

pub(super) fn mentions(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric()).any(|own| own.eq_ignore_ascii_case(word))
}

/// Keeps trying for as long as only the connection fails.
pub(super) async fn patiently<T>(
    attempt: impl AsyncFn() -> Result<T, ProviderError>,
) -> Result<T, ProviderError> {
    let began = tokio::time::Instant::now();
    loop {
        match attempt().await {
            Err(fault) if fault.retry != Retry::Never && began.elapsed() < RECONNECT_PATIENCE => {
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
            result => return result,
        }
    }
}
