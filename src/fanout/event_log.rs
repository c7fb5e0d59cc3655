//! Numbers a conversation's events, encodes each once, and keeps the recent ones for replay.
//!
//! Replay and live events come from this one place, so a viewer sees each once and in order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::outbox::Frame;
use super::subscribers::{CatchUp, Shown, SubscriberUpdate, Subscribers};
use crate::model::{Channel, Envelope, Epoch, Event, EventId, TurnId};

const REPLAY_BYTES: usize = 512 << 10;
const RUN_BYTES: usize = 16 << 10;

pub struct EventLog {
    pub subscribers: Arc<Subscribers>,
    last: EventId,
    recent: VecDeque<LoggedEvent>,
    recent_bytes: usize,
    /// Every event after this one is in `recent`.
    horizon: EventId,
    /// A large one, so that viewers who join together share it.
    snapshot: RefCell<Option<Frame>>,
}

struct LoggedEvent {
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

impl LoggedEvent {
    fn size(&self) -> usize {
        match &self.held {
            // One large event does not push out all others, since a turn's viewer may come just after it.
            Held::Frame(frame) => frame.size().min(REPLAY_BYTES / 2),
            Held::Deltas(run) => run.text.len() + run.ends.len() * size_of::<u32>(),
        }
    }
}

impl EventLog {
    /// Numbers events in the epoch after `stored`, which must be stored before the first is emitted.
    pub fn new(stored: Epoch, subscribers: Arc<Subscribers>) -> Self {
        let start = stored.next().start();
        Self {
            subscribers,
            last: start,
            recent: VecDeque::new(),
            recent_bytes: 0,
            horizon: start,
            snapshot: RefCell::default(),
        }
    }

    pub fn last(&self) -> EventId {
        self.last
    }

    pub fn emit(&mut self, turn: Option<TurnId>, event: Event) {
        self.last = self.last.next();
        self.forget_snapshot();
        let envelope = self.envelope(self.last, turn, event);
        let frame = Frame::event(&envelope);
        let shown =
            Shown { frame: frame.clone(), id: self.last, turn, ends_turn: envelope.event.ends_turn() };
        self.subscribers.cue(&SubscriberUpdate::Show(shown));
        match &envelope.event {
            Event::Delta { text } => self.keep_delta(turn, Channel::Text, text),
            Event::Reasoning { text } => self.keep_delta(turn, Channel::Reasoning, text),
            _ => {
                let entry = LoggedEvent { first: self.last, turn, held: Held::Frame(frame) };
                self.recent_bytes += entry.size();
                self.recent.push_back(entry);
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
        if let Some(LoggedEvent { turn: own, held: Held::Deltas(run), .. }) = self.recent.back_mut()
            && (*own, run.channel) == (turn, channel)
            && run.text.len() < RUN_BYTES
        {
            run.text.push_str(text);
            return run.ends.push(run.text.len() as u32);
        }
        let run = Deltas { channel, text: text.into(), ends: vec![text.len() as u32] };
        self.recent.push_back(LoggedEvent { first: self.last, turn, held: Held::Deltas(run.into()) });
    }

    /// The events after `cursor`, of one turn or of all, unless some are gone.
    pub fn replay(&self, cursor: Option<EventId>, turn: Option<TurnId>) -> Option<CatchUp> {
        let (cursor, mut frames) =
            (cursor.filter(|cursor| (self.horizon..=self.last).contains(cursor))?, Vec::new());
        let missed =
            self.recent.range(self.recent.partition_point(|entry| entry.first <= cursor).saturating_sub(1)..);
        for LoggedEvent { first, turn, held } in missed.filter(|entry| turn.is_none() || entry.turn == turn) {
            let run = match held {
                Held::Frame(frame) => {
                    frames.extend((*first > cursor).then(|| frame.clone()));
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
                frames.push(Frame::event(&self.envelope(id, *turn, event)));
            }
        }
        Some(CatchUp { frames, ..self.nothing() })
    }

    /// One event that sums up everything until now.
    pub fn brief(&self, turn: Option<TurnId>, event: Event) -> CatchUp {
        CatchUp { frames: vec![Frame::event(&self.envelope(self.last, turn, event))], ..self.nothing() }
    }

    pub fn snapshot<'a>(&self, event: impl FnOnce() -> Event<'a>) -> CatchUp {
        let frame =
            self.snapshot.take().unwrap_or_else(|| Frame::event(&self.envelope(self.last, None, event())));
        self.snapshot.replace(Some(frame.clone()).filter(|frame| frame.size() > RUN_BYTES));
        CatchUp { frames: vec![frame], ..self.nothing() }
    }

    pub fn forget_snapshot(&mut self) {
        *self.snapshot.get_mut() = None;
    }

    /// For a viewer who has missed nothing.
    pub fn nothing(&self) -> CatchUp {
        CatchUp { frames: Vec::new(), last: self.last, is_over: false }
    }

    pub fn rest(&self, stored: Epoch) {
        self.subscribers.cue(&SubscriberUpdate::Rest { last: self.last, next: stored.next().start() });
    }

    fn envelope<'a>(&self, cursor: EventId, turn: Option<TurnId>, event: Event<'a>) -> Envelope<'a> {
        Envelope { event, turn, conversation_id: self.subscribers.conversation, cursor }
    }
}
