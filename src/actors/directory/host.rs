//! The life of one conversation's actor: its lease, its loading, and what follows its exit.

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
use super::{Directory, Hosted};
use crate::actors::conversation::{Cause, ConversationActor, Exit};
use crate::actors::worker::Worker;
use crate::fanout::{SubscriberUpdate, Subscribers};
use crate::relay::Adopt;
use crate::store::{Loaded, StoreError};

/// Keeps a panic, or a failing store, from becoming a busy loop.
const REBUILD_PAUSE: Duration = Duration::from_millis(200);

/// Where a new actor gets its state.
pub enum Source {
    New(Box<Loaded>),
    Store(Cause),
}

impl Directory {
    /// The address works at once: commands wait in the mailbox while the conversation loads.
    pub(super) fn launch(self: &Arc<Self>, subscribers: Arc<Subscribers>, source: Source) -> Arc<Hosted> {
        let (sender, mailbox) = channel(0);
        let hosted = Arc::new(Hosted { address: Addr::new(sender), exit: SetOnce::new() });
        let worker = self.workers[subscribers.conversation.shard(self.workers.len())].clone();
        let (directory, watched) = (self.clone(), hosted.clone());
        worker.arbiter.clone().spawn_fn(move || {
            actix::spawn(async move {
                let cause = if let Source::Store(cause) = source { cause } else { Cause::Restart };
                // What loading needs is boxed apart, so that a live conversation does not keep room for it.
                let hosting =
                    Box::pin(prepare(directory.clone(), source, mailbox, worker, subscribers.clone()))
                        .and_then(|running| running.map(Ok))
                        .unwrap_or_else(|exit| exit);
                let exit = AssertUnwindSafe(hosting).catch_unwind().await.unwrap_or(Exit::Panicked);
                Box::pin(directory.retire(subscribers, &exit, cause)).await;
                let _ = watched.exit.set(exit);
            });
        });
        hosted
    }

    /// No other actor of the conversation starts on this node until this is over.
    async fn retire(self: &Arc<Self>, subscribers: Arc<Subscribers>, exit: &Exit, cause: Cause) {
        let (id, deps) = (subscribers.conversation, &self.deps);
        subscribers.is_hosted_here.store(false, Ordering::SeqCst);
        let rebuild = match exit {
            Exit::Panicked => {
                deps.activity.metrics.panics.inc();
                Some(Cause::Panic)
            }
            // It may have a turn to end, which must not wait for the next request.
            Exit::Unreadable(StoreError::Database(_)) => Some(cause),
            Exit::Idle | Exit::Gone | Exit::Unreadable(_) | Exit::Elsewhere(_) | Exit::Deposed => None,
        };
        if rebuild.is_some() {
            sleep(REBUILD_PAUSE).await;
            // The next actor must not read the store while a write of the last is still queued.
            deps.store.settle().await;
        } else if !matches!(exit, Exit::Elsewhere(_) | Exit::Deposed) {
            self.leases.release(id).await;
        }
        if let Exit::Gone = exit {
            subscribers.broadcast(&SubscriberUpdate::Deleted);
        }
        if let Some(mut entry) = self.entries.get_mut(&id) {
            entry.actor = rebuild.map(|cause| self.launch(subscribers, Source::Store(cause)));
        }
        self.entries.remove_if(&id, |_, entry| entry.is_unused());
    }
}

/// Yields the actor, ready to run.
async fn prepare(
    directory: Arc<Directory>,
    source: Source,
    mailbox: AddressReceiver<ConversationActor>,
    worker: Arc<Worker>,
    subscribers: Arc<Subscribers>,
) -> Result<impl Future<Output = Exit>, Exit> {
    let (loaded, cause) = match source {
        Source::New(loaded) => (*loaded, Cause::Restart),
        Source::Store(cause) => (Box::pin(load(&directory, &worker, &subscribers)).await?, cause),
    };
    subscribers.is_hosted_here.store(true, Ordering::SeqCst);
    Ok(ConversationActor::run(loaded, cause, mailbox, worker, subscribers))
}

async fn load(directory: &Directory, worker: &Worker, subscribers: &Subscribers) -> Result<Loaded, Exit> {
    let (id, deps) = (subscribers.conversation, &worker.deps);
    directory.leases.acquire(subscribers).await.map_err(|error| match error {
        LeaseError::Elsewhere(host) => Exit::Elsewhere(host),
        LeaseError::Store(error) => Exit::Unreadable(error),
    })?;
    let mut loaded = deps.store.load(id).await.map_err(Exit::Unreadable)?.ok_or(Exit::Gone)?;
    if !loaded.pending.is_empty() {
        let adopted =
            worker.relay.send(Adopt(loaded.pending.clone())).await.unwrap_or(Err(StoreError::Closed));
        let stored = std::mem::replace(&mut loaded.pending, adopted.map_err(Exit::Unreadable)?);
        for request in &stored {
            directory.approvers.notify_inboxes(request).await;
        }
    }
    Ok(loaded)
}
