//! A node's heartbeat: it shows that the node is alive, applies changes to its caches, and finds dead nodes.
//!
//! A heartbeat costs the same however many conversations the node hosts.
//!
//! A node may *serve*, that is take requests and deliver events, only for a short time after each heartbeat.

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

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long one heartbeat lets a node serve. It must be well below [`DEAD_AFTER`].
const SERVING_PERIOD: Duration = Duration::from_secs(4);
/// A node that has committed nothing for this long is declared dead, and loses its leases.
const DEAD_AFTER: Duration = Duration::from_secs(8);
/// Orphans are conversations that have unfinished work and no host. They are looked for at least this often.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(30);
/// The least time between two searches for orphans.
const MIN_ORPHAN_INTERVAL: Duration = Duration::from_millis(50);
/// How many orphans this node loads at once.
const MAX_CONCURRENT_ADOPTIONS: usize = 32;

impl Node {
    /// Runs until the node leaves the cluster. A heartbeat that fails is tried again sooner than usual.
    pub async fn run_heartbeats(self: Arc<Self>) {
        let mut living_nodes = Vec::new();
        let mut serving_since = Instant::now();
        loop {
            let started = Instant::now();
            if started > *self.may_serve_until.borrow() {
                serving_since = started;
            }
            // After an outage of the store, the other nodes get time to come back before any is declared dead.
            let may_remove_dead = started - serving_since > SERVING_PERIOD;
            match self.heartbeat(&mut living_nodes, may_remove_dead).await {
                Ok(()) => {
                    self.may_serve_until.send_replace(started + SERVING_PERIOD);
                    sleep_until(started + HEARTBEAT_INTERVAL).await;
                }
                // `Fenced` means that other nodes have declared this one dead.
                Err(StoreError::Fenced) if self.rejoin().await.is_ok() => {}
                Err(_) => sleep(HEARTBEAT_INTERVAL / 4).await,
            }
        }
    }

    /// `known_nodes` has the nodes that were alive at the previous heartbeat, and is brought up to date.
    async fn heartbeat(
        self: &Arc<Self>,
        known_nodes: &mut Vec<NodeId>,
        may_remove_dead: bool,
    ) -> Result<(), StoreError> {
        let store = self.store();
        // Every commit, even an empty one, updates this node's row.
        store.write(Write::default()).await?;
        self.apply_invalidations().await?;
        if may_remove_dead {
            for node in store.fence_silent_nodes(DEAD_AFTER).await? {
                tracing::warn!(%node, "a node has gone silent, and loses its conversations");
            }
        }
        let queried_at = Instant::now();
        let living = store.nodes().await?;
        let any_died = self.bus.sync_links(&living, queried_at);
        if any_died {
            // Messages from that node may be lost, so listeners are notified and subscribers are attached again.
            self.resynchronise();
        }
        if known_nodes.iter().any(|node| !living.contains(node)) {
            self.local.notifier.notify_local(&Topic::Orphans);
        }
        *known_nodes = living;
        Ok(())
    }

    /// Starts again under a new id, after other nodes have declared this one dead.
    async fn rejoin(self: &Arc<Self>) -> Result<(), StoreError> {
        tracing::warn!("this node was given up for dead. It drops its conversations and joins again");
        self.may_serve_until.send_replace(Instant::now());
        self.local.directory.stop_after_losing_leases().await;
        self.store().rejoin(NodeId::generate()).await?;
        self.listen().await;
        self.resynchronise();
        Ok(())
    }

    /// Refreshes whatever this node has cached that the invalidations since the last call name.
    pub async fn apply_invalidations(&self) -> Result<(), StoreError> {
        let local = &self.local;
        let mut applied = self.applied_invalidation.lock().await;
        for (number, invalidation) in local.store.invalidations(*applied).await? {
            match invalidation {
                Invalidation::Person(user) => {
                    let has_revoked_tokens = local.accounts.users.refresh(&user).await?;
                    if has_revoked_tokens {
                        local.directory.evict_revoked_subscribers();
                    }
                }
                // `added` caches the providers that were added through the API.
                Invalidation::Providers => local.added.refresh().await?,
                // `user` has lost access to these conversations, so their subscriptions to them end.
                Invalidation::Unshared { conversations, user } => {
                    local.directory.evict(&conversations, &user);
                }
            }
            *applied = number;
        }
        Ok(())
    }

    /// Returns once no node can serve from a cache that lacks the invalidations stored so far.
    pub async fn announce_invalidations(&self) {
        let deadline = Instant::now() + SERVING_PERIOD;
        let applying = join(self.apply_invalidations(), self.ask_peers_to_apply_invalidations());
        if !matches!(timeout(SERVING_PERIOD, applying).await, Ok((Ok(()), true))) {
            // By the deadline, a node that did not confirm has either applied them in a heartbeat or stopped serving.
            sleep_until(deadline).await;
        }
    }

    /// Returns whether every other node has confirmed, which it does by replying with the JSON `true`.
    async fn ask_peers_to_apply_invalidations(&self) -> bool {
        let Ok(nodes) = self.store().nodes().await else { return false };
        let ask = async |node| match self.bus.link(node) {
            Some(link) => link
                .request(&PeerRequest::ApplyInvalidations)
                .await
                .is_some_and(|reply| reply.get() == "true"),
            // It is this node, or one that has left.
            None => true,
        };
        join_all(nodes.into_iter().map(ask)).await.into_iter().all(|has_confirmed| has_confirmed)
    }

    /// Runs until shutdown, hosting the orphans that dead or stopped nodes have left.
    pub async fn adopt_orphans(self: Arc<Self>) {
        let mut notifications = self.local.notifier.watch(Topic::Orphans);
        while !self.local.activity.is_shutting_down() {
            if self.adopt_once().await.is_ok() {
                let _ = timeout(ORPHAN_INTERVAL, notifications.changed()).await;
            } else {
                sleep(HEARTBEAT_INTERVAL).await;
            }
            sleep(MIN_ORPHAN_INTERVAL).await;
        }
    }

    /// All nodes do this at the same time, each in its own random order, which shares the orphans out among them.
    async fn adopt_once(&self) -> Result<(), CommandError> {
        self.check_may_serve().await?;
        // Housekeeping that shares this timer: a permit is a row that counts a call against a limit of the cluster.
        self.store().delete_old_permits().await?;
        let mut orphans = self.store().unfinished().await?;
        orphans.shuffle(&mut rand::rng());
        // Any command loads the actor, which takes the lease and finishes the work. An error means that another
        // node was first.
        let load = async |orphan: Conversation| {
            let _ = self.local.directory.ask(orphan.id, &orphan.owner, Read).await;
        };
        stream::iter(orphans).for_each_concurrent(MAX_CONCURRENT_ADOPTIONS, load).await;
        Ok(())
    }
}
