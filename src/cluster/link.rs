//! The connection between this node and one other.
//!
//! Messages are lines of JSON, sent in order. The bus cuts them into numbered packets, so the receiver notices any loss.

use std::borrow::Cow;
use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::message::{Outgoing, PeerMessage, PeerRequest};
use crate::fanout::{RemoteSubscribers, SubscriberUpdate};
use crate::model::{ConversationId, NodeId};

/// With more than this waiting to be sent, new commands are refused. At twice this, the backlog is dropped, and
/// the receiver sees that as lost packets.
const BUSY_BYTES: usize = 128 << 20;

/// Both directions of the connection to the node `peer`.
pub struct Link {
    pub peer: NodeId,
    pub opened: Instant,
    /// Notified when there is something for [`Link::take_unsent`].
    pub ready: Notify,
    outgoing: Mutex<Backlog>,
    incoming: Mutex<Incoming>,
}

/// What waits to be sent, and the requests that wait for a reply.
#[derive(Default)]
struct Backlog {
    bytes: Vec<u8>,
    /// Bytes have been dropped since the last were taken.
    was_dropped: bool,
    is_closed: bool,
    next_request: u64,
    awaiting_reply: HashMap<u64, oneshot::Sender<Box<RawValue>>>,
}

/// How far the other node's packets have been read.
#[derive(Default)]
struct Incoming {
    next_packet: u64,
    /// The start of a message that continues in the next packet.
    partial: Vec<u8>,
}

/// The part of the backlog that is to be published next.
pub struct Unsent {
    pub bytes: Vec<u8>,
    /// Earlier bytes were dropped, because the backlog had grown too large.
    pub follows_drop: bool,
}

/// The messages that one packet has completed.
pub struct Received {
    pub messages: Vec<PeerMessage<'static>>,
    /// At least one packet was lost before this one.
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

    /// Queues a message. Returns `false` if the link is closed.
    pub fn send(&self, message: &Outgoing) -> bool {
        let mut backlog = self.outgoing.lock();
        if backlog.is_closed {
            return false;
        }
        if backlog.bytes.len() > 2 * BUSY_BYTES {
            backlog.bytes = Vec::new();
            backlog.was_dropped = true;
        }
        if backlog.bytes.is_empty() {
            self.ready.notify_one();
        }
        serde_json::to_writer(&mut backlog.bytes, message).expect("messages hold only what JSON can express");
        backlog.bytes.push(b'\n');
        true
    }

    pub fn is_closed(&self) -> bool {
        self.outgoing.lock().is_closed
    }

    pub fn is_busy(&self) -> bool {
        self.outgoing.lock().bytes.len() > BUSY_BYTES
    }

    /// Sends a request and waits for its reply. `None` if the request or its reply may have been lost.
    pub async fn request(&self, request: &PeerRequest) -> Option<Box<RawValue>> {
        let (sender, reply) = oneshot::channel();
        let number = {
            let mut backlog = self.outgoing.lock();
            let number = backlog.next_request;
            backlog.next_request += 1;
            backlog.awaiting_reply.insert(number, sender);
            number
        };
        if !self.send(&PeerMessage::Request(number, Cow::Borrowed(request))) {
            self.abandon_requests();
        }
        reply.await.ok()
    }

    /// Passes `reply` to the [`Link::request`] that sent the request `number`, if that still waits.
    pub fn complete_request(&self, number: u64, reply: Box<RawValue>) {
        if let Some(waiting) = self.outgoing.lock().awaiting_reply.remove(&number) {
            let _ = waiting.send(reply);
        }
    }

    /// Makes every request that waits for a reply return `None`.
    pub fn abandon_requests(&self) {
        self.outgoing.lock().awaiting_reply.clear();
    }

    /// Accepts no more messages. Those already queued are still published.
    pub fn close(&self) {
        self.outgoing.lock().is_closed = true;
        self.abandon_requests();
        self.ready.notify_one();
    }

    /// Takes all the bytes that wait to be published. `None` once the link is closed and empty.
    pub fn take_unsent(&self) -> Option<Unsent> {
        let mut backlog = self.outgoing.lock();
        if backlog.is_closed && backlog.bytes.is_empty() {
            return None;
        }
        let bytes = std::mem::take(&mut backlog.bytes);
        let follows_drop = std::mem::take(&mut backlog.was_dropped);
        Some(Unsent { bytes, follows_drop })
    }

    /// Takes in a packet from the other node.
    pub fn receive(&self, number: u64, packet: &[u8]) -> Received {
        let mut incoming = self.incoming.lock();
        let follows_gap = number != incoming.next_packet;
        incoming.next_packet = number.saturating_add(1);
        if follows_gap {
            incoming.partial.clear();
        }
        let mut messages = Vec::new();
        for piece in packet.split_inclusive(|&byte| byte == b'\n') {
            if !piece.ends_with(b"\n") {
                incoming.partial.extend(piece);
                break;
            }
            let parsed = if incoming.partial.is_empty() {
                serde_json::from_slice(piece)
            } else {
                let mut line = std::mem::take(&mut incoming.partial);
                line.extend(piece);
                serde_json::from_slice(&line)
            };
            match parsed {
                Ok(message) => messages.push(message),
                // It is the tail of a lost message, or a kind of message that only a newer release knows.
                Err(error) => tracing::debug!(%error, "a message from another node was skipped"),
            }
        }
        Received { messages, follows_gap }
    }
}

// This is how a conversation that is hosted here reaches its subscribers on the other node.
impl RemoteSubscribers for Link {
    fn send_update(&self, conversation: ConversationId, update: &SubscriberUpdate) -> bool {
        self.send(&PeerMessage::Update(conversation, update))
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
        fn messages_arrive_whole_and_in_order_however_they_are_cut_and_any_loss_is_noticed(
            names in prop::collection::vec("(?s).{0,40}", 1..20),
            packet_size in 1..200usize,
            lost_index in prop::option::of(any::<prop::sample::Index>()),
        ) {
            let sender = Link::new(NodeId::generate());
            let receiver = Link::new(NodeId::generate());
            // Each message carries a name, by which it is recognised when it arrives.
            for name in &names {
                sender.send(&PeerMessage::Notified(Topic::List(UserId(name.as_str().into()))));
            }
            let bytes = sender.take_unsent().unwrap().bytes;
            let mut packets: Vec<&[u8]> = bytes.chunks(packet_size).collect();
            let lost_number = lost_index.map(|index| index.index(packets.len()));
            // An empty keep-alive packet follows, so that the loss of the last real packet shows too.
            packets.push(&[]);
            let mut arrived = Vec::new();
            let mut gaps = 0;
            for (number, packet) in packets.into_iter().enumerate() {
                if Some(number) == lost_number {
                    continue;
                }
                let Received { messages, follows_gap } = receiver.receive(number as u64, packet);
                gaps += usize::from(follows_gap);
                arrived.extend(messages.into_iter().map(|message| match message {
                    PeerMessage::Notified(Topic::List(user)) => user.to_string(),
                    _ => panic!("a message that was never sent"),
                }));
            }
            prop_assert_eq!(gaps, usize::from(lost_number.is_some()));
            // `any` consumes `sent` up to each match, so this checks that the names arrived in the order sent.
            let mut sent = names.iter();
            prop_assert!(arrived.iter().all(|name| sent.any(|other| other == name)));
            prop_assert_eq!(arrived.len() == names.len(), lost_number.is_none());
        }
    }
}
