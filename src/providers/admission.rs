//! The checks before any call: whether the person may use the provider, and whether their limits leave room.

use std::future::ready;
use std::sync::Arc;

use super::catalog::Catalog;
use super::provider::Provider;
use crate::accounts::{Accounts, AdmissionError, Admitting, estimate_tokens};
use crate::activity::Activity;
use crate::model::UserId;
use crate::store::Store;

/// The catalog of providers, with all that a call to one of them needs.
pub struct Providers {
    pub catalog: Catalog,
    pub(super) accounts: Arc<Accounts>,
    pub(super) store: Store,
    pub(super) activity: Arc<Activity>,
}

/// The most that a call can use. That much of the person's budget is held until the turn ends.
#[derive(Clone, Copy)]
pub struct CallSize {
    /// The size of the request: its text, and a fixed amount for each image or other embedded file.
    pub input_bytes: usize,
    /// The most tokens that the call can write. `None` stands for the provider's [`Provider::output_limit`].
    pub output_tokens: Option<u64>,
}

impl Providers {
    pub fn new(catalog: Catalog, accounts: Arc<Accounts>, store: Store, activity: Arc<Activity>) -> Self {
        Self { catalog, accounts, store, activity }
    }

    /// Whether the provider's `allow` list admits `user`. Someone who has been removed may use no provider.
    pub fn may_use(&self, user: &UserId, provider: &Provider) -> bool {
        self.accounts.users.person(user).is_some_and(|person| provider.allow.admits(&person))
    }

    /// Checks that `user` may use the provider of this name.
    ///
    /// A provider that is no longer configured passes the check. The call fails later, with the error that
    /// there is no such provider.
    pub fn check_use(&self, user: &UserId, provider: &str) -> Result<(), AdmissionError> {
        match self.catalog.get(provider) {
            Ok(provider) if !self.may_use(user, &provider) => {
                Err(AdmissionError::NotAllowed(provider.id.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Admits a turn of `user`, if they may use the provider and are within their limits.
    ///
    /// Measuring a request can be costly, so `size` runs only for a person who has a token budget.
    pub fn reserve(
        &self,
        user: &UserId,
        provider: &str,
        model: &str,
        size: impl FnOnce() -> CallSize,
    ) -> Admitting {
        if let Err(error) = self.check_use(user, provider) {
            return Box::pin(ready(Err(error)));
        }
        let Some(person) = self.accounts.users.person(user) else {
            return Box::pin(ready(Err(AdmissionError::NotAllowed(provider.into()))));
        };
        self.accounts.quotas.reserve(&person, provider, model, || {
            let size = size();
            let output_limit =
                || self.catalog.get(provider).map_or(0, |provider| provider.output_limit(model));
            estimate_tokens(size.input_bytes) + size.output_tokens.unwrap_or_else(output_limit)
        })
    }
}
