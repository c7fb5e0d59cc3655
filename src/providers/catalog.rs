//! The providers that can be chosen, by name.

use std::sync::Arc;

use parking_lot::RwLock;

use super::error::ChoiceError;
use super::provider::Provider;

/// All providers in order: the configured providers and assistants, then those added through the API.
pub struct Catalog(RwLock<Arc<[Arc<Provider>]>>);

impl Catalog {
    pub fn new(providers: Vec<Arc<Provider>>) -> Self {
        Self(RwLock::new(providers.into()))
    }

    /// A snapshot of the catalog, which later changes do not affect.
    pub fn all(&self) -> Arc<[Arc<Provider>]> {
        self.0.read().clone()
    }

    pub fn get(&self, id: &str) -> Result<Arc<Provider>, ChoiceError> {
        let all = self.0.read();
        if let Some(provider) = all.iter().find(|provider| *provider.id == *id) {
            return Ok(provider.clone());
        }
        let known: Vec<_> = all.iter().map(|provider| provider.id.clone()).collect();
        Err(ChoiceError::unknown_provider(id, &known))
    }

    /// Removes the provider `id`, and appends `new` if there is one. Running calls keep the old provider.
    pub fn replace(&self, id: &str, new: Option<Provider>) {
        let mut all = self.0.write();
        let others = all.iter().filter(|other| *other.id != *id).cloned();
        *all = others.chain(new.map(Arc::new)).collect();
    }
}
