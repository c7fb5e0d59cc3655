//! People: who they are, the access tokens that they hold, and how much they may use.
//!
//! | Module | Job |
//! | --- | --- |
//! | `users` | People and their tokens. A `Credential` is the record of a valid token |
//! | `quotas` | Each person's spending and running turns. A `Budget` reports them beside the limits |
//! | `limit_check` | The rule for whether the limits leave room for one more turn |
//! | `reservation` | A turn's claim on those limits. `Admitting` is the future that grants or refuses one |
//! | `meter` | Counts or estimates the tokens of one provider call |
//! | `storage` | The limit on the size of a person's conversations |
//! | `error` | Why a turn or an upload is refused |

mod error;
mod limit_check;
mod meter;
mod quotas;
mod reservation;
mod storage;
mod users;

use std::sync::Arc;

pub use error::{AdmissionError, LimitExceeded};
pub use meter::{CallEnd, UsageMeter, estimate_tokens};
pub use quotas::{Budget, Quotas, today};
pub use reservation::{Admitting, UsageReservation};
pub use storage::StorageQuotas;
pub use users::{Credential, NewUser, UserError, Users};

use crate::model::{Limits, UserId};
use crate::notify::Peers;
use crate::store::{Store, StoreError};

/// Every person's account, held in memory and kept in step with the store.
pub struct Accounts {
    pub users: Users,
    /// Token budgets, and limits on turns.
    pub quotas: Arc<Quotas>,
    pub storage: StorageQuotas,
}

impl Accounts {
    /// Reads all accounts from the store. `owner_token` is the server's own token, which signs in the server's
    /// owner.
    /// `peers` tells a cluster's other nodes of each change. `limits` are those of the config file.
    pub async fn load(
        store: &Store,
        peers: Peers,
        owner_token: &str,
        limits: Limits,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            users: Users::load(store.clone(), peers, owner_token).await?,
            quotas: Quotas::load(store.clone(), limits).await?,
            storage: StorageQuotas::new(store.clone()),
        })
    }

    /// Checks that a conversation's `owner` has any storage left.
    ///
    /// The size of the coming write is not checked, so one write can take them past the limit. The next is refused.
    pub async fn check_storage(&self, owner: &UserId) -> Result<(), AdmissionError> {
        let limit_mib = match self.users.person(owner) {
            Some(person) => self.quotas.limits.allowance_for(&person).storage_mib,
            // The person has been removed.
            None => self.quotas.limits.general_storage_mib(owner),
        };
        match limit_mib {
            Some(limit_mib) => self.storage.check(owner, limit_mib).await,
            None => Ok(()),
        }
    }
}
