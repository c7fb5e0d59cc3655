//! The channel that takes the verdict on a card to the agent, and brings back whether it arrived.
//! Who may decide is the relay's business.

use tokio::sync::{mpsc, oneshot};

use crate::model::Verdict;
use crate::protocols::error::ProviderError;

/// What an agent is told about [`Verdict::Expired`], where its protocol can carry a reason.
pub const EXPIRED_REASON: &str =
    "Nobody decided on this request in time, so it expired. The user did not refuse it.";

/// Takes the verdict on one card to the agent. It closes when the agent no longer waits for a verdict.
/// Dropping it denies the card.
pub type VerdictSender = mpsc::Sender<VerdictDelivery>;

/// One attempt to deliver a verdict.
pub struct VerdictDelivery {
    pub verdict: Verdict,
    /// Receives whether the agent took the verdict.
    pub receipt: oneshot::Sender<Result<(), Undelivered>>,
}

/// Why the agent did not take a verdict.
#[derive(Debug, PartialEq)]
pub enum Undelivered {
    /// The agent no longer waits for a verdict.
    Gone,
    /// The agent rejected this verdict, but may take another.
    Invalid(String),
    /// The verdict did not arrive, and trying again is safe.
    Failed(String),
}

impl From<ProviderError> for Undelivered {
    /// Classifies the failure of a request that names the card it settles. Only such a request is safe to
    /// repeat, since the repeat cannot settle another card.
    fn from(error: ProviderError) -> Self {
        match error.status {
            Some(404 | 409 | 410) => Self::Gone,
            Some(400 | 422) => Self::Invalid(error.message),
            _ => Self::Failed(error.message),
        }
    }
}
