//! The life of one conversation's actor: taking its lease, loading its state, and cleaning up after it stops.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::dev::channel::{AddressReceiver, channel};
use actix::prelude::*;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::SetOnce;
use tokio::time::sleep;

use super::leases::LeaseError;
use super::registry::{ActorHandle, Directory, StateSource};
use crate::actors::conversation::{ConversationActor, Exit, OpenTurnCause};
use crate::actors::worker::Worker;
use crate::fanout::{SubscriberUpdate, Subscribers};
use crate::relay::Adopt;
use crate::store::{Loaded, StoreError};

/// The pause before an actor is started again. It keeps a panic, or a failing store, from becoming a busy loop.
const RESTART_PAUSE: Duration = Duration::from_millis(200);

impl Directory {
    /// Starts an actor on its worker. The address works at once: commands wait in the mailbox while the state loads.
    pub(super) fn start_actor(
        self: &Arc<Self>,
        subscribers: Arc<Subscribers>,
        source: StateSource,
    ) -> Arc<ActorHandle> {
        // In actix, a capacity of 0 means that the mailbox has no bound.
        let (sender, mailbox) = channel(0);
        let actor = Arc::new(ActorHandle { address: Addr::new(sender), exit: SetOnce::new() });
        let worker = self.workers[subscribers.conversation.shard(self.workers.len())].clone();
        let directory = self.clone();
        let supervised = actor.clone();
        worker.arbiter.clone().spawn_fn(move || {
            actix::spawn(async move {
                // A new conversation has no open turn, so any cause will do for it.
                let cause =
                    if let StateSource::Store(cause) = source { cause } else { OpenTurnCause::Restart };
                // Preparing and cleaning up are boxed, so that a live conversation's task keeps no memory for them.
                let preparing = Box::pin(directory.prepare(source, mailbox, worker, subscribers.clone()));
                // Runs the actor if it could be prepared. Either way, the result is the reason why it is not running.
                let running = preparing.and_then(|actor| actor.map(Ok)).unwrap_or_else(|exit| exit);
                let exit = AssertUnwindSafe(running).catch_unwind().await.unwrap_or(Exit::Panicked);
                Box::pin(directory.clean_up(subscribers, &exit, cause)).await;
                let _ = supervised.exit.set(exit);
            });
        });
        actor
    }

    /// Returns the future that runs the actor, or the reason why it cannot start.
    async fn prepare(
        &self,
        source: StateSource,
        mailbox: AddressReceiver<ConversationActor>,
        worker: Arc<Worker>,
        subscribers: Arc<Subscribers>,
    ) -> Result<impl Future<Output = Exit> + use<>, Exit> {
        let (loaded, cause) = match source {
            StateSource::New(loaded) => (*loaded, OpenTurnCause::Restart),
            StateSource::Store(cause) => (Box::pin(self.load(&subscribers)).await?, cause),
        };
        subscribers.is_hosted_here.store(true, Ordering::SeqCst);
        Ok(ConversationActor::run(loaded, cause, mailbox, worker, subscribers))
    }

    /// Takes the conversation's lease, reads it from the store, and hands its open cards to the relay.
    async fn load(&self, subscribers: &Subscribers) -> Result<Loaded, Exit> {
        self.leases.acquire(subscribers).await.map_err(|error| match error {
            LeaseError::Elsewhere(host) => Exit::Elsewhere(host),
            LeaseError::Store(error) => Exit::Unreadable(error),
        })?;
        let stored = self.deps.store.load(subscribers.conversation).await.map_err(Exit::Unreadable)?;
        let mut loaded = stored.ok_or(Exit::Gone)?;
        // `pending` has the cards that are open in the store.
        if !loaded.pending.is_empty() {
            // The relay closes the cards whose agent no longer waits, and returns the others.
            let adopted =
                self.relay.send(Adopt(loaded.pending.clone())).await.unwrap_or(Err(StoreError::Closed));
            let still_open = adopted.map_err(Exit::Unreadable)?;
            for pending in &loaded.pending {
                self.approvers.notify_inboxes(pending).await;
            }
            loaded.pending = still_open;
        }
        Ok(loaded)
    }

    /// Runs after an actor has stopped: starts its successor if one is needed, and otherwise releases the lease. No
    /// other actor of the conversation can start on this node meanwhile, because its entry still names the old one.
    async fn clean_up(self: &Arc<Self>, subscribers: Arc<Subscribers>, exit: &Exit, cause: OpenTurnCause) {
        let id = subscribers.conversation;
        subscribers.is_hosted_here.store(false, Ordering::SeqCst);
        // `Some` if a new actor is to start. It holds the reason that the new one is given for any open turn.
        let restart_cause = match exit {
            Exit::Panicked => {
                self.deps.activity.metrics.panics.inc();
                Some(OpenTurnCause::Panic)
            }
            // The conversation may have a turn to end, which must not wait for the next command.
            Exit::Unreadable(StoreError::Database(_)) => Some(cause),
            Exit::Idle | Exit::Gone | Exit::Unreadable(_) | Exit::Elsewhere(_) | Exit::LeaseLost => None,
        };
        let holds_lease = !matches!(exit, Exit::Elsewhere(_) | Exit::LeaseLost);
        if restart_cause.is_some() {
            sleep(RESTART_PAUSE).await;
            // The next actor must not read the store while a write of this one is still queued.
            self.deps.store.flush().await;
        } else if holds_lease {
            self.leases.release(id).await;
        }
        // `Gone` means that the conversation has been deleted, or never existed.
        if let Exit::Gone = exit {
            subscribers.broadcast(&SubscriberUpdate::Deleted);
        }
        if let Some(mut entry) = self.entries.get_mut(&id) {
            entry.actor = restart_cause.map(|cause| self.start_actor(subscribers, StateSource::Store(cause)));
        }
        self.entries.remove_if(&id, |_, entry| entry.is_unused());
    }
}
