//! This server as a node of a cluster: how it joins, whether it may serve, and how it leaves.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bus::Bus;
use super::local::LocalServer;
use super::message::PeerMessage;
use crate::actors::CommandError;
use crate::notify::{PeerEvent, Peers};
use crate::store::{Store, StoreError};

/// How many subscribers are attached again at once, after a conversation has moved or messages were lost.
const MAX_CONCURRENT_REATTACHMENTS: usize = 64;
/// How long a request waits for a heartbeat that is late.
const LATE_HEARTBEAT_WAIT: Duration = Duration::from_millis(1500);
/// At shutdown, the time that the last event of an interrupted turn has to reach its subscriber.
const LAST_EVENT_WAIT: Duration = Duration::from_millis(1500);

/// The state that this server has only when it is in a cluster. To *serve* is to take requests and deliver events.
pub struct Node {
    pub local: LocalServer,
    pub bus: Bus,
    /// Until this time the node may serve: it certainly holds its leases, and has applied every acknowledged change
    /// to people, tokens and providers. Each heartbeat moves it on.
    pub may_serve_until: watch::Sender<Instant>,
    /// The number of the last invalidation that this node has applied.
    pub applied_invalidation: Mutex<i64>,
    /// Tracks each turn that is streamed to a client of this node, wherever the turn runs.
    pub streams: TaskTracker,
    /// Has a permit for each subscriber that may be attached again at the same time.
    pub reattachments: Semaphore,
    /// Cancelled when the node leaves the cluster, which stops its tasks.
    left: CancellationToken,
}

/// A server that is about to join. It is made before the caches are loaded, so that it misses no later invalidation.
pub struct Candidate {
    bus: Bus,
    last_invalidation: i64,
    /// What the rest of the program wants other nodes to be told.
    events: mpsc::UnboundedReceiver<PeerEvent>,
}

impl Candidate {
    /// Returns the candidate, and the [`Peers`] through which the program sends events to other nodes. With no `bus`
    /// this is a single server: there is no candidate, and those events go nowhere.
    pub async fn new(bus: Option<Bus>, store: &Store) -> Result<(Option<Self>, Peers), StoreError> {
        let Some(bus) = bus else { return Ok((None, Peers::default())) };
        let (sender, events) = mpsc::unbounded_channel();
        let candidate = Self { bus, last_invalidation: store.last_invalidation().await?, events };
        Ok((Some(candidate), Peers::new(sender)))
    }

    /// Starts the node's tasks.
    pub(super) async fn join(self, local: LocalServer) -> Arc<Node> {
        let node = Arc::new(Node {
            local,
            bus: self.bus,
            may_serve_until: watch::Sender::new(Instant::now()),
            applied_invalidation: Mutex::new(self.last_invalidation),
            streams: TaskTracker::new(),
            reattachments: Semaphore::new(MAX_CONCURRENT_REATTACHMENTS),
            left: CancellationToken::new(),
        });
        node.listen().await;
        node.spawn(node.clone().forward_events(self.events));
        // These two act when the bus or the store cannot be reached.
        node.spawn(node.clone().watch_bus());
        node.spawn(node.clone().watch_store());
        node.spawn(node.clone().run_heartbeats());
        // Orphans are conversations that have unfinished work and no host.
        node.spawn(node.clone().adopt_orphans());
        node
    }
}

impl Node {
    pub fn store(&self) -> &Store {
        &self.local.store
    }

    /// Runs `task` until it ends or this node leaves the cluster.
    pub fn spawn(&self, task: impl Future + 'static) {
        actix::spawn(self.left.clone().run_until_cancelled_owned(task));
    }

    /// Whether a recent heartbeat has shown that this node holds its leases, and that its caches are up to date.
    pub fn may_serve(&self) -> bool {
        Instant::now() < *self.may_serve_until.borrow()
    }

    /// Fails unless the node may serve now, or after a heartbeat that comes within [`LATE_HEARTBEAT_WAIT`].
    pub async fn check_may_serve(&self) -> Result<(), CommandError> {
        if self.may_serve() {
            return Ok(());
        }
        let mut heartbeats = self.may_serve_until.subscribe();
        let next_heartbeat = heartbeats.wait_for(|until| Instant::now() < *until);
        match Box::pin(timeout(LATE_HEARTBEAT_WAIT, next_heartbeat)).await {
            Ok(_) => Ok(()),
            Err(_) => {
                Err(CommandError::Unreachable("this node cannot reach PostgreSQL. Try again shortly".into()))
            }
        }
    }

    /// Waits for `local_turns`, and for the turns that stream through this node from other hosts.
    ///
    /// While its own turns end, the node still passes new ones to other nodes. It stops that halfway through `grace`,
    /// since a later turn might not finish streaming before the deadline.
    pub async fn drain(
        &self,
        local_turns: impl Future<Output = ()>,
        grace: Duration,
        deadline: &CancellationToken,
    ) {
        let mut local_turns = std::pin::pin!(local_turns);
        let has_local_turns = timeout(grace / 2, &mut local_turns).await.is_err();
        self.streams.close();
        if has_local_turns {
            local_turns.await;
        }
        let _ = timeout(LAST_EVENT_WAIT, self.streams.wait()).await;
        deadline.run_until_cancelled(self.streams.wait()).await;
    }

    /// Tells the other nodes that this one has stopped, and ends its tasks and links.
    pub async fn leave(&self) {
        self.bus.broadcast(&PeerMessage::Leaving);
        self.left.cancel();
        self.bus.close().await;
    }
}
