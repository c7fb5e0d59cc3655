//! Delivers a conversation's events to the connections that follow it.
//!
//! The `event_log` encodes each event once. `subscribers` puts those bytes in the `outbox` of each subscriber, and
//! the subscriber's connection writes them out. `pacing` and `wake` batch this work when a worker thread is busy.
//!
//! - `subscriber` is one connection's end, and `subscriptions` has the position of each one on this node.
//! - A [`Frame`] is an encoded event.
//! - `update` has the messages. [`Follow`] asks the actor for a [`CatchUp`], the frames that a subscriber has missed,
//!   and a [`WaiterId`] names that subscriber meanwhile. [`SubscriberUpdate`] is all that the actor sends back, and
//!   [`RemoteSubscribers`] carries it to another node.
//! - A [`Pacer`] decides when one answer's tokens are read and written. [`count_tokens`] measures the worker's load.

mod event_log;
mod outbox;
pub mod pacing;
mod subscriber;
mod subscribers;
mod subscriptions;
mod update;
mod wake;

pub use event_log::EventLog;
pub use outbox::{Frame, Outbox};
pub use pacing::{Pacer, count_tokens};
pub use subscriber::Subscriber;
pub use subscribers::Subscribers;
pub use update::{CatchUp, Follow, RemoteSubscribers, SubscriberUpdate, WaiterId};
