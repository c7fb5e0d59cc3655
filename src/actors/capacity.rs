//! Shares out file descriptors, so that work that has been accepted never lacks one.
//!
//! A client's connection takes one, and so does a running turn, for its provider.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long the HTTP client keeps a provider's socket after its turn.
const POOLED: Duration = Duration::from_secs(90);

pub struct Capacity(Arc<Mutex<Counts>>);

struct Counts {
    descriptors: usize,
    most_turns: usize,
    connections: usize,
    turns: usize,
    /// The most turns that have lately run together, and when. Their sockets are still open.
    peak: (usize, Instant),
}

/// Room for one connection or turn, until this is dropped.
pub struct Berth(Arc<Mutex<Counts>>, fn(&mut Counts) -> &mut usize);

impl Capacity {
    /// For the store, agents' commands and pipes, and connections that are being turned away.
    pub const SPARE: usize = 64;

    pub fn new(descriptors: usize, workers: usize, most_turns: u32) -> Self {
        let descriptors = descriptors.saturating_sub(Self::SPARE + 4 * workers).max(16);
        let counts = Counts {
            descriptors,
            most_turns: most_turns as usize,
            connections: 0,
            turns: 0,
            peak: (0, Instant::now()),
        };
        Self(Arc::new(Mutex::new(counts)))
    }

    /// Some are kept back, so that those who are connected can still start turns.
    pub fn connection(&self) -> Option<Berth> {
        let has_room = {
            let mut counts = self.0.lock();
            counts.free() > counts.descriptors / 16
        };
        has_room.then(|| self.take(|counts| &mut counts.connections))
    }

    pub fn connections(&self) -> usize {
        self.0.lock().connections
    }

    pub fn has_room_for_turn(&self) -> bool {
        let mut counts = self.0.lock();
        counts.turns < counts.most_turns && (counts.free() > 0 || counts.turns < counts.peak.0)
    }

    /// It cannot fail, since a turn that was queued has been accepted.
    pub fn turn(&self) -> Berth {
        self.take(|counts| &mut counts.turns)
    }

    fn take(&self, count: fn(&mut Counts) -> &mut usize) -> Berth {
        *count(&mut self.0.lock()) += 1;
        Berth(self.0.clone(), count)
    }
}

impl Counts {
    fn note_peak(&mut self) {
        if self.turns >= self.peak.0 || self.peak.1.elapsed() > POOLED {
            self.peak = (self.turns, Instant::now());
        }
    }

    fn free(&mut self) -> usize {
        self.note_peak();
        self.descriptors.saturating_sub(self.connections + self.peak.0)
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        counts.note_peak();
        *self.1(&mut counts) -= 1;
    }
}
