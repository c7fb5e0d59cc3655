//! Numbers a conversation's events, encodes each once, and keeps the recent ones for replay.
//!
//! Replayed and live events both come from here, so a subscriber gets each event once and in order.
//!
//! A *frame* is an encoded event, and a *delta* is an event with the next piece of an answer's text or reasoning. A
//! *snapshot* is one event with the conversation as it is now.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::outbox::Frame;
use super::subscribers::Subscribers;
use super::update::{CatchUp, EncodedEvent, SubscriberUpdate};
use crate::model::{Channel, Envelope, Epoch, Event, EventId, TurnId};

/// How much is kept for replay. A subscriber that is further behind gets a snapshot.
const REPLAY_BYTES: usize = 512 << 10;
/// The bytes of text after which a new [`DeltaRun`] begins. Old events are dropped a whole run at a time.
const DELTA_RUN_BYTES: usize = 16 << 10;
/// A smaller snapshot is cheaper to encode again than to keep.
const MIN_CACHED_SNAPSHOT_BYTES: usize = 16 << 10;

pub struct EventLog {
    pub subscribers: Arc<Subscribers>,
    /// The id of the latest event.
    last: EventId,
    recent: VecDeque<LogEntry>,
    recent_bytes: usize,
    /// Every event after this one is in `recent`.
    oldest_cursor: EventId,
    /// Kept until the next event, so that subscribers that attach together share one snapshot.
    cached_snapshot: RefCell<Option<Frame>>,
}

/// One event, or a run of deltas with consecutive ids.
struct LogEntry {
    first: EventId,
    turn: Option<TurnId>,
    content: LogContent,
}

enum LogContent {
    Frame(Frame),
    /// Deltas are kept as bare text, because a token's frame is ten times its size and is seldom needed again.
    Deltas(Box<DeltaRun>),
}

/// Consecutive deltas of one turn and channel, joined into one text.
struct DeltaRun {
    channel: Channel,
    text: String,
    /// The offset in `text` at which each delta ends.
    ends: Vec<u32>,
}

impl LogEntry {
    /// The bytes that it counts for against [`REPLAY_BYTES`].
    fn size(&self) -> usize {
        match &self.content {
            // One large event must not push out all others, since a turn's subscriber may attach just after it.
            LogContent::Frame(frame) => frame.size().min(REPLAY_BYTES / 2),
            LogContent::Deltas(run) => run.text.len() + run.ends.len() * size_of::<u32>(),
        }
    }
}

impl DeltaRun {
    fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let mut start = 0;
        self.ends.iter().map(move |&end| {
            let text = self.text[start..end as usize].into();
            start = end as usize;
            match self.channel {
                Channel::Text => Event::Delta { text },
                Channel::Reasoning => Event::Reasoning { text },
            }
        })
    }
}

impl EventLog {
    /// Numbers events in the epoch after `stored`. That epoch must itself be stored before the first is emitted.
    pub fn new(stored: Epoch, subscribers: Arc<Subscribers>) -> Self {
        let start = stored.next().start();
        Self {
            subscribers,
            last: start,
            recent: VecDeque::new(),
            recent_bytes: 0,
            oldest_cursor: start,
            cached_snapshot: RefCell::default(),
        }
    }

    /// The id of the latest event.
    pub fn last(&self) -> EventId {
        self.last
    }

    /// Gives `event` the next id, sends it to the subscribers, and keeps it for replay.
    pub fn emit(&mut self, turn: Option<TurnId>, event: Event) {
        self.last = self.last.next();
        self.forget_snapshot();
        let envelope = self.envelope(self.last, turn, event);
        let frame = Frame::event(&envelope);
        let encoded =
            EncodedEvent { frame: frame.clone(), id: self.last, turn, ends_turn: envelope.event.ends_turn() };
        self.subscribers.broadcast(&SubscriberUpdate::Event(encoded));
        match &envelope.event {
            Event::Delta { text } => self.keep_delta(turn, Channel::Text, text),
            Event::Reasoning { text } => self.keep_delta(turn, Channel::Reasoning, text),
            _ => self.keep(turn, LogContent::Frame(frame)),
        }
        self.drop_oldest();
    }

    /// The events after `cursor`, of one turn or of all. `None` if there is no cursor, or they are not all kept.
    pub fn replay(&self, cursor: Option<EventId>, turn: Option<TurnId>) -> Option<CatchUp> {
        let cursor = cursor.filter(|cursor| (self.oldest_cursor..=self.last).contains(cursor))?;
        // The entry that holds the cursor's own event may hold later deltas too.
        let first_needed = self.recent.partition_point(|entry| entry.first <= cursor).saturating_sub(1);
        let mut frames = Vec::new();
        for entry in self.recent.range(first_needed..) {
            if turn.is_some() && entry.turn != turn {
                continue;
            }
            match &entry.content {
                LogContent::Frame(frame) if entry.first > cursor => frames.push(frame.clone()),
                LogContent::Frame(_) => {}
                LogContent::Deltas(run) => {
                    let ids = (entry.first.0..).map(EventId);
                    for (id, event) in ids.zip(run.events()).filter(|(id, _)| *id > cursor) {
                        frames.push(Frame::event(&self.envelope(id, entry.turn, event)));
                    }
                }
            }
        }
        Some(self.catch_up(frames))
    }

    /// Catches a subscriber up with one event that stands for all events until now, such as a turn's end.
    pub fn summary(&self, turn: Option<TurnId>, event: Event) -> CatchUp {
        self.catch_up(vec![Frame::event(&self.envelope(self.last, turn, event))])
    }

    /// Catches a subscriber up with a snapshot. `event` is called only if none is cached.
    pub fn snapshot<'a>(&self, event: impl FnOnce() -> Event<'a>) -> CatchUp {
        let cached = self.cached_snapshot.take();
        let frame = cached.unwrap_or_else(|| Frame::event(&self.envelope(self.last, None, event())));
        if frame.size() > MIN_CACHED_SNAPSHOT_BYTES {
            self.cached_snapshot.replace(Some(frame.clone()));
        }
        self.catch_up(vec![frame])
    }

    /// Must be called when the conversation changes without an event.
    pub fn forget_snapshot(&mut self) {
        *self.cached_snapshot.get_mut() = None;
    }

    /// The catch-up of a subscriber that has missed nothing.
    pub fn up_to_date(&self) -> CatchUp {
        self.catch_up(Vec::new())
    }

    /// Tells the subscribers that the actor stops, and that the next one will number events after `stored`.
    pub fn announce_unload(&self, stored: Epoch) {
        self.subscribers
            .broadcast(&SubscriberUpdate::Unloaded { last: self.last, next: stored.next().start() });
    }

    fn keep(&mut self, turn: Option<TurnId>, content: LogContent) {
        let entry = LogEntry { first: self.last, turn, content };
        self.recent_bytes += entry.size();
        self.recent.push_back(entry);
    }

    fn keep_delta(&mut self, turn: Option<TurnId>, channel: Channel, text: &str) {
        if let Some(newest) = self.recent.back_mut()
            && let LogContent::Deltas(run) = &mut newest.content
            && newest.turn == turn
            && run.channel == channel
            && run.text.len() < DELTA_RUN_BYTES
        {
            run.text.push_str(text);
            run.ends.push(run.text.len() as u32);
            self.recent_bytes += text.len() + size_of::<u32>();
        } else {
            let run = DeltaRun { channel, text: text.into(), ends: vec![text.len() as u32] };
            self.keep(turn, LogContent::Deltas(Box::new(run)));
        }
    }

    fn drop_oldest(&mut self) {
        while self.recent_bytes > REPLAY_BYTES
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_bytes -= oldest.size();
            self.oldest_cursor = match self.recent.front() {
                Some(next) => EventId(next.first.0 - 1),
                None => self.last,
            };
        }
    }

    /// `is_over` would say that the subscriber's turn has ended. The log does not know that, so its caller sets it.
    fn catch_up(&self, frames: Vec<Frame>) -> CatchUp {
        CatchUp { frames, last: self.last, is_over: false }
    }

    /// Wraps an event with its id, turn and conversation, which is the form that clients get.
    fn envelope<'a>(&self, cursor: EventId, turn: Option<TurnId>, event: Event<'a>) -> Envelope<'a> {
        Envelope { event, turn, conversation_id: self.subscribers.conversation, cursor }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ConversationId;

    fn empty_log() -> EventLog {
        EventLog::new(Epoch::default(), Subscribers::new(ConversationId::generate()))
    }

    /// The event that `line` describes, as `TYPE TEXT`.
    fn event(line: &str) -> Event<'_> {
        match line.split_once(' ').unwrap() {
            ("delta", text) => Event::Delta { text: text.into() },
            ("reasoning", text) => Event::Reasoning { text: text.into() },
            (_, text) => Event::Retrying { text: text.into() },
        }
    }

    /// Each frame's id, and its event as `TYPE TEXT`.
    fn describe(catch_up: &CatchUp) -> Vec<(u64, String)> {
        let describe_frame = |frame: &Frame| {
            let json: serde_json::Value = serde_json::from_str(&frame.json()).unwrap();
            let line = format!("{} {}", json["type"].as_str().unwrap(), json["text"].as_str().unwrap());
            (json["cursor"].as_u64().unwrap(), line)
        };
        catch_up.frames.iter().map(describe_frame).collect()
    }

    #[test]
    fn a_replay_from_any_cursor_has_exactly_the_later_events_with_their_own_ids() {
        let first_turn = Some(TurnId::generate());
        let second_turn = Some(TurnId::generate());
        let events = [
            (first_turn, "reasoning hm"),
            (first_turn, "reasoning é"),
            (first_turn, "delta one"),
            (second_turn, "retrying later"),
            (first_turn, "delta 二"),
            (first_turn, "delta "),
            (second_turn, "delta three"),
        ];
        let mut log = empty_log();
        let start = log.last().0;
        for (turn, line) in events {
            log.emit(turn, event(line));
        }
        for followed in [None, first_turn, second_turn] {
            for seen in 0..=events.len() {
                let expected: Vec<_> = (start + 1..)
                    .zip(events)
                    .skip(seen)
                    .filter(|(_, (turn, _))| followed.is_none() || *turn == followed)
                    .map(|(id, (_, line))| (id, line.to_owned()))
                    .collect();
                let replayed = log.replay(Some(EventId(start + seen as u64)), followed).unwrap();
                assert_eq!(describe(&replayed), expected, "after {seen} events");
                assert_eq!(replayed.last, log.last());
            }
        }
    }

    #[test]
    fn a_cursor_from_another_epoch_or_from_the_future_gets_no_replay() {
        let mut log = empty_log();
        log.emit(None, event("delta one"));
        for cursor in [None, Some(EventId(1)), Some(log.last().next())] {
            assert!(log.replay(cursor, None).is_none(), "{cursor:?}");
        }
    }

    #[test]
    fn the_log_stays_within_its_bound_and_a_replay_is_whole_or_refused() {
        let mut log = empty_log();
        let start = log.last().0;
        let line = format!("delta {}", "x".repeat(10_000));
        for _ in 0..100 {
            log.emit(None, event(&line));
            assert!(log.recent_bytes <= REPLAY_BYTES);
        }
        let replayed_count = |seen: u64| Some(log.replay(Some(EventId(start + seen)), None)?.frames.len());
        assert_eq!([0, 47, 48, 49, 100].map(replayed_count), [None, None, Some(52), Some(51), Some(0)]);
    }

    #[test]
    fn one_huge_event_does_not_push_out_those_before_it() {
        let mut log = empty_log();
        let start = log.last();
        log.emit(None, event("delta one"));
        log.emit(None, event(&format!("retrying {}", "x".repeat(2 * REPLAY_BYTES))));
        assert_eq!(log.replay(Some(start), None).unwrap().frames.len(), 2);
    }

    #[test]
    fn a_large_snapshot_is_shared_only_until_the_next_event() {
        let mut log = empty_log();
        let large = format!("retrying {}", "x".repeat(MIN_CACHED_SNAPSHOT_BYTES));
        log.snapshot(|| event(&large));
        assert_eq!(describe(&log.snapshot(|| event("retrying new")))[0].1, large);
        log.emit(None, event("delta one"));
        assert_eq!(describe(&log.snapshot(|| event("retrying new")))[0].1, "retrying new");
    }
}
