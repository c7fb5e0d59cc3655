//! The table of the conversations that are loaded or followed on this node, and delivering commands to them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::prelude::*;
use dashmap::DashMap;
use dashmap::mapref::one::RefMut;
use futures_util::future::join_all;
use tokio::sync::SetOnce;
use tokio::time::sleep;

use super::leases::Leases;
use crate::activity::ActivityCounts;
use crate::actors::conversation::{CommandError, ConversationActor, Exit, OpenTurnCause, Read};
use crate::actors::dependencies::Dependencies;
use crate::actors::naming::Naming;
use crate::actors::worker::Worker;
use crate::fanout::{Subscriber, Subscribers, WaiterId};
use crate::model::{Conversation, ConversationId, EventId, TurnId, UserId};
use crate::relay::{Approvers, Relay};
use crate::store::{Loaded, StoreError, Write};

/// How often the entries that have neither an actor nor a subscriber are removed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// Maps each conversation's id to its actor and its subscribers on this node.
pub struct Directory {
    pub relay: Addr<Relay>,
    pub(super) deps: Arc<Dependencies>,
    /// Knows who may decide a card, and tells them about it.
    pub(super) approvers: Arc<Approvers>,
    pub(super) leases: Box<dyn Leases>,
    /// A conversation's id decides which of these runs its actor.
    pub(super) workers: Vec<Arc<Worker>>,
    pub(super) entries: DashMap<ConversationId, DirectoryEntry>,
}

/// A conversation that has an actor or subscribers on this node.
pub(super) struct DirectoryEntry {
    owner: UserId,
    subscribers: Arc<Subscribers>,
    pub actor: Option<Arc<ActorHandle>>,
}

/// An actor that has been started.
pub(super) struct ActorHandle {
    pub address: Addr<ConversationActor>,
    /// Why the actor stopped. It is set only once the directory no longer points to this actor.
    pub exit: SetOnce<Exit>,
}

/// Where a new actor gets its state.
pub(super) enum StateSource {
    /// The conversation is being created, so there is nothing to read.
    New(Box<Loaded>),
    /// From the store. If a turn is open there, the cause says why its actor was lost.
    Store(OpenTurnCause),
}

impl Directory {
    /// Starts `workers` threads on which conversations run, and the relay and naming actors on this thread.
    pub fn start(
        deps: Dependencies,
        approvers: Arc<Approvers>,
        leases: Box<dyn Leases>,
        workers: usize,
    ) -> std::io::Result<Arc<Self>> {
        let mut arbiters = Vec::new();
        for _ in 0..workers {
            arbiters.push(Worker::start_thread()?.handle());
        }
        Ok(Self::start_on(arbiters, deps, approvers, leases))
    }

    /// As [`Directory::start`], on threads that already exist.
    pub(in crate::actors) fn start_on(
        arbiters: Vec<ArbiterHandle>,
        deps: Dependencies,
        approvers: Arc<Approvers>,
        leases: Box<dyn Leases>,
    ) -> Arc<Self> {
        let deps = Arc::new(deps);
        let naming = Naming::new(deps.store.clone(), deps.activity.background_tasks.clone()).start();
        // The relay tells conversations about their cards, and conversations open cards in the relay.
        let directory = Arc::new_cyclic(|directory: &Weak<Self>| {
            let relay = Relay::new(deps.store.clone(), directory.clone()).start();
            let workers = arbiters
                .into_iter()
                .map(|arbiter| Arc::new(Worker::new(arbiter, deps.clone(), relay.clone(), naming.clone())))
                .collect();
            Self { relay, deps, approvers, leases, workers, entries: DashMap::new() }
        });
        actix::spawn(remove_unused_entries(Arc::downgrade(&directory)));
        directory
    }

    /// The worker threads, which also serve HTTP.
    pub fn arbiters(&self) -> Vec<ArbiterHandle> {
        self.workers.iter().map(|worker| worker.arbiter.clone()).collect()
    }

    /// Loads the conversations in which the previous process left work. Their actors end the turns that were running,
    /// and start the queued ones.
    pub async fn recover(self: &Arc<Self>) -> Result<(), StoreError> {
        for conversation in self.deps.store.unfinished().await? {
            self.find_or_start(conversation.id, &conversation.owner, || {
                StateSource::Store(OpenTurnCause::Restart)
            });
        }
        // Inboxes are complete only once the conversations with open cards have loaded, so this waits for those.
        // `None` asks for the cards of every conversation.
        let open_cards = self.deps.store.pending(None).await?;
        join_all(open_cards.iter().map(|pending| self.ask(pending.conversation, &pending.owner, Read))).await;
        Ok(())
    }

    /// Stores `new` and returns its id. If another conversation of the owner has the same `key`, which is the owner's
    /// own identifier for it, nothing is stored and that conversation's id is returned.
    pub async fn create(self: &Arc<Self>, new: &Conversation) -> Result<ConversationId, CommandError> {
        let Dependencies { store, accounts, activity, notifier, .. } = &*self.deps;
        accounts.check_storage(&new.owner).await?;
        let mut write = Write::default().create(new);
        accounts.storage.count(&new.owner, write.size());
        if !activity.is_shutting_down() {
            // The actor starts before anyone can know the id, so it has nothing to read from the store.
            self.find_or_start(new.id, &new.owner, || StateSource::New(Box::new(new.clone().into())));
            // In a cluster, this makes this node the conversation's host.
            write = write.lease(new.id);
        }
        store.write(write).await?;
        notifier.notify_list_changed(new);
        match &new.key {
            Some(key) => {
                Ok(store.conversation_by_key(&new.owner, key).await?.map_or(new.id, |found| found.id))
            }
            None => Ok(new.id),
        }
    }

    /// Returns the conversation's owner, or `None` if there is no such conversation.
    pub async fn owner(&self, id: ConversationId) -> Result<Option<UserId>, StoreError> {
        let cached = self.entries.get(&id).map(|entry| entry.owner.clone());
        match cached {
            Some(owner) => Ok(Some(owner)),
            None => Ok(self.deps.store.conversation(id).await?.map(|conversation| conversation.owner)),
        }
    }

    /// Delivers `command` to the conversation `id`, which belongs to `owner`, loading it if need be.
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
            let actor = self.find_or_start(id, owner, || StateSource::Store(OpenTurnCause::Restart));
            if let Ok(reply) = actor.address.send(command.clone()).await {
                return reply;
            }
            match actor.exit.wait().await {
                // The actor unloaded with the command still in its mailbox, so a new actor gets it.
                Exit::Idle => {}
                Exit::Gone => return Err(CommandError::Gone),
                Exit::Panicked => return Err(CommandError::Panicked),
                Exit::Unreadable(error) => return Err(error.clone().into()),
                Exit::Elsewhere(host) => return Err(CommandError::Elsewhere(*host)),
                // `Fenced` means that other nodes have declared this one dead, so it may not write.
                Exit::LeaseLost => return Err(StoreError::Fenced.into()),
            }
        }
    }

    /// Adds a subscriber that wants the events after `cursor`, of one turn or of all. It is a *waiter*, and gets no
    /// events until the caller has passed it to [`Subscribers::attach_waiter`].
    pub fn add_waiter(
        &self,
        id: ConversationId,
        owner: &UserId,
        subscriber: &Arc<Subscriber>,
        turn: Option<TurnId>,
        cursor: Option<EventId>,
    ) -> (Arc<Subscribers>, WaiterId) {
        // The entry stays locked meanwhile, so that it cannot be removed as unused.
        let entry = self.entry(id, owner);
        let waiter = entry.subscribers.add_waiter(subscriber, turn, cursor);
        (entry.subscribers.clone(), waiter)
    }

    /// A conversation's subscribers and its owner, if it has an entry.
    pub fn subscribers(&self, id: ConversationId) -> Option<(Arc<Subscribers>, UserId)> {
        self.entries.get(&id).map(|entry| (entry.subscribers.clone(), entry.owner.clone()))
    }

    pub fn all_subscribers(&self) -> Vec<Arc<Subscribers>> {
        self.entries.iter().map(|entry| entry.subscribers.clone()).collect()
    }

    /// Ends the subscriptions of `user` to these conversations.
    pub fn evict(&self, conversations: &[ConversationId], user: &UserId) {
        for entry in conversations.iter().filter_map(|id| self.entries.get(id)) {
            entry.subscribers.evict(|credential| credential.token.user == *user);
        }
    }

    /// Ends the subscriptions that were made with a token that is now revoked.
    pub fn evict_revoked_subscribers(&self) {
        for entry in &self.entries {
            entry.subscribers.evict(|credential| credential.revoked.is_cancelled());
        }
    }

    /// How many conversations, turns, subscribers and tasks this node has now.
    pub fn counts(&self) -> ActivityCounts {
        let activity = &self.deps.activity;
        let mut counts = ActivityCounts { running: activity.turns.len(), ..ActivityCounts::default() };
        for entry in &self.entries {
            counts.loaded += usize::from(entry.actor.is_some());
            // `viewers` counts subscribers, whatever their role.
            counts.viewers += entry.subscribers.count();
        }
        let connection_tasks: usize = self.workers.iter().map(|worker| worker.runtime_tasks()).sum();
        counts.tasks = connection_tasks
            + activity.capacity.connections()
            + activity.background_tasks.len()
            + counts.loaded
            + counts.running;
        counts
    }

    /// Returns the conversation's actor. If there is none, starts one with the state from `source`.
    fn find_or_start(
        self: &Arc<Self>,
        id: ConversationId,
        owner: &UserId,
        source: impl FnOnce() -> StateSource,
    ) -> Arc<ActorHandle> {
        let DirectoryEntry { subscribers, actor, .. } = &mut *self.entry(id, owner);
        actor.get_or_insert_with(|| self.start_actor(subscribers.clone(), source())).clone()
    }

    fn entry(&self, id: ConversationId, owner: &UserId) -> RefMut<'_, ConversationId, DirectoryEntry> {
        let new_entry =
            || DirectoryEntry { owner: owner.clone(), subscribers: Subscribers::new(id), actor: None };
        self.entries.entry(id).or_insert_with(new_entry)
    }
}

impl DirectoryEntry {
    pub fn is_unused(&self) -> bool {
        self.actor.is_none() && self.subscribers.is_empty()
    }
}

/// Runs for as long as the directory exists, removing the unloaded conversations whose last subscriber has left.
async fn remove_unused_entries(directory: Weak<Directory>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(directory) = directory.upgrade() else { return };
        directory.entries.retain(|_, entry| !entry.is_unused());
    }
}
