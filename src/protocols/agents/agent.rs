//! The trait that each agent protocol implements. It holds only what differs between protocols; the order
//! in which its methods are called is decided in `driver`.

use super::attempt::AttemptError;
use super::decision::Undelivered;
use super::turn::Turn;
use crate::model::{Capabilities, Session, Stop, Verdict};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Error as HttpError};

/// One agent protocol. For each turn the driver calls `open`, then `prompt`, then `follow`.
pub trait Agent: Send + Sync + 'static {
    /// The protocol's state for one turn, from `open` until the turn ends. `follow` and `deliver_verdict`
    /// use it concurrently.
    type Run;

    /// What the agent accepts, and how long it waits for a decision.
    const CAPABILITIES: Capabilities = Capabilities::AGENT;

    /// Builds an HTTP client that suits this agent.
    fn client(&self) -> Result<Client, HttpError>;

    /// Returns `text` with this provider's secrets removed.
    fn redact(&self, text: &str) -> String;

    /// Checks the agent's address and API key without sending a prompt.
    async fn health(&self, http: &Client) -> Result<(), ProviderError>;

    /// Lists the models that a user may choose instead of the agent's default.
    async fn models(&self, _: &Client) -> Result<Vec<String>, ProviderError> {
        Ok(Vec::new())
    }

    /// Resumes the turn's session, or creates one. It sends no prompt, and may be dropped at any point.
    async fn open(&self, turn: &Turn) -> Result<Self::Run, AttemptError>;

    /// Sends the prompt. The future is never dropped early, so that `stop` knows what there is to stop.
    async fn prompt(&self, run: &Self::Run, turn: &Turn) -> Result<(), AttemptError>;

    /// Reports the agent's output to `turn`, until the agent says that it is done. [`Stop`] is why it ended.
    async fn follow(&self, run: &Self::Run, turn: &Turn) -> Result<Stop, AttemptError>;

    /// Delivers the verdict on the card that `follow` showed under `id`. It must settle no other card.
    /// [`Verdict::Expired`], for a card that nobody decided in time, is a denial. If the protocol carries a reason,
    /// send `decision::EXPIRED_REASON`.
    async fn deliver_verdict(
        &self,
        run: &Self::Run,
        turn: &Turn,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered>;

    /// Stops the session's run and denies its open cards. `run` is `None` if the run was started by
    /// an earlier turn, perhaps before a restart.
    async fn stop(
        &self,
        http: &Client,
        session: &Session,
        run: Option<&Self::Run>,
    ) -> Result<(), ProviderError>;

    /// Sets the title that the agent's own interface shows for `session`.
    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError>;

    /// Deletes the session, as far as the agent allows.
    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError>;

    /// Ends any child processes.
    async fn close(&self) {}
}
