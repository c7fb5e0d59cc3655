//! Measures how much an agent has sent in a turn, and how long it has been silent.

use std::time::Duration;

use tokio::time::Instant;

use crate::protocols::framer::SIZE_LIMIT;
use crate::protocols::response::KEEP_ALIVE_SILENCES;

/// The largest image that an answer keeps, as a `data:` URL.
const MAX_IMAGE_BYTES: usize = 8 << 20;
/// The share of [`SIZE_LIMIT`] that images may not use, so that the rest of the answer still fits.
const TEXT_RESERVE_BYTES: usize = 1 << 20;

/// The size of an agent's output so far, and when it was last heard from.
pub struct OutputProgress {
    /// The bytes of text, images, step headings and cards. Arguments and results have limits of their own, in
    /// `step_log`.
    bytes: usize,
    /// When anything last arrived, even a keep-alive.
    last_heard: Instant,
    /// When something other than a keep-alive last arrived.
    last_progress: Instant,
}

/// What the agent is waiting for, which decides how long it may be silent.
#[derive(Clone, Copy)]
pub enum WaitingFor {
    Person,
    Tool,
    Model,
}

/// A period of silence, and how long it may last.
pub struct Silence {
    pub since: Instant,
    pub limit: Duration,
}

impl Silence {
    pub fn deadline(&self) -> Instant {
        self.since + self.limit
    }
}

impl OutputProgress {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { bytes: 0, last_heard: now, last_progress: now }
    }

    pub fn record_keep_alive(&mut self) {
        self.last_heard = Instant::now();
    }

    pub fn record_progress(&mut self) {
        self.last_heard = Instant::now();
        self.last_progress = self.last_heard;
    }

    /// Records `size` bytes of progress, and returns whether the total is still within the size limit.
    pub fn admit(&mut self, size: usize) -> bool {
        self.record_progress();
        self.bytes += size;
        !self.is_too_large()
    }

    /// Records an image of `size` bytes if there is room for it, and returns whether there was.
    pub fn admit_image(&mut self, size: usize) -> bool {
        self.record_progress();
        let fits = size <= MAX_IMAGE_BYTES && self.bytes + size + TEXT_RESERVE_BYTES <= SIZE_LIMIT;
        if fits {
            self.bytes += size;
        }
        fits
    }

    /// Whether the output has passed [`SIZE_LIMIT`], the most bytes that one answer may have.
    pub fn is_too_large(&self) -> bool {
        self.bytes > SIZE_LIMIT
    }

    /// The silence that will run out first. Total silence may last for `limit`. While keep-alives arrive or a
    /// tool runs, the agent may go without progress for [`KEEP_ALIVE_SILENCES`] times as long. Waiting for a
    /// person is not silence.
    pub fn silence(&self, waiting_for: WaitingFor, limit: Duration) -> Silence {
        let total = Silence { since: self.last_heard, limit };
        let without_progress = Silence { since: self.last_progress, limit: limit * KEEP_ALIVE_SILENCES };
        match waiting_for {
            WaitingFor::Person => Silence { since: Instant::now(), limit },
            WaitingFor::Tool => without_progress,
            WaitingFor::Model => std::cmp::min_by_key(total, without_progress, Silence::deadline),
        }
    }
}
