//! Numbers a conversation's events, encodes each once, and keeps the recent ones for replay.
//!
//! Replay and live events come from this one place, so a viewer sees each once and in order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::audience::{Audience, Viewer};
use super::outbox::Frame;
use crate::model::{Channel, ConversationId, Envelope, Epoch, Event, EventId, TurnId};

const REPLAY_BYTES: usize = 512 << 10;
const RUN_BYTES: usize = 16 << 10;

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
    first: EventId,
    turn: Option<TurnId>,
    held: Held,
}

enum Held {
    Frame(Frame),
    /// A run of deltas. A token's frame is ten times its size, and is seldom wanted again.
    Deltas(Box<Deltas>),
}

struct Deltas {
    channel: Channel,
    text: String,
    ends: Vec<u32>,
}

impl Entry {
    fn size(&self) -> usize {
        match &self.held {
            Held::Frame(frame) => frame.size(),
            Held::Deltas(run) => run.text.len() + run.ends.len() * size_of::<u32>(),
        }
    }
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
        let envelope = self.envelope(self.last, turn, event);
        let frame = Frame::event(&envelope);
        self.audience.show(&frame, turn, envelope.event.ends_turn());
        match &envelope.event {
            Event::Delta { text } => self.keep_delta(turn, Channel::Text, text),
            Event::Reasoning { text } => self.keep_delta(turn, Channel::Reasoning, text),
            _ => {
                self.recent_bytes += frame.size();
                self.recent.push_back(Entry { first: self.last, turn, held: Held::Frame(frame) });
            }
        }
        while self.recent_bytes > REPLAY_BYTES
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_bytes -= oldest.size();
            self.horizon = self.recent.front().map_or(self.last, |next| EventId(next.first.0 - 1));
        }
    }

    fn keep_delta(&mut self, turn: Option<TurnId>, channel: Channel, text: &str) {
        self.recent_bytes += text.len() + size_of::<u32>();
        if let Some(Entry { turn: own, held: Held::Deltas(run), .. }) = self.recent.back_mut()
            && (*own, run.channel) == (turn, channel)
            && run.text.len() < RUN_BYTES
        {
            run.text.push_str(text);
            return run.ends.push(run.text.len() as u32);
        }
        let run = Deltas { channel, text: text.into(), ends: vec![text.len() as u32] };
        self.recent.push_back(Entry { first: self.last, turn, held: Held::Deltas(run.into()) });
    }

    /// Gives `viewer` the events after `cursor`, of one turn or of all. `false` if some are gone.
    pub fn replay(&self, viewer: &Viewer, cursor: EventId, turn: Option<TurnId>) -> bool {
        if !(self.horizon..=self.last).contains(&cursor) {
            return false;
        }
        let missed =
            self.recent.range(self.recent.partition_point(|entry| entry.first <= cursor).saturating_sub(1)..);
        for Entry { first, turn, held } in missed.filter(|entry| turn.is_none() || entry.turn == turn) {
            let run = match held {
                Held::Frame(frame) => {
                    if *first > cursor {
                        viewer.outbox.push(frame);
                    }
                    continue;
                }
                Held::Deltas(run) => run,
            };
            let ranges = [0].iter().chain(&run.ends).zip(&run.ends);
            for (id, (&start, &end)) in (first.0..).map(EventId).zip(ranges).filter(|(id, _)| *id > cursor) {
                let text = run.text[start as usize..end as usize].into();
                let event = if run.channel == Channel::Text {
                    Event::Delta { text }
                } else {
                    Event::Reasoning { text }
                };
                viewer.outbox.push(&Frame::event(&self.envelope(id, *turn, event)));
            }
        }
        true
    }

    /// Gives `viewer` alone an event that sums up everything until now.
    pub fn brief(&self, viewer: &Viewer, turn: Option<TurnId>, event: Event) {
        viewer.outbox.push(&Frame::event(&self.envelope(self.last, turn, event)));
    }

    pub fn seat(&self, viewer: &Arc<Viewer>, turn: Option<TurnId>) {
        self.audience.seat(viewer, turn);
    }

    fn envelope<'a>(&self, cursor: EventId, turn: Option<TurnId>, event: Event<'a>) -> Envelope<'a> {
        Envelope { event, turn, conversation_id: self.conversation, cursor }
    }
}
