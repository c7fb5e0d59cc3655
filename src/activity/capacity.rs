//! Shares out the process's file descriptors, so that work that has been accepted never runs out of them.
//!
//! A client's connection takes one descriptor. So does a running turn, for its socket to the provider.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::protocols::POOL_IDLE_TIMEOUT;

/// The descriptors that each worker thread needs for its own runtime.
const DESCRIPTORS_PER_WORKER: usize = 4;
/// The server works with at least this many descriptors, however low the process's limit is.
const MIN_DESCRIPTORS: usize = 16;
/// One in this many descriptors is kept back from new connections, so that connected clients can still start turns.
const KEPT_FOR_TURNS_DIVISOR: usize = 16;

/// Decides whether there is room for another client connection or another turn.
pub struct Capacity(Arc<Mutex<Counts>>);

struct Counts {
    /// The descriptors that connections and turns may use.
    descriptors: usize,
    max_turns: usize,
    connections: usize,
    /// The sockets to each provider. They are counted apart, since one provider cannot use another's idle sockets.
    pools: HashMap<Arc<str>, Pool>,
}

/// An estimate of the sockets that are open to one provider.
struct Pool {
    /// The turns that are running on this provider. Each is taken to use one socket.
    turns: usize,
    /// The most turns that have lately run together. Their sockets stay open, idle, for [`POOL_IDLE_TIMEOUT`].
    peak_turns: usize,
    /// When `peak_turns` was last set.
    peak_at: Instant,
}

/// Holds the room for one connection or one turn, until it is dropped.
pub struct CapacityPermit {
    counts: Arc<Mutex<Counts>>,
    holder: Holder,
}

/// What a permit was taken for.
enum Holder {
    Connection,
    Turn { provider: Arc<str> },
}

impl Capacity {
    /// The descriptors that are set aside for the store, agents' processes and pipes, and connections that are
    /// being turned away.
    pub const SPARE: usize = 64;

    /// `descriptors` is the process's limit on open files.
    pub fn new(descriptors: usize, workers: usize, max_turns: u32) -> Self {
        let set_aside = Self::SPARE + DESCRIPTORS_PER_WORKER * workers;
        let counts = Counts {
            descriptors: descriptors.saturating_sub(set_aside).max(MIN_DESCRIPTORS),
            max_turns: max_turns as usize,
            connections: 0,
            pools: HashMap::new(),
        };
        Self(Arc::new(Mutex::new(counts)))
    }

    /// Takes the room for a client's connection, if there is any besides the share that is kept for turns.
    pub fn connection(&self) -> Option<CapacityPermit> {
        let mut counts = self.0.lock();
        if counts.free_descriptors() <= counts.descriptors / KEPT_FOR_TURNS_DIVISOR {
            return None;
        }
        counts.connections += 1;
        Some(CapacityPermit { counts: self.0.clone(), holder: Holder::Connection })
    }

    /// The number of client connections that are open.
    pub fn connections(&self) -> usize {
        self.0.lock().connections
    }

    /// Whether a new turn would be within `max_turns`, and would have a socket to this provider.
    pub fn has_room_for_turn(&self, provider: &str) -> bool {
        let mut counts = self.0.lock();
        let can_open_socket = counts.free_descriptors() > 0;
        let has_idle_socket = counts.pools.get(provider).is_some_and(|pool| pool.turns < pool.peak_turns);
        let running: usize = counts.pools.values().map(|pool| pool.turns).sum();
        (can_open_socket || has_idle_socket) && running < counts.max_turns
    }

    /// Takes the room for a turn. This cannot fail, because a queued turn has already been accepted and must run.
    /// For a new turn, ask [`Self::has_room_for_turn`] first.
    pub fn turn(&self, provider: &Arc<str>) -> CapacityPermit {
        let empty = || Pool { turns: 0, peak_turns: 0, peak_at: Instant::now() };
        self.0.lock().pools.entry(provider.clone()).or_insert_with(empty).turns += 1;
        CapacityPermit { counts: self.0.clone(), holder: Holder::Turn { provider: provider.clone() } }
    }
}

impl Counts {
    /// The descriptors that are left after the client connections and each provider's sockets, idle ones included.
    fn free_descriptors(&mut self) -> usize {
        let now = Instant::now();
        let mut used = self.connections;
        for pool in self.pools.values_mut() {
            pool.update_peak(now);
            used += pool.peak_turns;
        }
        self.descriptors.saturating_sub(used)
    }
}

impl Pool {
    /// Raises the peak to the running turns, or lowers it to them once the idle sockets have been closed.
    fn update_peak(&mut self, now: Instant) {
        if self.turns >= self.peak_turns || now - self.peak_at > POOL_IDLE_TIMEOUT {
            self.peak_turns = self.turns;
            self.peak_at = now;
        }
    }
}

impl Drop for CapacityPermit {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        match &self.holder {
            Holder::Connection => counts.connections -= 1,
            Holder::Turn { provider } => {
                if let Some(pool) = counts.pools.get_mut(provider) {
                    pool.update_peak(Instant::now());
                    pool.turns -= 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idle_sockets_serve_their_own_provider_and_count_against_others_until_they_close() {
        let capacity = Capacity::new(Capacity::SPARE + 20, 0, 1000);
        let fill = |provider: &str| {
            let permits = std::iter::from_fn(|| {
                capacity.has_room_for_turn(provider).then(|| capacity.turn(&provider.into()))
            });
            permits.collect::<Vec<_>>().len()
        };
        assert_eq!([fill("a"), fill("b"), fill("a")], [20, 0, 20]);
        tokio::time::advance(POOL_IDLE_TIMEOUT * 2).await;
        assert_eq!(fill("b"), 20);
    }
}
