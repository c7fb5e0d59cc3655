//! The providers that this server offers: their models and health, and who may call them.

mod added;
mod catalog;
mod provider;
mod slots;

use std::sync::Arc;

pub use added::{AddError, AddedProviders, ProviderChange};
pub use catalog::{Catalog, ChoiceError};
pub use provider::{Provider, ProviderLoad, ProviderPermit};

use crate::accounts::{Accounts, AdmissionError, Admitting};
use crate::model::UserId;

/// The catalog of providers, and the checks that stand before every call to one of them.
pub struct Providers {
    pub catalog: Catalog,
    accounts: Arc<Accounts>,
}

impl Providers {
    pub fn new(catalog: Catalog, accounts: Arc<Accounts>) -> Self {
        Self { catalog, accounts }
    }

    /// Someone who has been removed may use nothing.
    pub fn may_use(&self, user: &UserId, provider: &Provider) -> bool {
        self.accounts.users.person(user).is_some_and(|person| provider.allow.admits(&person))
    }

    /// Checks that `user` may use the provider and is within their limits. `size` is as for [`Quotas::admit`].
    pub fn admit(
        &self,
        user: &UserId,
        provider: &str,
        model: &str,
        size: impl FnOnce() -> (usize, u64),
    ) -> Admitting {
        let person = self.check_use(user, provider).and_then(|()| {
            self.accounts.users.person(user).ok_or_else(|| AdmissionError::NotAllowed(provider.into()))
        });
        match person {
            Ok(person) => self.accounts.quotas.admit(&person, provider, model, size),
            Err(error) => Box::pin(std::future::ready(Err(error))),
        }
    }

    /// A provider that is no longer configured passes this check. The call to it then fails with that reason.
    pub fn check_use(&self, user: &UserId, provider: &str) -> Result<(), AdmissionError> {
        match self.catalog.get(provider) {
            Ok(provider) if !self.may_use(user, &provider) => {
                Err(AdmissionError::NotAllowed(provider.id.clone()))
            }
            _ => Ok(()),
        }
    }
}
