//! Shares out file descriptors, so that work that has been accepted never lacks one.
//!
//! A client's connection takes one, and so does a running turn, for its provider.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::protocols::POOLED;

pub struct Capacity(Arc<Mutex<Counts>>);

struct Counts {
    descriptors: usize,
    most_turns: usize,
    connections: usize,
    /// By provider, since one's idle sockets are of no use to another.
    pools: HashMap<Arc<str>, Pool>,
}

struct Pool {
    turns: usize,
    /// The most turns that have lately run together, and when. Their sockets are still open.
    peak: (usize, Instant),
}

/// Room for one connection, or for one turn with this provider, until it is dropped.
pub struct CapacityPermit(Arc<Mutex<Counts>>, Option<Arc<str>>);

impl Capacity {
    /// For the store, agents' commands and pipes, and connections that are being turned away.
    pub const SPARE: usize = 64;

    pub fn new(descriptors: usize, workers: usize, most_turns: u32) -> Self {
        let descriptors = descriptors.saturating_sub(Self::SPARE + 4 * workers).max(16);
        let counts =
            Counts { descriptors, most_turns: most_turns as usize, connections: 0, pools: HashMap::new() };
        Self(Arc::new(Mutex::new(counts)))
    }

    /// Some are kept back, so that those who are connected can still start turns.
    pub fn connection(&self) -> Option<CapacityPermit> {
        let mut counts = self.0.lock();
        (counts.free() > counts.descriptors / 16).then(|| {
            counts.connections += 1;
            CapacityPermit(self.0.clone(), None)
        })
    }

    pub fn connections(&self) -> usize {
        self.0.lock().connections
    }

    pub fn has_room_for_turn(&self, provider: &str) -> bool {
        let mut counts = self.0.lock();
        let has_socket =
            counts.free() > 0 || counts.pools.get(provider).is_some_and(|pool| pool.turns < pool.peak.0);
        has_socket && counts.pools.values().map(|pool| pool.turns).sum::<usize>() < counts.most_turns
    }

    /// It cannot fail, since a turn that was queued has been accepted.
    pub fn turn(&self, provider: &Arc<str>) -> CapacityPermit {
        let empty = || Pool { turns: 0, peak: (0, Instant::now()) };
        self.0.lock().pools.entry(provider.clone()).or_insert_with(empty).turns += 1;
        CapacityPermit(self.0.clone(), Some(provider.clone()))
    }
}

impl Counts {
    fn free(&mut self) -> usize {
        let now = Instant::now();
        let sockets: usize = self.pools.values_mut().map(|pool| pool.sockets(now)).sum();
        self.descriptors.saturating_sub(self.connections + sockets)
    }
}

impl Pool {
    fn sockets(&mut self, now: Instant) -> usize {
        if self.turns >= self.peak.0 || now - self.peak.1 > POOLED {
            self.peak = (self.turns, now);
        }
        self.peak.0
    }
}

impl Drop for CapacityPermit {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        let Some(provider) = &self.1 else { return counts.connections -= 1 };
        if let Some(pool) = counts.pools.get_mut(provider) {
            pool.sockets(Instant::now());
            pool.turns -= 1;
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
            let berths = std::iter::from_fn(|| {
                capacity.has_room_for_turn(provider).then(|| capacity.turn(&provider.into()))
            });
            berths.collect::<Vec<_>>().len()
        };
        assert_eq!([fill("a"), fill("b"), fill("a")], [20, 0, 20]);
        tokio::time::advance(POOLED * 2).await;
        assert_eq!(fill("b"), 20);
    }
}
