//! One node of a cluster, from its joining to its leaving.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Bus;
use super::message::PeerMessage;
use crate::actors::CommandError;
use crate::notify::{PeerEvent, Peers};
use crate::store::{Store, StoreError};

/// How many viewers are briefed again at once.
const USHERS: usize = 64;
/// How long a request waits for a late beat.
const LATE_BEAT: Duration = Duration::from_millis(1500);

use super::local::LocalServer;

pub struct Node {
    pub local: LocalServer,
    pub bus: Bus,
    /// Until then, this node has its leases and knows of every change that has been acknowledged.
    pub current_until: watch::Sender<Instant>,
    /// The number of the last bulletin that has been applied.
    pub invalidations: Mutex<i64>,
    /// Has a token for each turn that is streamed to a client of this node.
    pub streams: TaskTracker,
    pub ushers: Semaphore,
    leaving: CancellationToken,
}

/// A node that has yet to load what it keeps in memory.
pub struct Candidate {
    bus: Bus,
    invalidations: i64,
    tidings: mpsc::UnboundedReceiver<PeerEvent>,
}

impl Candidate {
    pub async fn new(bus: Option<Bus>, store: &Store) -> Result<(Option<Self>, Peers), StoreError> {
        let Some(bus) = bus else { return Ok((None, Peers::default())) };
        let (sender, tidings) = mpsc::unbounded_channel();
        Ok((Some(Self { bus, invalidations: store.last_invalidation().await?, tidings }), Peers::new(sender)))
    }

    pub(super) async fn join(self, local: LocalServer) -> Result<Arc<Node>, StoreError> {
        let node = Arc::new(Node {
            local,
            bus: self.bus,
            current_until: watch::Sender::new(Instant::now()),
            invalidations: Mutex::new(self.invalidations),
            streams: TaskTracker::new(),
            ushers: Semaphore::new(USHERS),
            leaving: CancellationToken::new(),
        });
        node.listen().await;
        node.spawn(node.clone().spread(self.tidings));
        node.spawn(node.clone().watch_bus());
        node.spawn(node.clone().watch_store());
        node.spawn(node.clone().keep_alive());
        node.spawn(node.clone().adopt_orphans());
        Ok(node)
    }
}

impl Node {
    pub fn store(&self) -> &Store {
        &self.local.store
    }

    /// For as long as this node is in the cluster.
    pub fn spawn(&self, task: impl Future + 'static) {
        actix::spawn(self.leaving.clone().run_until_cancelled_owned(task));
    }

    pub fn is_current(&self) -> bool {
        Instant::now() < *self.current_until.borrow()
    }

    pub async fn check_current(&self) -> Result<(), CommandError> {
        if self.is_current() {
            return Ok(());
        }
        let mut beats = self.current_until.subscribe();
        let stale =
            |_| CommandError::Unreachable("this node cannot reach PostgreSQL. Try again shortly".into());
        Box::pin(timeout(LATE_BEAT, beats.wait_for(|until| Instant::now() < *until)))
            .await
            .map(drop)
            .map_err(stale)
    }

    /// It goes on passing turns to other nodes while its own end, but only those that can end in time.
    pub async fn drain(
        &self,
        hosted: impl Future<Output = ()>,
        grace: Duration,
        deadline: &CancellationToken,
    ) {
        let mut hosted = std::pin::pin!(hosted);
        let is_busy = timeout(grace / 2, &mut hosted).await.is_err();
        self.streams.close();
        if is_busy {
            hosted.await;
        }
        // Even at the deadline, the end of a turn that was cut short gets to its viewer.
        let _ = timeout(LATE_BEAT, self.streams.wait()).await;
        deadline.run_until_cancelled(self.streams.wait()).await;
    }

    pub async fn leave(&self) {
        self.bus.broadcast(&PeerMessage::Bye);
        self.leaving.cancel();
        self.bus.close().await;
    }
}
