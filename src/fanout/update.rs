//! The messages between a conversation's actor and its subscribers. All of them can travel between nodes.
//!
//! A subscriber first *waits* for the events that it missed, and is then *attached*: it gets each new event. A *frame*
//! is an encoded event.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::outbox::Frame;
use crate::model::{ConversationId, EventId, TurnId};

/// Asks a conversation's actor to attach a waiting subscriber. The actor replies with [`SubscriberUpdate::Attach`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Follow {
    pub attempt: AttachAttempt,
    /// Set if the subscriber follows only this turn.
    pub turn: Option<TurnId>,
    /// The last event that the subscriber has. Without one, it gets a snapshot.
    pub cursor: Option<EventId>,
    /// Set by the hosting node if the subscriber is connected to another node.
    #[serde(skip)]
    pub remote: Option<Arc<dyn RemoteSubscribers>>,
}

/// What a conversation's actor tells the subscribers on one node.
#[derive(Serialize, Deserialize)]
pub enum SubscriberUpdate {
    /// The reply to a [`Follow`]. The subscriber gets these frames, and then every later event.
    Attach(AttachAttempt, CatchUp),
    Event(EncodedEvent),
    /// The actor has been unloaded after the event `last`. Its successor will number events from `next`, so a
    /// subscriber that has `last` misses nothing by moving its cursor there.
    Unloaded {
        last: EventId,
        next: EventId,
    },
    /// No more updates will come from the actor that attached these subscribers, so they must attach again.
    Reattach,
    /// The conversation has been deleted.
    Deleted,
}

/// An event as it is sent to clients, with what is needed to decide who gets it.
#[derive(Serialize, Deserialize)]
pub struct EncodedEvent {
    pub frame: Frame,
    pub id: EventId,
    pub turn: Option<TurnId>,
    pub ends_turn: bool,
}

/// The frames that bring a subscriber up to the event `last`.
#[derive(Serialize, Deserialize)]
pub struct CatchUp {
    pub frames: Vec<Frame>,
    pub last: EventId,
    /// The turn that the subscriber follows has ended, so no more events will come.
    pub is_over: bool,
}

/// Identifies a subscriber while it waits to be attached.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WaiterId(pub(super) u64);

/// One attempt to attach a waiting subscriber. The reply to any but its latest attempt is ignored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AttachAttempt {
    pub(super) waiter: WaiterId,
    pub(super) number: u32,
}

/// The connection to another node that has subscribers.
pub trait RemoteSubscribers: Send + Sync {
    /// Returns `false` once that node is gone.
    fn send_update(&self, conversation: ConversationId, update: &SubscriberUpdate) -> bool;
}
