//! The channel that takes the verdict on a card to the agent, and brings back whether it arrived.
//! It carries only the verdict. Choosing who may decide, and storing the decision, are done in `relay`.

use tokio::sync::{mpsc, oneshot};

use crate::model::Verdict;
use crate::protocols::error::ProviderError;

/// What an agent is told about [`Verdict::Expired`], where its protocol can carry a reason.
pub const EXPIRED_REASON: &str =
    "Nobody decided on this request in time, so it expired. The user did not refuse it.";

/// Takes the verdict on one card to the agent. The channel closes when the agent no longer waits for a
/// verdict. Dropping the sender denies the card.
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
    /// Classifies the failure of the request that carried a verdict. Use it only if that request names its
    /// card: `Failed` invites a retry, and a retry that names no card could settle a different one.
    fn from(error: ProviderError) -> Self {
        match error.status {
            // Not Found, Conflict or Gone: the card is unknown, or already settled.
            Some(404 | 409 | 410) => Self::Gone,
            // Bad Request or Unprocessable Content: the verdict itself is at fault.
            Some(400 | 422) => Self::Invalid(error.message),
            _ => Self::Failed(error.message),
        }
    }
}
