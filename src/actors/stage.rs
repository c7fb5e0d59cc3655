//! An arbiter for conversations, with its own actor for each provider.
//!
//! A pooled connection is driven by the arbiter that opened it, so stages share none.

use std::sync::{Arc, OnceLock};

use actix::prelude::*;
use indexmap::IndexMap;

use super::naming::Naming;
use super::provider::ProviderActor;
use super::{ChoiceError, Services, pace};
use crate::relay::Relay;

pub struct Stage {
    pub arbiter: ArbiterHandle,
    pub services: Arc<Services>,
    pub relay: Addr<Relay>,
    pub naming: Addr<Naming>,
    /// Each is started by its first call.
    providers: IndexMap<Arc<str>, OnceLock<Addr<ProviderActor>>>,
}

impl Stage {
    /// A thread for a stage. It is not an HTTP worker's, since those stop with the listener.
    pub fn arbiter() -> std::io::Result<Arbiter> {
        Arbiter::try_with_tokio_rt(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(pace::rest).build()
        })
    }

    pub fn new(
        arbiter: ArbiterHandle,
        services: Arc<Services>,
        relay: Addr<Relay>,
        naming: Addr<Naming>,
    ) -> Self {
        let providers =
            services.catalog.0.iter().map(|provider| (provider.id.clone(), OnceLock::new())).collect();
        Self { arbiter, services, relay, naming, providers }
    }

    /// Must be called on this stage's arbiter.
    pub fn provider(&self, id: &str) -> Result<Addr<ProviderActor>, ChoiceError> {
        let provider = self.services.catalog.get(id)?;
        let start = || ProviderActor::new(provider.clone(), self.services.clone()).start();
        Ok(self.providers[id].get_or_init(start).clone())
    }
}
