//! Numbers a conversation's events, encodes each once, and keeps the recent ones for replay.
//!
//! Replay and live events come from this one place, so a viewer sees each once and in order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::audience::{Audience, Viewer};
use super::outbox::Frame;
use crate::model::{ConversationId, Envelope, Epoch, Event, EventId, TurnId};

const REPLAY_BYTES: usize = 512 << 10;

pub struct Journal {
    conversation: ConversationId,
    audience: Arc<Audience>,
    last: EventId,
    recent: VecDeque<Entry>,
    recent_bytes: usize,
    /// Every event after this one is in `recent`.
    horizon: EventId,
}

struct Entry {
    id: EventId,
    turn: Option<TurnId>,
    frame: Frame,
}

impl Journal {
    /// Numbers events in the epoch after `stored`, which must be stored before the first is emitted.
    pub fn new(conversation: ConversationId, stored: Epoch, audience: Arc<Audience>) -> Self {
        let start = stored.next().start();
        Self { conversation, audience, last: start, recent: VecDeque::new(), recent_bytes: 0, horizon: start }
    }

    pub fn last(&self) -> EventId {
        self.last
    }

    pub fn emit(&mut self, turn: Option<TurnId>, event: Event) {
        self.last = self.last.next();
        let ends_turn = event.ends_turn();
        let frame = self.frame(turn, event);
        self.audience.show(&frame, turn, ends_turn);
        self.recent_bytes += frame.size();
        self.recent.push_back(Entry { id: self.last, turn, frame });
        while self.recent_bytes > REPLAY_BYTES
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_bytes -= oldest.frame.size();
            self.horizon = oldest.id;
        }
    }

    /// Gives `viewer` the events after `cursor`, of one turn or of all. `false` if some are gone.
    pub fn replay(&self, viewer: &Viewer, cursor: EventId, turn: Option<TurnId>) -> bool {
        let held = (self.horizon..=self.last).contains(&cursor);
        if held {
            let missed = self.recent.range(self.recent.partition_point(|entry| entry.id <= cursor)..);
            missed
                .filter(|entry| turn.is_none() || entry.turn == turn)
                .all(|entry| viewer.outbox.push(&entry.frame));
        }
        held
    }

    /// Gives `viewer` alone an event that sums up everything until now.
    pub fn brief(&self, viewer: &Viewer, turn: Option<TurnId>, event: Event) {
        viewer.outbox.push(&self.frame(turn, event));
    }

    pub fn seat(&self, viewer: &Arc<Viewer>, turn: Option<TurnId>) {
        self.audience.seat(viewer, turn);
    }

    fn frame(&self, turn: Option<TurnId>, event: Event) -> Frame {
        Frame::event(&Envelope { event, turn, conversation_id: self.conversation, cursor: self.last })
    }
}
