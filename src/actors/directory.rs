//! Finds a conversation's actor, or starts it. No address of one leaves this module.
//!
//! At most one actor serves a conversation at a time. One that panics is rebuilt from the store,
//! and its viewers stay connected.

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::dev::channel::{AddressReceiver, channel};
use actix::prelude::*;
use dashmap::DashMap;
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use super::Services;
use super::audience::Audience;
use super::conversation::{Cause, ConversationActor, Exit, Interrupt, Refusal};
use super::metrics::Census;
use super::stage::Stage;
use crate::model::{Conversation, ConversationId, UserId};
use crate::store::{Loaded, StoreError, Write};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// Keeps a panic, or a failing store, from becoming a busy loop.
const REBUILD_PAUSE: Duration = Duration::from_millis(200);
/// How long interrupted turns get to reach the store at shutdown.
const LAST_WRITES: Duration = Duration::from_secs(3);

pub struct Directory {
    pub services: Arc<Services>,
    stages: Vec<Arc<Stage>>,
    /// The conversations that are loaded or watched.
    entries: DashMap<ConversationId, Entry>,
}

struct Entry {
    owner: UserId,
    audience: Arc<Audience>,
    actor: Option<Arc<Hosted>>,
}

struct Hosted {
    address: Addr<ConversationActor>,
    /// Set once the directory no longer points to this actor.
    exit: SetOnce<Exit>,
}

/// Where a new actor gets its state.
enum Source {
    New(Box<Loaded>),
    Store(Cause),
}

impl Directory {
    /// Hosts conversations on `workers` threads of their own.
    pub fn start(services: Services, workers: usize) -> std::io::Result<Arc<Self>> {
        let arbiters =
            (0..workers).map(|_| Ok(Stage::arbiter()?.handle())).collect::<std::io::Result<_>>()?;
        Ok(Self::on(arbiters, services))
    }

    pub(super) fn on(arbiters: Vec<ArbiterHandle>, services: Services) -> Arc<Self> {
        let services = Arc::new(services);
        let stages =
            arbiters.into_iter().map(|arbiter| Arc::new(Stage::new(arbiter, services.clone()))).collect();
        let directory = Arc::new(Self { services, stages, entries: DashMap::new() });
        actix::spawn(sweep(Arc::downgrade(&directory)));
        directory
    }

    /// Ends the turns that an earlier run left open, and starts the ones that it left queued.
    pub async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        for conversation in self.services.store.unfinished().await? {
            self.find(conversation.id, &conversation.owner, || Source::Store(Cause::Restart));
        }
        Ok(())
    }

    /// Stores `new`, unless its key is taken. Returns the id of the conversation that has the key.
    pub async fn create(self: &Arc<Self>, new: &Conversation) -> Result<ConversationId, StoreError> {
        let store = &self.services.store;
        // Started before anyone can know the id, the actor has nothing to read from the store.
        self.find(new.id, &new.owner, || Source::New(Box::new(new.clone().into())));
        store.write(Write::default().create(new)).await?;
        match &new.key {
            Some(key) => {
                Ok(store.conversation_by_key(&new.owner, key).await?.map_or(new.id, |found| found.id))
            }
            None => Ok(new.id),
        }
    }

    pub async fn owner(&self, id: ConversationId) -> Result<Option<UserId>, StoreError> {
        let known = self.entries.get(&id).map(|entry| entry.owner.clone());
        match known {
            Some(owner) => Ok(Some(owner)),
            None => Ok(self.services.store.conversation(id).await?.map(|conversation| conversation.owner)),
        }
    }

    /// Delivers `command` to the conversation, which belongs to `owner`, loading it if need be.
    pub async fn ask<M, T>(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        command: M,
    ) -> Result<T, Refusal>
    where
        M: Message<Result = Result<T, Refusal>> + Clone + Send + 'static,
        T: Send,
        ConversationActor: Handler<M>,
    {
        loop {
            let hosted = self.find(id, owner, || Source::Store(Cause::Restart));
            if let Ok(reply) = hosted.address.send(command.clone()).await {
                return reply;
            }
            match hosted.exit.wait().await {
                // It stopped with the command still in its mailbox.
                Exit::Idle => {}
                Exit::Gone => return Err(Refusal::Gone),
                Exit::Panicked => return Err(Refusal::Panicked),
                Exit::Unreadable(error) => return Err(error.clone().into()),
            }
        }
    }

    /// Starts no more turns, lets the running ones go on until `deadline`, and dismisses all viewers.
    pub async fn drain(&self, deadline: impl Future<Output = ()>) {
        let turns = &self.services.turns;
        turns.close();
        tokio::select! {
            () = turns.wait() => {}
            () = deadline => {}
        }
        for entry in &self.entries {
            entry.actor.iter().for_each(|hosted| hosted.address.do_send(Interrupt));
        }
        if timeout(LAST_WRITES, turns.wait()).await.is_err() {
            tracing::warn!(turns = turns.len(), "stopping with turns that the next start will close");
        }
        self.entries.iter().for_each(|entry| entry.audience.dismiss());
    }

    pub fn metrics(&self) -> String {
        self.services.metrics.render(&self.census())
    }

    pub(super) fn census(&self) -> Census {
        let mut census = Census { running: self.services.turns.len(), ..Census::default() };
        for entry in &self.entries {
            census.loaded += usize::from(entry.actor.is_some());
            census.viewers += entry.audience.size();
        }
        census
    }

    fn find(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        source: impl FnOnce() -> Source,
    ) -> Arc<Hosted> {
        let vacant = || Entry { owner: owner.clone(), audience: Arc::default(), actor: None };
        let Entry { audience, actor, .. } = &mut *self.entries.entry(id).or_insert_with(vacant);
        actor.get_or_insert_with(|| self.launch(id, audience.clone(), source())).clone()
    }

    /// The address works at once: commands wait in the mailbox while the conversation loads.
    fn launch(self: &Arc<Self>, id: ConversationId, audience: Arc<Audience>, source: Source) -> Arc<Hosted> {
        let (sender, mailbox) = channel(0);
        let hosted = Arc::new(Hosted { address: Addr::new(sender), exit: SetOnce::new() });
        let stage = self.stages[id.shard(self.stages.len())].clone();
        let (directory, watched) = (self.clone(), hosted.clone());
        stage.arbiter.clone().spawn_fn(move || {
            actix::spawn(async move {
                let cause = if let Source::Store(cause) = source { cause } else { Cause::Restart };
                let exit = actix::spawn(host(id, source, mailbox, stage, audience)).await;
                let exit = exit.unwrap_or(Exit::Panicked);
                Box::pin(directory.retire(id, &exit, cause)).await;
                let _ = watched.exit.set(exit);
            });
        });
        hosted
    }

    async fn retire(self: &Arc<Self>, id: ConversationId, exit: &Exit, cause: Cause) {
        let rebuild = match exit {
            Exit::Panicked => {
                self.services.metrics.panics.inc();
                Some(Cause::Panic)
            }
            // It may have a turn to end, which must not wait for the next request.
            Exit::Unreadable(StoreError::Database(_)) => Some(cause),
            Exit::Idle | Exit::Gone | Exit::Unreadable(_) => None,
        };
        if rebuild.is_some() {
            sleep(REBUILD_PAUSE).await;
            // The next actor must not read the store while a write of the last is still queued.
            self.services.store.settle().await;
        }
        if let Some(mut entry) = self.entries.get_mut(&id) {
            if let Exit::Gone = exit {
                entry.audience.dismiss();
            }
            entry.actor = rebuild.map(|cause| self.launch(id, entry.audience.clone(), Source::Store(cause)));
        }
        self.entries.remove_if(&id, |_, entry| entry.is_unused());
    }
}

impl Entry {
    fn is_unused(&self) -> bool {
        self.actor.is_none() && self.audience.size() == 0
    }
}

async fn host(
    id: ConversationId,
    source: Source,
    mailbox: AddressReceiver<ConversationActor>,
    stage: Arc<Stage>,
    audience: Arc<Audience>,
) -> Exit {
    let (loaded, cause) = match source {
        Source::New(loaded) => (*loaded, Cause::Restart),
        Source::Store(cause) => match Box::pin(stage.services.store.load(id)).await {
            Ok(Some(loaded)) => (loaded, cause),
            Ok(None) => return Exit::Gone,
            Err(error) => return Exit::Unreadable(error),
        },
    };
    ConversationActor::run(loaded, cause, mailbox, stage, audience).await
}

/// Forgets the unloaded conversations whose last viewer has left.
async fn sweep(directory: Weak<Directory>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(directory) = directory.upgrade() else { return };
        directory.entries.retain(|_, entry| !entry.is_unused());
    }
}
