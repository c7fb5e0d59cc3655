//! The ids of a conversation's events, which clients use as cursors.
//!
//! An id is an epoch followed by a counter. Only the epoch is stored, so an event costs no write, and yet ids keep
//! growing across restarts.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The high bits of an [`EventId`]. Each time a conversation is loaded, its events begin in a new epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(u32);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Returns the id that comes after every event of earlier epochs, and before the first event of this one.
    pub fn start(self) -> EventId {
        EventId(u64::from(self.0) << EventId::COUNTER_BITS)
    }
}

/// An event's place in its conversation. It only grows, and stays below 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
// Below 2^53, a JavaScript number holds an integer exactly.
pub struct EventId(pub u64);

impl EventId {
    const COUNTER_BITS: u32 = 28;

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Returns the epoch that must be stored before any event after this one is sent.
    ///
    /// It is the epoch of the id that lies half an epoch ahead. Every turn commits, and no turn has that many events.
    /// So if the counter overflows between two commits, it overflows into an epoch that is already stored.
    pub fn epoch_to_store(self) -> Epoch {
        let half_epoch = 1 << (Self::COUNTER_BITS - 1);
        Epoch(((self.0 + half_epoch) >> Self::COUNTER_BITS) as u32)
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_after_a_reload_are_larger_even_if_the_counter_overflowed_mid_turn() {
        let turn_began = EventId(Epoch(4).start().0 - 10);
        let last_sent = EventId(turn_began.0 + 20_000_000);
        assert!(turn_began.epoch_to_store().next().start() > last_sent);
        assert_eq!(Epoch(4).start().next().epoch_to_store(), Epoch(4));
    }
}
