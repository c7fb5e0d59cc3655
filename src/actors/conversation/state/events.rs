//! The way out of the state for events.

use crate::model::{Event, TurnId};

/// Takes a conversation's events, in order. The driver passes its event log, and tests pass a list.
pub trait EventSink {
    /// `turn` is `None` for an event about the conversation as a whole.
    fn emit(&mut self, turn: Option<TurnId>, event: Event);
}
