//! Finds a conversation's actor, or starts it. No address of one leaves this module.
//!
//! At most one actor serves a conversation at a time. One that panics is rebuilt from the store,
//! and its viewers stay connected.

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::dev::channel::{AddressReceiver, channel};
use actix::prelude::*;
use dashmap::DashMap;
use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use super::audience::Audience;
use super::conversation::{Cause, ConversationActor, Delete, Exit, Hear, Interrupt, Refusal, Submit};
use super::metrics::Census;
use super::naming::Naming;
use super::stage::Stage;
use super::{Frame, Say, Services};
use crate::model::{ApprovalPolicy, Conversation, ConversationId, Pending, TurnId, UserId, now};
use crate::relay::{Conversations, News, Recover, Relay};
use crate::store::{Loaded, StoreError, Write};

const RETENTION_INTERVAL: Duration = Duration::from_hours(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// Keeps a panic, or a failing store, from becoming a busy loop.
const REBUILD_PAUSE: Duration = Duration::from_millis(200);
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
        self.relay.send(Recover).await.unwrap_or(Err(StoreError::Closed))?;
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
            }
        }
    }

    /// Starts no more turns, lets the running ones go on until `deadline`, and dismisses all viewers.
    pub async fn drain(&self, deadline: impl Future<Output = ()>) {
        let Services { turns, errands, catalog, .. } = &*self.services;
        turns.close();
        errands.close();
        let quiet = async || (turns.wait().await, errands.wait().await);
        tokio::select! {
            _ = quiet() => {}
            () = deadline => {}
        }
        for entry in &self.entries {
            entry.actor.iter().for_each(|hosted| hosted.address.do_send(Interrupt));
        }
        if timeout(LAST_WORK, quiet()).await.is_err() {
            tracing::warn!(turns = turns.len(), "stopping with work that the next start will finish");
        }
        let providers = catalog.all();
        let agents = providers.iter().filter_map(|provider| provider.backend.agent());
        let _ = timeout(LAST_WORK, join_all(agents.map(|agent| agent.close()))).await;
        self.entries.iter().for_each(|entry| entry.audience.dismiss());
    }

    /// With its threads.
    pub async fn delete(self: &Arc<Self>, id: ConversationId, owner: &UserId) -> Result<(), Refusal> {
        for thread in self.services.store.threads(id).await? {
            match self.ask(thread.id, owner, Delete).await {
                Err(Refusal::Gone) => {}
                deleted => deleted?,
            }
        }
        let members = self.services.store.members(id).await?;
        self.ask(id, owner, Delete).await?;
        members.iter().for_each(|member| self.services.activity.ring(&member.user));
        Ok(())
    }

    /// Deletes conversations, for as long as it runs, once nothing has happened in them for `age`.
    pub async fn retain_for(self: Arc<Self>, age: Duration) {
        loop {
            let old = self
                .services
                .store
                .untouched_since(now().saturating_sub(age.as_millis() as u64))
                .await
                .unwrap_or_default();
            let deleted = join_all(old.iter().map(|old| self.delete(old.id, &old.owner))).await;
            if !deleted.iter().any(Result::is_ok) {
                sleep(RETENTION_INTERVAL).await;
            }
        }
    }

    /// Ends the subscriptions of `user` to one conversation.
    pub fn evict(&self, id: ConversationId, user: &UserId) {
        if let Some(entry) = self.entries.get(&id) {
            entry.audience.evict(|held| held.token.user == *user, || farewell(id));
        }
    }

    /// Ends the subscriptions that were made with a token that is now revoked.
    pub fn evict_revoked(&self) {
        for entry in &self.entries {
            entry.audience.evict(|held| held.revoked.is_cancelled(), || farewell(*entry.key()));
        }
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

impl Conversations for Weak<Directory> {
    fn tell<'a>(&'a self, pending: &'a Pending, news: News) -> LocalBoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let Some(directory) = self.upgrade() else { return Ok(()) };
            let is_new = matches!(news, News::Opened(_));
            // A conversation that is gone need not know, and one that is rebuilt reads the store.
            if let Err(Refusal::Store(error)) =
                directory.ask(pending.conversation, &pending.owner, Hear(news)).await
            {
                return Err(error);
            }
            directory.services.inbox.send_replace(());
            if let Some(webhook) = directory.services.webhook.clone().filter(|_| is_new) {
                actix::spawn(webhook.announce(pending.into()));
            }
            Ok(())
        })
    }

    fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        self.upgrade().map(|directory| directory.services.policy(pending)).unwrap_or_default()
    }

    fn may_allow<'a>(&'a self, pending: &'a Pending, user: &'a UserId) -> LocalBoxFuture<'a, bool> {
        Box::pin(async move {
            let Some(services) = self.upgrade().map(|directory| directory.services.clone()) else {
                return false;
            };
            let access = services.store.access(pending.conversation, &pending.owner, user).await;
            access.is_ok_and(|access| services.say(pending, user, access) == Say::Allow)
        })
    }

    fn send<'a>(
        &'a self,
        pending: &'a Pending,
        author: UserId,
        text: String,
    ) -> LocalBoxFuture<'a, Result<TurnId, String>> {
        Box::pin(async move {
            let directory = self.upgrade().ok_or_else(|| Refusal::ShuttingDown.to_string())?;
            let idempotency_key = Some(format!("answer to {}", pending.id));
            let submit = Submit { idempotency_key, ..Submit::new(author, text.into()) };
            directory
                .ask(pending.conversation, &pending.owner, submit)
                .await
                .map_err(|refusal| refusal.to_string())
        })
    }
}

impl Entry {
    fn is_unused(&self) -> bool {
        self.actor.is_none() && self.audience.size() == 0
    }
}

fn farewell(id: ConversationId) -> Frame {
    Frame::plain(&serde_json::json!({"type": "unshared", "conversation_id": id}))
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
