//! A provider's limit on concurrent calls, and the queue of calls that wait for a slot.
//!
//! The people who wait are served in rotation, so one person's backlog holds up nobody else. In a cluster, a call
//! needs a slot on its own node first, and then one in the queue that all nodes share in the store. A
//! `ClusterPermit` is the call's row in that queue.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::model::UserId;
use crate::store::{ClusterPermit, Store};

/// How often a waiting call reads the cluster's queue.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A call that has waited this long for the `cluster_waiter` lock is told that it is queued.
const REPORT_AFTER: Duration = Duration::from_millis(200);
/// A permit's weight is the tokens that it holds of a person's budget. A provider's queue only counts its permits.
const PERMIT_WEIGHT: u64 = 0;

/// A handle to one provider's slots. Its clones share them.
#[derive(Clone)]
pub struct Slots(Arc<Shared>);

struct Shared {
    count: u32,
    queue: Mutex<Queue>,
    /// The name of the provider's queue in the store.
    cluster_queue: String,
    /// Held by the one call of this node that waits in the cluster's queue. So nodes are served in rotation too.
    cluster_waiter: tokio::sync::Mutex<()>,
}

/// The state of the slots on this node.
struct Queue {
    free: u32,
    /// Each person's waiting calls, oldest first. The person who is to be served next comes first.
    waiting: IndexMap<UserId, VecDeque<oneshot::Sender<Slot>>>,
}

/// The right to run one call. Dropping it passes the slot to the next call that waits.
pub struct Slot {
    /// `None` once the slot has been passed on.
    slots: Option<Slots>,
    cluster_permit: Option<Box<ClusterPermit>>,
}

impl Slots {
    pub fn new(provider: &str, count: u32) -> Self {
        Self(Arc::new(Shared {
            count,
            queue: Mutex::new(Queue { free: count, waiting: IndexMap::new() }),
            cluster_queue: format!("provider {provider}"),
            cluster_waiter: Default::default(),
        }))
    }

    /// The number of slots, whether free or taken.
    pub fn count(&self) -> u32 {
        self.0.count
    }

    /// The number of calls that wait on this node.
    pub fn waiting(&self) -> usize {
        self.0.queue.lock().waiting.values().flatten().filter(|call| !call.is_closed()).count()
    }

    /// Waits for a slot. If there is a wait, `on_queued` gets the call's position in the queue, counted from 1.
    ///
    /// Returns `None` only if the queue drops the call without giving it a slot, which `pass_on` never does.
    pub async fn take(&self, store: &Store, user: &UserId, on_queued: impl FnOnce(usize)) -> Option<Slot> {
        let mut on_queued = Some(on_queued);
        let mut report_once = |position| {
            if let Some(on_queued) = on_queued.take() {
                on_queued(position);
            }
        };
        let mut slot = self.take_on_node(user, &mut report_once).await?;
        // A server that is not in a cluster gets no permit.
        if let Some(permit) = store.cluster_permit(|| self.0.cluster_queue.clone(), PERMIT_WEIGHT) {
            slot.cluster_permit = Some(Box::pin(self.take_in_cluster(permit.into(), report_once)).await);
        }
        Some(slot)
    }

    async fn take_on_node(&self, user: &UserId, report: impl FnOnce(usize)) -> Option<Slot> {
        let (sender, receiver) = oneshot::channel();
        let position = {
            let mut queue = self.0.queue.lock();
            if queue.free > 0 {
                queue.free -= 1;
                return Some(self.new_slot());
            }
            queue.push(user, sender)
        };
        report(position);
        receiver.await.ok()
    }

    /// Waits until fewer calls than there are slots are ahead of `permit`, on all nodes together.
    async fn take_in_cluster(
        &self,
        mut permit: Box<ClusterPermit>,
        mut report: impl FnMut(usize),
    ) -> Box<ClusterPermit> {
        let mut locking = pin!(self.0.cluster_waiter.lock());
        let _only_waiter = match timeout(REPORT_AFTER, &mut locking).await {
            Ok(guard) => guard,
            Err(_) => {
                // The true position is unknown, but at least one call of this node is ahead.
                report(2);
                locking.await
            }
        };
        loop {
            // `open` counts the earlier calls that are still running or waiting.
            match permit.ahead().await {
                Ok(ahead) if ahead.open < self.count() => return permit,
                Ok(ahead) => report((ahead.open - self.count()) as usize + 1),
                Err(error) => tracing::debug!(%error, "a provider's queue cannot be read"),
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn new_slot(&self) -> Slot {
        Slot { slots: Some(self.clone()), cluster_permit: None }
    }

    /// Gives a slot to the next call that still waits, or frees it if there is none.
    fn pass_on(&self) {
        loop {
            let Some(next) = self.0.queue.lock().pop_or_free() else { return };
            match next.send(self.new_slot()) {
                Ok(()) => return,
                // That call was cancelled. This loop tries the next call, so the returned slot's `Drop` must not.
                Err(mut unwanted) => unwanted.slots = None,
            }
        }
    }
}

impl Queue {
    /// Adds a call of `user`, and returns its position.
    fn push(&mut self, user: &UserId, call: oneshot::Sender<Slot>) -> usize {
        let entry = self.waiting.entry(user.clone());
        let own_index = entry.index();
        let own_calls = entry.or_default();
        // Forget the person's latest calls if they were cancelled, so that these do not pile up.
        while own_calls.back().is_some_and(|earlier| earlier.is_closed()) {
            own_calls.pop_back();
        }
        own_calls.push_back(call);

        // Each round serves one call of each person, and a person's Nth call is served in round N. Count the calls
        // that are served up to and including this one. People later in the rotation get one round fewer by then.
        let round = own_calls.len();
        let mut position = 0;
        for (index, calls) in self.waiting.values().enumerate() {
            let rounds_served = if index <= own_index { round } else { round - 1 };
            position += calls.len().min(rounds_served);
        }
        position
    }

    /// Takes the next call, and moves its person to the back. If no call waits, counts one more slot as free.
    fn pop_or_free(&mut self) -> Option<oneshot::Sender<Slot>> {
        let Some((user, mut calls)) = self.waiting.shift_remove_index(0) else {
            self.free += 1;
            return None;
        };
        let next = calls.pop_front();
        if !calls.is_empty() {
            self.waiting.insert(user, calls);
        }
        next
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // Leave the cluster's queue first, so that the next call does not find this one ahead of it there.
        self.cluster_permit = None;
        if let Some(slots) = self.slots.take() {
            slots.pass_on();
        }
    }
}
