//! A thread for conversations and HTTP, with its own actor for each provider.
//!
//! A pooled connection is driven by the arbiter that opened it, so stages share none.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::prelude::*;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Dependencies;
use super::naming::Naming;
use super::provider::ProviderActor;
use crate::fanout::pacing;
use crate::providers::{ChoiceError, Provider};
use crate::relay::Relay;

pub struct Worker {
    pub arbiter: ArbiterHandle,
    pub deps: Arc<Dependencies>,
    pub relay: Addr<Relay>,
    pub naming: Addr<Naming>,
    runtime: Arc<OnceLock<Handle>>,
    /// Each is started by its first call, and again once its provider has been changed.
    providers: Mutex<HashMap<Arc<str>, Served>>,
}

impl Worker {
    /// A thread for a stage. Its scheduler runs all that is ready before it looks for more, as `pacing` expects.
    pub fn arbiter() -> std::io::Result<Arbiter> {
        Arbiter::try_with_tokio_rt(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .event_interval(4096)
                .on_thread_park(pacing::sleep_if_busy)
                .build()
        })
    }

    pub fn new(
        arbiter: ArbiterHandle,
        deps: Arc<Dependencies>,
        relay: Addr<Relay>,
        naming: Addr<Naming>,
    ) -> Self {
        let runtime = Arc::<OnceLock<_>>::default();
        let own = runtime.clone();
        arbiter.spawn_fn(move || drop(own.set(Handle::current())));
        arbiter.spawn(return_memory());
        Self { arbiter, runtime, deps, relay, naming, providers: Mutex::default() }
    }

    /// Those that are not actors' own: mostly one for each socket to a provider.
    pub fn background_tasks(&self) -> usize {
        self.runtime.get().map_or(0, |runtime| runtime.metrics().num_alive_tasks())
    }

    /// Must be called on this stage's arbiter.
    pub fn provider(&self, id: &str) -> Result<Addr<ProviderActor>, ChoiceError> {
        let provider = self.deps.providers.catalog.get(id)?;
        let mut providers = self.providers.lock();
        if let Some((_, actor)) = providers.get(id).filter(|(known, _)| Arc::ptr_eq(known, &provider)) {
            return Ok(actor.clone());
        }
        let actor = ProviderActor::new(provider.clone(), self.deps.clone()).start();
        providers.insert(provider.id.clone(), (provider, actor.clone()));
        Ok(actor)
    }
}

/// The allocator gives freed pages back only as a thread goes on allocating, which an idle one does not.
async fn return_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(!pacing::is_busy());
    }
}

type Served = (Arc<Provider>, Addr<ProviderActor>);
