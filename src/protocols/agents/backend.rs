//! What the rest of the server sees of an agent besides its turns: its settings, and the upkeep of its
//! sessions. Errors that cross this boundary have been redacted.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use crate::model::{Session, TurnError};
use crate::protocols::http::Client;

/// The model name that stands for whatever model the agent is set up with.
pub const DEFAULT_MODEL: &str = "default";

/// The result of asking an agent to set a session's title.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TitleResult {
    /// The agent took the title or rejected it. Either way, asking again is of no use.
    Replied,
    /// No response came, so the request is worth repeating.
    Unreachable,
}

/// The operator's settings for one agent.
#[derive(Clone, Copy)]
pub struct AgentOptions {
    /// How long the agent may send nothing before its turn fails.
    pub silence: Duration,
    /// How long a card waits for a person. `None` leaves that to the protocol's default.
    pub approval: Option<Duration>,
    /// The operator accepts that this agent runs commands without asking.
    pub unattended: bool,
}

/// The operations on an agent other than running a turn.
pub trait AgentBackend {
    /// Checks the agent's address and API key without sending a prompt.
    fn health<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<(), TurnError>>;

    /// Sets the title that the agent's own interface shows for `session`.
    fn title<'a>(
        &'a self,
        http: &'a Client,
        session: &'a str,
        title: &'a str,
    ) -> LocalBoxFuture<'a, TitleResult>;

    /// Stops the run that a crash left behind, and denies that run's open cards.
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
