//! An arbiter for conversations, with its own actor for each provider.
//!
//! A pooled connection is driven by the arbiter that opened it, so stages share none.

use std::collections::HashMap;
use std::sync::Arc;

use actix::prelude::*;
use parking_lot::Mutex;

use super::naming::Naming;
use super::provider::ProviderActor;
use super::{ChoiceError, Provider, Services, pace};
use crate::relay::Relay;

pub struct Stage {
    pub arbiter: ArbiterHandle,
    pub services: Arc<Services>,
    pub relay: Addr<Relay>,
    pub naming: Addr<Naming>,
    /// Each is started by its first call, and again once its provider has been changed.
    providers: Mutex<HashMap<Arc<str>, Served>>,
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
        Self { arbiter, services, relay, naming, providers: Mutex::default() }
    }

    /// Must be called on this stage's arbiter.
    pub fn provider(&self, id: &str) -> Result<Addr<ProviderActor>, ChoiceError> {
        let provider = self.services.catalog.get(id)?;
        let mut providers = self.providers.lock();
        if let Some((_, actor)) = providers.get(id).filter(|(known, _)| Arc::ptr_eq(known, &provider)) {
            return Ok(actor.clone());
        }
        let actor = ProviderActor::new(provider.clone(), self.services.clone()).start();
        providers.insert(provider.id.clone(), (provider, actor.clone()));
        Ok(actor)
    }
}

type Served = (Arc<Provider>, Addr<ProviderActor>);
