//! Finds a conversation's actor, or starts it. No address of one leaves this module.
//!
//! At most one actor serves a conversation at a time. One that panics is rebuilt from the store,
//! and its viewers stay connected.

mod for_relay;
mod host;
mod leases;

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::prelude::*;
use dashmap::DashMap;
use dashmap::mapref::one::RefMut;
use futures_util::future::{join, join_all};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use super::Dependencies;
use super::conversation::{Cause, CommandError, ConversationActor, Exit, Quit, Read};
use super::naming::Naming;
use super::worker::Worker;
use crate::activity::Activity;
use crate::activity::ActivityCounts;
use crate::fanout::{Subscriber, Subscribers, WaiterId};
use crate::model::{Conversation, ConversationId, EventId, TurnId, UserId};
use crate::relay::Approvers;
use crate::relay::Relay;
use crate::store::{StoreError, Write};
use host::Source;
pub use leases::{LeaseError, Leases, SoleHost};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// At shutdown, how long interrupted turns get to reach the store and stop their agents.
const LAST_WORK: Duration = Duration::from_secs(8);

pub struct Directory {
    deps: Arc<Dependencies>,
    approvers: Arc<Approvers>,
    leases: Box<dyn Leases>,
    pub relay: Addr<Relay>,
    workers: Vec<Arc<Worker>>,
    /// The conversations that are loaded or watched.
    entries: DashMap<ConversationId, DirectoryEntry>,
}

struct DirectoryEntry {
    owner: UserId,
    subscribers: Arc<Subscribers>,
    actor: Option<Arc<Hosted>>,
}

struct Hosted {
    address: Addr<ConversationActor>,
    /// Set once the directory no longer points to this actor.
    exit: SetOnce<Exit>,
}

impl Directory {
    /// Hosts conversations on `workers` threads of their own.
    pub fn start(
        deps: Dependencies,
        approvers: Arc<Approvers>,
        leases: Box<dyn Leases>,
        workers: usize,
    ) -> std::io::Result<Arc<Self>> {
        let arbiters =
            (0..workers).map(|_| Ok(Worker::arbiter()?.handle())).collect::<std::io::Result<_>>()?;
        Ok(Self::on(arbiters, deps, approvers, leases))
    }

    pub(super) fn on(
        arbiters: Vec<ArbiterHandle>,
        deps: Dependencies,
        approvers: Arc<Approvers>,
        leases: Box<dyn Leases>,
    ) -> Arc<Self> {
        let deps = Arc::new(deps);
        let naming = Naming::new(deps.store.clone(), deps.activity.background_tasks.clone()).start();
        let directory = Arc::new_cyclic(|directory: &Weak<Self>| {
            let relay = Relay::new(deps.store.clone(), directory.clone()).start();
            let worker =
                |arbiter| Arc::new(Worker::new(arbiter, deps.clone(), relay.clone(), naming.clone()));
            Self {
                workers: arbiters.into_iter().map(worker).collect(),
                deps,
                approvers,
                leases,
                relay,
                entries: DashMap::new(),
            }
        });
        actix::spawn(sweep(Arc::downgrade(&directory)));
        directory
    }

    pub fn arbiters(&self) -> impl Iterator<Item = &ArbiterHandle> {
        self.workers.iter().map(|worker| &worker.arbiter)
    }

    /// Ends the turns that an earlier run left open, and starts the ones that it left queued.
    pub async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        for conversation in self.deps.store.unfinished().await? {
            self.find(conversation.id, &conversation.owner, || Source::Store(Cause::Restart));
        }
        // The inbox is right once these have loaded.
        let waiting = self.deps.store.pending(None).await?;
        join_all(waiting.iter().map(|pending| self.ask(pending.conversation, &pending.owner, Read))).await;
        Ok(())
    }

    /// Stores `new`, unless its key is taken. Returns the id of the conversation that has the key.
    pub async fn create(self: &Arc<Self>, new: &Conversation) -> Result<ConversationId, CommandError> {
        self.deps.accounts.check_storage(&new.owner).await?;
        let store = &self.deps.store;
        let mut write = Write::default().create(new);
        self.deps.accounts.storage.count(&new.owner, write.size());
        if !self.deps.activity.is_shutting_down() {
            // Started before anyone can know the id, the actor has nothing to read from the store.
            self.find(new.id, &new.owner, || Source::New(Box::new(new.clone().into())));
            write = write.lease(new.id);
        }
        store.write(write).await?;
        self.deps.notifier.notify_list_changed(new);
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
            None => Ok(self.deps.store.conversation(id).await?.map(|conversation| conversation.owner)),
        }
    }

    /// Delivers `command` to the conversation, which belongs to `owner`, loading it if need be.
    pub async fn ask<M, T>(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        command: M,
    ) -> Result<T, CommandError>
    where
        M: Message<Result = Result<T, CommandError>> + Clone + Send + 'static,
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
                Exit::Gone => return Err(CommandError::Gone),
                Exit::Panicked => return Err(CommandError::Panicked),
                Exit::Unreadable(error) => return Err(error.clone().into()),
                Exit::Elsewhere(host) => return Err(CommandError::Elsewhere(*host)),
                Exit::Deposed => return Err(StoreError::Fenced.into()),
            }
        }
    }

    /// Starts no more turns, and lets the running ones go on until `deadline`.
    pub async fn drain(&self, deadline: impl Future<Output = ()>) {
        let Activity { turns, background_tasks, .. } = &*self.deps.activity;
        let hands_over = self.deps.settings.hosting.hands_over_at_shutdown;
        turns.close();
        background_tasks.close();
        if hands_over {
            self.hand_over();
        }
        let quiet = async || (turns.wait().await, background_tasks.wait().await);
        tokio::select! {
            _ = quiet() => {}
            () = deadline => {}
        }
        let hosted = self.tell_all(Quit::Interrupt);
        let handed_over = join_all(hosted.iter().filter(|_| hands_over).map(|one| one.exit.wait()));
        if timeout(LAST_WORK, join(quiet(), handed_over)).await.is_err() {
            tracing::warn!(turns = turns.len(), "stopping with work that the next start will finish");
        }
        let providers = self.deps.providers.catalog.all();
        let agents = providers.iter().filter_map(|provider| provider.backend.agent());
        let _ = timeout(LAST_WORK, join_all(agents.map(|agent| agent.close()))).await;
    }

    /// Frees the conversations in which no turn is running, for other nodes to host.
    pub fn hand_over(&self) {
        self.tell_all(Quit::HandOver);
    }

    /// Stops every actor, after the store has fenced this node.
    pub async fn stop_after_losing_leases(&self) {
        join_all(self.tell_all(Quit::Depose).iter().map(|hosted| hosted.exit.wait())).await;
    }

    fn tell_all(&self, quit: Quit) -> Vec<Arc<Hosted>> {
        let hosted = self.entries.iter().filter_map(|entry| entry.actor.clone());
        hosted.inspect(|hosted| hosted.address.do_send(quit)).collect()
    }

    /// Puts `viewer` in the lobby, to follow one turn or else all that comes after `cursor`.
    pub fn add_waiter(
        &self,
        id: ConversationId,
        owner: &UserId,
        viewer: &Arc<Subscriber>,
        turn: Option<TurnId>,
        cursor: Option<EventId>,
    ) -> (Arc<Subscribers>, WaiterId) {
        let entry = self.entry(id, owner);
        (entry.subscribers.clone(), entry.subscribers.add_waiter(viewer, turn, cursor))
    }

    /// With its conversation's owner.
    pub fn subscribers(&self, id: ConversationId) -> Option<(Arc<Subscribers>, UserId)> {
        self.entries.get(&id).map(|entry| (entry.subscribers.clone(), entry.owner.clone()))
    }

    pub fn all_subscribers(&self) -> Vec<Arc<Subscribers>> {
        self.entries.iter().map(|entry| entry.subscribers.clone()).collect()
    }

    /// Ends the subscriptions of `user` to these conversations.
    pub fn evict(&self, conversations: &[ConversationId], user: &UserId) {
        for entry in conversations.iter().filter_map(|id| self.entries.get(id)) {
            entry.subscribers.evict(|held| held.token.user == *user);
        }
    }

    /// Ends the subscriptions that were made with a token that is now revoked.
    pub fn evict_revoked(&self) {
        self.entries.iter().for_each(|entry| entry.subscribers.evict(|held| held.revoked.is_cancelled()));
    }

    pub fn metrics(&self) -> String {
        self.deps.activity.metrics.render(&self.counts())
    }

    pub fn counts(&self) -> ActivityCounts {
        let mut counts =
            ActivityCounts { running: self.deps.activity.turns.len(), ..ActivityCounts::default() };
        for entry in &self.entries {
            counts.loaded += usize::from(entry.actor.is_some());
            counts.viewers += entry.subscribers.count();
        }
        let Activity { capacity, background_tasks, .. } = &*self.deps.activity;
        let for_providers: usize = self.workers.iter().map(|worker| worker.background_tasks()).sum();
        ActivityCounts {
            tasks: for_providers
                + capacity.connections()
                + counts.loaded
                + counts.running
                + background_tasks.len(),
            ..counts
        }
    }

    fn find(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        source: impl FnOnce() -> Source,
    ) -> Arc<Hosted> {
        let DirectoryEntry { subscribers, actor, .. } = &mut *self.entry(id, owner);
        actor.get_or_insert_with(|| self.launch(subscribers.clone(), source())).clone()
    }

    fn entry(&self, id: ConversationId, owner: &UserId) -> RefMut<'_, ConversationId, DirectoryEntry> {
        let vacant =
            || DirectoryEntry { owner: owner.clone(), subscribers: Subscribers::new(id), actor: None };
        self.entries.entry(id).or_insert_with(vacant)
    }
}

impl DirectoryEntry {
    fn is_unused(&self) -> bool {
        self.actor.is_none() && self.subscribers.is_empty()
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
