//! What a person hears back after replying to a card.

use serde::{Deserialize, Serialize};

use crate::model::{Decision, Settlement, TurnId};
use crate::store::StoreError;

/// How a reply settled its card, and the turn that the reply started, if any. A reply starts a turn when its question
/// stayed open after the turn that asked it had ended.
pub type ReplyResult = Result<(Settlement, Option<TurnId>), ReplyError>;

/// Why a person's reply to a card did not take effect. The messages call a card a request, and a reply an answer.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum ReplyError {
    /// The card does not exist, or this person may not know of it.
    #[error("there is no such request")]
    Unknown,
    /// Another decision came first.
    #[error("this request was already {}", describe(.0))]
    Settled(Box<Decision>),
    /// The reply does not fit the card. The text says what would.
    #[error("{0}")]
    Invalid(String),
    /// The card is still open. The text says what went wrong.
    #[error("the answer did not reach the agent, and the request still waits. Answer it again. {0}")]
    Undelivered(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The outcome and who chose it, such as "denied by ana".
fn describe(decision: &Decision) -> String {
    let outcome = decision.outcome.describe();
    match &decision.by {
        Some(person) => format!("{outcome} by {}", person.as_str()),
        None => outcome.to_owned(),
    }
}
