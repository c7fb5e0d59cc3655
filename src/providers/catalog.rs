//! The providers that can be chosen.

use std::sync::Arc;

use parking_lot::RwLock;

use super::provider::Provider;
use crate::model::{TurnError, shorten};

/// The configured providers and assistants, then those added through the API.
pub struct Catalog(RwLock<Arc<[Arc<Provider>]>>);

#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error("there is no provider {wanted:?}. Choose one of: {known}")]
    UnknownProvider { wanted: String, known: String },
    #[error("provider {provider:?} has no model {wanted:?}. Choose one of: {known}")]
    UnknownModel { provider: Arc<str>, wanted: String, known: String },
    #[error("provider {0:?} lists no models. Name a `model`, or set `models` in its configuration")]
    NoModels(Arc<str>),
    #[error("cannot ask provider {0:?} for its models. {1}")]
    Unlisted(Arc<str>, TurnError),
}

impl Catalog {
    pub fn new(providers: Vec<Arc<Provider>>) -> Self {
        Self(RwLock::new(providers.into()))
    }

    pub fn all(&self) -> Arc<[Arc<Provider>]> {
        self.0.read().clone()
    }

    pub fn get(&self, id: &str) -> Result<Arc<Provider>, ChoiceError> {
        let all = self.0.read();
        all.iter().find(|provider| *provider.id == *id).cloned().ok_or_else(|| ChoiceError::UnknownProvider {
            wanted: shorten(id, 100),
            known: some_of(all.iter().map(|provider| &provider.id)),
        })
    }

    /// Calls in flight go on with the one that they have.
    pub fn replace(&self, id: &str, new: Option<Provider>) {
        let mut all = self.0.write();
        *all = all.iter().filter(|other| *other.id != *id).cloned().chain(new.map(Arc::new)).collect();
    }
}

pub(super) fn some_of<'a>(names: impl Iterator<Item = &'a Arc<str>>) -> String {
    shorten(&names.map(|name| &**name).collect::<Vec<_>>().join(", "), 500)
}
