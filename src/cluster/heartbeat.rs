//! A node's beat: it shows that it is alive, learns what has changed, and takes over from the dead.
//!
//! The work is the same however many conversations a node hosts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::message::PeerRequest;
use super::node::Node;
use crate::actors::{CommandError, Read};
use crate::model::{Conversation, Invalidation, NodeId};
use crate::notify::Topic;
use crate::store::{StoreError, Write};

const BEAT: Duration = Duration::from_secs(1);
/// A node serves for this long on one beat. It must be well below [`DEATH`].
const CURRENCY: Duration = Duration::from_secs(4);
/// A node that has committed nothing for this long loses its leases.
const DEATH: Duration = Duration::from_secs(8);
/// Conversations are looked for this often even if no bell has rung.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(30);
const ADOPTIONS_AT_ONCE: usize = 32;

impl Node {
    pub async fn keep_alive(self: Arc<Self>) {
        let (mut living, mut current_since) = (Vec::new(), Instant::now());
        loop {
            let began = Instant::now();
            if began > *self.current_until.borrow() {
                current_since = began;
            }
            // After an outage of the store, the others get time to come back too.
            match self.beat(began, &mut living, began - current_since > CURRENCY).await {
                Ok(()) => sleep_until(began + BEAT).await,
                Err(StoreError::Fenced) if self.rejoin().await.is_ok() => {}
                Err(_) => sleep(BEAT / 4).await,
            }
        }
    }

    async fn beat(
        self: &Arc<Self>,
        began: Instant,
        known: &mut Vec<NodeId>,
        may_reap: bool,
    ) -> Result<(), StoreError> {
        let store = self.store();
        store.write(Write::default()).await?;
        self.catch_up().await?;
        if may_reap {
            for node in store.reap(DEATH).await? {
                tracing::warn!(%node, "a node has gone silent, and loses its conversations");
            }
        }
        let (asked, living) = (Instant::now(), store.nodes().await?);
        if self.bus.keep_to(&living, asked) {
            self.resynchronise();
        }
        if known.iter().any(|node| !living.contains(node)) {
            self.local.notifier.notify_local(&Topic::Orphans);
        }
        *known = living;
        self.current_until.send_replace(began + CURRENCY);
        Ok(())
    }

    async fn rejoin(self: &Arc<Self>) -> Result<(), StoreError> {
        tracing::warn!("this node was given up for dead. It drops its conversations and joins again");
        self.current_until.send_replace(Instant::now());
        self.local.directory.depose().await;
        self.store().rejoin(NodeId::generate()).await?;
        self.listen().await;
        self.resynchronise();
        Ok(())
    }

    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let mut applied = self.invalidations.lock().await;
        for (number, invalidation) in self.local.store.invalidations(*applied).await? {
            match invalidation {
                Invalidation::Person(user) => {
                    if self.local.accounts.users.refresh(&user).await? {
                        self.local.directory.evict_revoked();
                    }
                }
                Invalidation::Providers => self.local.added.refresh().await?,
                Invalidation::Unshared { conversations, user } => {
                    self.local.directory.evict(&conversations, &user)
                }
            }
            *applied = number;
        }
        Ok(())
    }

    /// Waits until each node has caught up, or else has had to stop serving.
    pub async fn announce(&self) {
        let confirmed = async {
            let ask = async |node| {
                let Some(link) = self.bus.link(node) else { return true };
                link.request(&PeerRequest::CatchUp).await.is_some_and(|reply| reply.get() == "true")
            };
            let others =
                async { Some(join_all(self.store().nodes().await.ok()?.into_iter().map(ask)).await) };
            let (own, others) = join(self.catch_up(), others).await;
            if own.is_err() || others.is_none_or(|replies| replies.contains(&false)) {
                std::future::pending().await
            }
        };
        let _ = timeout(CURRENCY, confirmed).await;
    }

    pub async fn adopt_orphans(self: Arc<Self>) {
        let mut bell = self.local.notifier.watch(Topic::Orphans);
        while !self.local.activity.is_shutting_down() {
            match self.adopt().await {
                Ok(()) => drop(timeout(ORPHAN_INTERVAL, bell.changed()).await),
                Err(_) => sleep(BEAT).await,
            }
            sleep(BEAT / 20).await;
        }
    }

    /// Every node does this at once, each in its own order, which shares the conversations out.
    async fn adopt(&self) -> Result<(), CommandError> {
        self.check_current().await?;
        self.store().forget_old_holds().await?;
        let mut orphans = self.store().unfinished().await?;
        orphans.shuffle(&mut rand::rng());
        let load =
            async |orphan: Conversation| drop(self.local.directory.ask(orphan.id, &orphan.owner, Read).await);
        stream::iter(orphans).for_each_concurrent(ADOPTIONS_AT_ONCE, load).await;
        Ok(())
    }
}
