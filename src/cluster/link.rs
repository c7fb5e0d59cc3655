//! One node's line to another: notes in order, in numbered pieces, so that the receiver notices any loss.

use std::borrow::Cow;
use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::message::{Outgoing, PeerMessage, PeerRequest};
use crate::fanout::{RemoteSubscribers, SubscriberUpdate};
use crate::model::{ConversationId, NodeId};

/// Past this backlog, new orders are refused. Past twice this, it is dropped, as a loss.
const BUSY_BYTES: usize = 128 << 20;

pub struct Link {
    pub peer: NodeId,
    pub opened: Instant,
    /// Rung when there is something to take.
    pub ready: Notify,
    outgoing: Mutex<Backlog>,
    incoming: Mutex<Arrivals>,
}

#[derive(Default)]
struct Backlog {
    bytes: Vec<u8>,
    was_dropped: bool,
    is_closed: bool,
    requests: u64,
    unanswered: HashMap<u64, oneshot::Sender<Box<RawValue>>>,
}

#[derive(Default)]
struct Arrivals {
    next_piece: u64,
    /// The start of a note that goes on in the next piece.
    partial: Vec<u8>,
}

pub struct Received {
    pub notes: Vec<PeerMessage<'static>>,
    /// Something went missing before these.
    pub follows_gap: bool,
}

impl Link {
    pub fn new(peer: NodeId) -> Self {
        Self {
            peer,
            opened: Instant::now(),
            ready: Notify::new(),
            outgoing: Mutex::default(),
            incoming: Mutex::default(),
        }
    }

    /// `false` once it is closed.
    pub fn send(&self, note: &Outgoing) -> bool {
        let mut backlog = self.outgoing.lock();
        if backlog.is_closed {
            return false;
        }
        if backlog.bytes.len() > 2 * BUSY_BYTES {
            (backlog.bytes, backlog.was_dropped) = (Vec::new(), true);
        }
        if backlog.bytes.is_empty() {
            self.ready.notify_one();
        }
        serde_json::to_writer(&mut backlog.bytes, note).expect("notes hold only what JSON can express");
        backlog.bytes.push(b'\n');
        true
    }

    pub fn is_closed(&self) -> bool {
        self.outgoing.lock().is_closed
    }

    pub fn is_busy(&self) -> bool {
        self.outgoing.lock().bytes.len() > BUSY_BYTES
    }

    /// `None` if the request or its reply may have been lost.
    pub async fn request(&self, request: &PeerRequest) -> Option<Box<RawValue>> {
        let (sender, reply) = oneshot::channel();
        let number = {
            let mut backlog = self.outgoing.lock();
            let number = backlog.requests;
            backlog.requests += 1;
            backlog.unanswered.insert(number, sender);
            number
        };
        if !self.send(&PeerMessage::PeerRequest(number, Cow::Borrowed(request))) {
            self.abandon_requests();
        }
        reply.await.ok()
    }

    pub fn answer(&self, number: u64, reply: Box<RawValue>) {
        self.outgoing.lock().unanswered.remove(&number).map(|waiting| waiting.send(reply));
    }

    pub fn abandon_requests(&self) {
        self.outgoing.lock().unanswered.clear();
    }

    /// What has been sent so far still leaves.
    pub fn close(&self) {
        self.outgoing.lock().is_closed = true;
        self.abandon_requests();
        self.ready.notify_one();
    }

    /// The bytes to publish, and whether some were dropped before them. `None` after the last.
    pub fn take(&self) -> Option<(Vec<u8>, bool)> {
        let mut backlog = self.outgoing.lock();
        let is_over = backlog.is_closed && backlog.bytes.is_empty();
        (!is_over).then(|| (std::mem::take(&mut backlog.bytes), std::mem::take(&mut backlog.was_dropped)))
    }

    pub fn receive(&self, number: u64, piece: &[u8]) -> Received {
        let Arrivals { next_piece, partial } = &mut *self.incoming.lock();
        let follows_gap = std::mem::replace(next_piece, number.saturating_add(1)) != number;
        if follows_gap {
            partial.clear();
        }
        let (whole, rest) =
            piece.split_at(piece.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        let mut notes = Vec::new();
        for line in whole.split_inclusive(|&byte| byte == b'\n') {
            let line = if partial.is_empty() {
                Cow::Borrowed(line)
            } else {
                [&std::mem::take(partial), line].concat().into()
            };
            // The tail of a lost note is never valid JSON, and a newer release may have notes of its own.
            notes.extend(
                serde_json::from_slice(&line)
                    .inspect_err(|error| tracing::debug!(%error, "a note was skipped")),
            );
        }
        partial.extend(rest);
        Received { notes, follows_gap }
    }
}

impl RemoteSubscribers for Link {
    fn send_update(&self, conversation: ConversationId, cue: &SubscriberUpdate) -> bool {
        self.send(&PeerMessage::SubscriberUpdate(conversation, cue))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::UserId;
    use crate::notify::Topic;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn notes_arrive_whole_and_in_order_however_they_are_cut_and_any_loss_is_noticed(
            names in prop::collection::vec("(?s).{0,40}", 1..20),
            size in 1..200usize,
            lost in prop::option::of(any::<prop::sample::Index>()),
        ) {
            let (sender, receiver) = (Link::new(NodeId::generate()), Link::new(NodeId::generate()));
            for name in &names {
                sender.send(&PeerMessage::Notified(Topic::List(UserId(name.as_str().into()))));
            }
            let (bytes, _) = sender.take().unwrap();
            let lost = lost.map(|index| index.index(bytes.len().div_ceil(size)) as u64);
            let (mut arrived, mut gaps) = (Vec::new(), 0);
            for (number, piece) in (0..).zip(bytes.chunks(size).chain([&[][..]])).filter(|(n, _)| Some(*n) != lost) {
                let Received { notes, follows_gap } = receiver.receive(number, piece);
                gaps += usize::from(follows_gap);
                arrived.extend(notes.into_iter().map(|note| match note {
                    PeerMessage::Notified(Topic::List(user)) => user.to_string(),
                    _ => panic!("a note that was never sent"),
                }));
            }
            prop_assert_eq!(gaps, usize::from(lost.is_some()));
            let mut sent = names.iter();
            prop_assert!(arrived.iter().all(|name| sent.any(|other| other == name)));
            prop_assert_eq!(arrived.len() == names.len(), lost.is_none());
        }
    }
}
