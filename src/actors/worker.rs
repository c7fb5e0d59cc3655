//! A worker: a thread that runs conversations and serves HTTP, with its own actor for each provider.
//!
//! A connection to a provider is driven by the thread that opened it, so workers share none.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::prelude::*;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::dependencies::Dependencies;
use super::naming::Naming;
use super::provider::ProviderActor;
use crate::fanout::pacing;
use crate::providers::{ChoiceError, Provider};
use crate::relay::Relay;

/// One worker thread, and what the conversations on it share.
pub struct Worker {
    /// actix's handle to the thread.
    pub arbiter: ArbiterHandle,
    pub deps: Arc<Dependencies>,
    pub relay: Addr<Relay>,
    pub naming: Addr<Naming>,
    /// The thread's runtime, which the thread itself fills in when it starts.
    runtime: Arc<OnceLock<Handle>>,
    /// This worker's provider actors, by id. Each is started by its first call, and again if the provider is changed.
    providers: Mutex<HashMap<Arc<str>, StartedProvider>>,
}

struct StartedProvider {
    provider: Arc<Provider>,
    actor: Addr<ProviderActor>,
}

/// How many tasks a worker runs before it polls for I/O. It is high enough that all ready tasks run first.
const TASKS_BETWEEN_POLLS: u32 = 4096;
const RETURN_MEMORY_INTERVAL: Duration = Duration::from_secs(5);

impl Worker {
    /// Starts the thread of a worker. Its scheduler runs every ready task before it polls for I/O, as `pacing` expects.
    pub fn start_thread() -> std::io::Result<Arbiter> {
        Arbiter::try_with_tokio_rt(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .event_interval(TASKS_BETWEEN_POLLS)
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
        let runtime_slot = runtime.clone();
        arbiter.spawn_fn(move || {
            runtime_slot.get_or_init(Handle::current);
        });
        arbiter.spawn(return_memory());
        Self { arbiter, runtime, deps, relay, naming, providers: Mutex::default() }
    }

    /// How many tasks the runtime has, apart from actors and clients' connections: mostly one for each socket to a
    /// provider.
    pub fn runtime_tasks(&self) -> usize {
        self.runtime.get().map_or(0, |runtime| runtime.metrics().num_alive_tasks())
    }

    /// The actor for the provider `id`, or a `ChoiceError` if none has that id. Must be called on this worker's thread.
    pub fn provider(&self, id: &str) -> Result<Addr<ProviderActor>, ChoiceError> {
        let provider = self.deps.providers.catalog.get(id)?;
        let mut providers = self.providers.lock();
        if let Some(started) = providers.get(id)
            && Arc::ptr_eq(&started.provider, &provider)
        {
            return Ok(started.actor.clone());
        }
        let actor = ProviderActor::new(provider.clone(), self.deps.clone()).start();
        providers.insert(provider.id.clone(), StartedProvider { provider, actor: actor.clone() });
        Ok(actor)
    }
}

/// Returns freed memory to the system. The allocator does so by itself only while a thread keeps allocating.
async fn return_memory() {
    loop {
        tokio::time::sleep(RETURN_MEMORY_INTERVAL).await;
        // A forced collection is thorough but slow, so a busy worker does only a quick one.
        let is_forced = !pacing::is_busy();
        mimalloc::collect(is_forced);
    }
}
