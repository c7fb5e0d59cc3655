//! Finds a conversation's actor, or starts it. No address of one leaves this module.
//!
//! At most one actor serves a conversation at a time. One that panics is rebuilt from the store,
//! and its viewers stay connected.

mod for_relay;
mod host;

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::prelude::*;
use dashmap::DashMap;
use dashmap::mapref::one::RefMut;
use futures_util::future::{join, join_all};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use super::conversation::{Cause, ConversationActor, Exit, Quit, Read, Refusal};
use super::metrics::Census;
use super::naming::Naming;
use super::stage::Stage;
use super::{Audience, Guest, Services, Viewer};
use crate::model::{Conversation, ConversationId, EventId, TurnId, UserId};
use crate::relay::Relay;
use crate::store::{StoreError, Write};
use host::Source;

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// At shutdown, how long interrupted turns get to reach the store and stop their agents.
const LAST_WORK: Duration = Duration::from_secs(8);

pub struct Directory {
    pub services: Arc<Services>,
    pub relay: Addr<Relay>,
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

impl Directory {
    /// Hosts conversations on `workers` threads of their own.
    pub fn start(services: Services, workers: usize) -> std::io::Result<Arc<Self>> {
        let arbiters =
            (0..workers).map(|_| Ok(Stage::arbiter()?.handle())).collect::<std::io::Result<_>>()?;
        Ok(Self::on(arbiters, services))
    }

    pub(super) fn on(arbiters: Vec<ArbiterHandle>, services: Services) -> Arc<Self> {
        let services = Arc::new(services);
        let naming = Naming::new(services.store.clone(), services.errands.clone()).start();
        let directory = Arc::new_cyclic(|directory: &Weak<Self>| {
            let relay = Relay::new(services.store.clone(), directory.clone()).start();
            let stage =
                |arbiter| Arc::new(Stage::new(arbiter, services.clone(), relay.clone(), naming.clone()));
            Self {
                stages: arbiters.into_iter().map(stage).collect(),
                services,
                relay,
                entries: DashMap::new(),
            }
        });
        actix::spawn(sweep(Arc::downgrade(&directory)));
        directory
    }

    pub fn arbiters(&self) -> impl Iterator<Item = &ArbiterHandle> {
        self.stages.iter().map(|stage| &stage.arbiter)
    }

    /// Ends the turns that an earlier run left open, and starts the ones that it left queued.
    pub async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        for conversation in self.services.store.unfinished().await? {
            self.find(conversation.id, &conversation.owner, || Source::Store(Cause::Restart));
        }
        // The inbox is right once these have loaded.
        let waiting = self.services.store.pending(None).await?;
        join_all(waiting.iter().map(|pending| self.ask(pending.conversation, &pending.owner, Read))).await;
        Ok(())
    }

    /// Stores `new`, unless its key is taken. Returns the id of the conversation that has the key.
    pub async fn create(self: &Arc<Self>, new: &Conversation) -> Result<ConversationId, Refusal> {
        self.services.check_storage(&new.owner).await?;
        let store = &self.services.store;
        let mut write = Write::default().create(new);
        self.services.storage.count(&new.owner, write.size());
        if !self.services.turns.is_closed() {
            // Started before anyone can know the id, the actor has nothing to read from the store.
            self.find(new.id, &new.owner, || Source::New(Box::new(new.clone().into())));
            write = write.lease(new.id);
        }
        store.write(write).await?;
        self.services.ring_about(new);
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
                Exit::Elsewhere(host) => return Err(Refusal::Elsewhere(*host)),
                Exit::Deposed => return Err(StoreError::Fenced.into()),
            }
        }
    }

    /// Starts no more turns, and lets the running ones go on until `deadline`.
    pub async fn drain(&self, deadline: impl Future<Output = ()>) {
        let Services { turns, errands, catalog, store, .. } = &*self.services;
        turns.close();
        errands.close();
        if store.is_shared() {
            self.hand_over();
        }
        let quiet = async || (turns.wait().await, errands.wait().await);
        tokio::select! {
            _ = quiet() => {}
            () = deadline => {}
        }
        let hosted = self.tell_all(Quit::Interrupt);
        let handed_over = join_all(hosted.iter().filter(|_| store.is_shared()).map(|one| one.exit.wait()));
        if timeout(LAST_WORK, join(quiet(), handed_over)).await.is_err() {
            tracing::warn!(turns = turns.len(), "stopping with work that the next start will finish");
        }
        let providers = catalog.all();
        let agents = providers.iter().filter_map(|provider| provider.backend.agent());
        let _ = timeout(LAST_WORK, join_all(agents.map(|agent| agent.close()))).await;
    }

    /// Frees the conversations in which no turn is running, for other nodes to host.
    pub fn hand_over(&self) {
        self.tell_all(Quit::HandOver);
    }

    /// Stops every actor, after the store has fenced this node.
    pub async fn depose(&self) {
        join_all(self.tell_all(Quit::Depose).iter().map(|hosted| hosted.exit.wait())).await;
    }

    fn tell_all(&self, quit: Quit) -> Vec<Arc<Hosted>> {
        let hosted = self.entries.iter().filter_map(|entry| entry.actor.clone());
        hosted.inspect(|hosted| hosted.address.do_send(quit)).collect()
    }

    /// Puts `viewer` in the lobby, to follow one turn or else all that comes after `cursor`.
    pub fn expect(
        &self,
        id: ConversationId,
        owner: &UserId,
        viewer: &Arc<Viewer>,
        turn: Option<TurnId>,
        cursor: Option<EventId>,
    ) -> (Arc<Audience>, Guest) {
        let entry = self.entry(id, owner);
        (entry.audience.clone(), entry.audience.expect(viewer, turn, cursor))
    }

    /// With its conversation's owner.
    pub fn audience(&self, id: ConversationId) -> Option<(Arc<Audience>, UserId)> {
        self.entries.get(&id).map(|entry| (entry.audience.clone(), entry.owner.clone()))
    }

    pub fn audiences(&self) -> Vec<Arc<Audience>> {
        self.entries.iter().map(|entry| entry.audience.clone()).collect()
    }

    /// Ends the subscriptions of `user` to these conversations.
    pub fn evict(&self, conversations: &[ConversationId], user: &UserId) {
        for entry in conversations.iter().filter_map(|id| self.entries.get(id)) {
            entry.audience.evict(|held| held.token.user == *user);
        }
    }

    /// Ends the subscriptions that were made with a token that is now revoked.
    pub fn evict_revoked(&self) {
        self.entries.iter().for_each(|entry| entry.audience.evict(|held| held.revoked.is_cancelled()));
    }

    pub fn metrics(&self) -> String {
        self.services.metrics.render(&self.census())
    }

    pub fn census(&self) -> Census {
        let mut census = Census { running: self.services.turns.len(), ..Census::default() };
        for entry in &self.entries {
            census.loaded += usize::from(entry.actor.is_some());
            census.viewers += entry.audience.size();
        }
        let Services { capacity, errands, .. } = &*self.services;
        let for_providers: usize = self.stages.iter().map(|stage| stage.background_tasks()).sum();
        Census {
            tasks: for_providers + capacity.connections() + census.loaded + census.running + errands.len(),
            ..census
        }
    }

    fn find(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        source: impl FnOnce() -> Source,
    ) -> Arc<Hosted> {
        let Entry { audience, actor, .. } = &mut *self.entry(id, owner);
        actor.get_or_insert_with(|| self.launch(audience.clone(), source())).clone()
    }

    fn entry(&self, id: ConversationId, owner: &UserId) -> RefMut<'_, ConversationId, Entry> {
        let vacant = || Entry { owner: owner.clone(), audience: Audience::new(id), actor: None };
        self.entries.entry(id).or_insert_with(vacant)
    }
}

impl Entry {
    fn is_unused(&self) -> bool {
        self.actor.is_none() && self.audience.is_empty()
    }
}

/// Forgets the unloaded conversations whose last viewer has left.
async fn sweep(directory: Weak<Directory>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(directory) = directory.upgrade() else { return };
        directory.entries.retain(|_, entry| !entry.is_unused());
    }
}
