//! Why a person's turn, provider call or upload is not admitted.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::TurnErrorKind;
use crate::store::StoreError;

/// Why something that a person asked for may not start.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum AdmissionError {
    /// Holds the provider's name. `allow` is the provider's setting that lists who may use it.
    #[error("you may not use the provider {0:?}. Ask an admin to add you to its `allow`")]
    NotAllowed(Arc<str>),
    #[error(
        "this conversation's owner has reached their storage limit of {limit_mib} MiB. Delete some conversations, \
         or ask an admin to raise the limit"
    )]
    StorageFull { limit_mib: u32 },
    #[error(transparent)]
    LimitExceeded(#[from] LimitExceeded),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A token budget or a limit on turns has been reached.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct LimitExceeded {
    /// `Quota` for a token budget, and `RateLimit` for a limit on turns.
    pub kind: TurnErrorKind,
    pub(super) message: String,
    /// How long to wait before trying again.
    pub wait: Duration,
}
