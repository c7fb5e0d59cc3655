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

use super::{Directory, Hosted};
use crate::actors::conversation::{Cause, ConversationActor, Exit};
use crate::actors::stage::Stage;
use crate::actors::viewers::audience::{Audience, Cue};
use crate::actors::{Bell, Tidings};
use crate::relay::Adopt;
use crate::store::{Host, Loaded, StoreError, Write};

/// Keeps a panic, or a failing store, from becoming a busy loop.
const REBUILD_PAUSE: Duration = Duration::from_millis(200);

/// Where a new actor gets its state.
pub enum Source {
    New(Box<Loaded>),
    Store(Cause),
}

impl Directory {
    /// The address works at once: commands wait in the mailbox while the conversation loads.
    pub(super) fn launch(self: &Arc<Self>, audience: Arc<Audience>, source: Source) -> Arc<Hosted> {
        let (sender, mailbox) = channel(0);
        let hosted = Arc::new(Hosted { address: Addr::new(sender), exit: SetOnce::new() });
        let stage = self.stages[audience.conversation.shard(self.stages.len())].clone();
        let (directory, watched) = (self.clone(), hosted.clone());
        stage.arbiter.clone().spawn_fn(move || {
            actix::spawn(async move {
                let cause = if let Source::Store(cause) = source { cause } else { Cause::Restart };
                // What loading needs is boxed apart, so that a live conversation does not keep room for it.
                let hosting = Box::pin(prepare(source, mailbox, stage, audience.clone()))
                    .and_then(|running| running.map(Ok))
                    .unwrap_or_else(|exit| exit);
                let exit = AssertUnwindSafe(hosting).catch_unwind().await.unwrap_or(Exit::Panicked);
                Box::pin(directory.retire(audience, &exit, cause)).await;
                let _ = watched.exit.set(exit);
            });
        });
        hosted
    }

    /// No other actor of the conversation starts on this node until this is over.
    async fn retire(self: &Arc<Self>, audience: Arc<Audience>, exit: &Exit, cause: Cause) {
        let (id, services) = (audience.conversation, &self.services);
        audience.is_at_home.store(false, Ordering::SeqCst);
        let rebuild = match exit {
            Exit::Panicked => {
                services.metrics.panics.inc();
                Some(Cause::Panic)
            }
            // It may have a turn to end, which must not wait for the next request.
            Exit::Unreadable(StoreError::Database(_)) => Some(cause),
            Exit::Idle | Exit::Gone | Exit::Unreadable(_) | Exit::Elsewhere(_) | Exit::Deposed => None,
        };
        if rebuild.is_some() {
            sleep(REBUILD_PAUSE).await;
            // The next actor must not read the store while a write of the last is still queued.
            services.store.settle().await;
        } else if services.store.is_shared() && !matches!(exit, Exit::Elsewhere(_) | Exit::Deposed) {
            // If this fails, commands still come here, and start an actor that has the lease.
            let _ = services.store.write(Write::default().release(id)).await;
            if services.turns.is_closed() {
                services.ring(Bell::Orphans);
            }
        }
        if let Exit::Gone = exit {
            audience.cue(&Cue::End);
        }
        if let Some(mut entry) = self.entries.get_mut(&id) {
            entry.actor = rebuild.map(|cause| self.launch(audience, Source::Store(cause)));
        }
        self.entries.remove_if(&id, |_, entry| entry.is_unused());
    }
}

/// Yields the actor, ready to run.
async fn prepare(
    source: Source,
    mailbox: AddressReceiver<ConversationActor>,
    stage: Arc<Stage>,
    audience: Arc<Audience>,
) -> Result<impl Future<Output = Exit>, Exit> {
    let (loaded, cause) = match source {
        Source::New(loaded) => (*loaded, Cause::Restart),
        Source::Store(cause) => (Box::pin(load(&stage, &audience)).await?, cause),
    };
    audience.is_at_home.store(true, Ordering::SeqCst);
    Ok(ConversationActor::run(loaded, cause, mailbox, stage, audience))
}

async fn load(stage: &Stage, audience: &Audience) -> Result<Loaded, Exit> {
    let (id, services) = (audience.conversation, &stage.services);
    match services.store.host(id, !services.turns.is_closed()).await.map_err(Exit::Unreadable)? {
        Host::Here if services.store.is_shared() => {
            audience.hear(&Cue::Recall);
            services.peers.tell(Tidings::Claimed(id));
        }
        Host::Here => {}
        Host::Other(node) => return Err(Exit::Elsewhere(Some(node))),
        Host::Nobody => return Err(Exit::Elsewhere(None)),
    }
    let mut loaded = services.store.load(id).await.map_err(Exit::Unreadable)?.ok_or(Exit::Gone)?;
    if !loaded.pending.is_empty() {
        let adopted =
            stage.relay.send(Adopt(loaded.pending.clone())).await.unwrap_or(Err(StoreError::Closed));
        let stored = std::mem::replace(&mut loaded.pending, adopted.map_err(Exit::Unreadable)?);
        for request in &stored {
            services.ring_inboxes(request).await;
        }
    }
    Ok(loaded)
}
