//! The subscriptions to one conversation on this node, and how each update changes them.
//!
//! A subscription waits until the actor has sent what it missed, and is then attached: it gets each later event.
//! If it may have missed an event, it waits again.
//!
//! A subscription that waits is a *waiter*. A *frame* is an encoded event.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::outbox::Frame;
use super::pacing;
use super::subscriber::Subscriber;
use super::update::{AttachAttempt, CatchUp, EncodedEvent, Follow, SubscriberUpdate, WaiterId};
use crate::model::{EventId, TurnId};

/// One subscriber's position in one conversation.
pub struct Subscription {
    /// Weak, so that the subscription ends when the connection drops its subscriber.
    subscriber: Weak<Subscriber>,
    /// Set if the subscriber follows only this turn.
    turn: Option<TurnId>,
    /// The subscriber has missed no event up to this one.
    pub cursor: Option<EventId>,
}

impl Subscription {
    pub fn new(subscriber: &Arc<Subscriber>, turn: Option<TurnId>, cursor: Option<EventId>) -> Self {
        Self { subscriber: Arc::downgrade(subscriber), turn, cursor }
    }

    /// `None` once its connection has ended.
    pub fn subscriber(&self) -> Option<Arc<Subscriber>> {
        self.subscriber.upgrade()
    }

    pub fn is_connected(&self) -> bool {
        self.subscriber.strong_count() > 0
    }

    /// Sends one last frame, and ends the subscription.
    pub fn end_with(self, frame: &Frame) {
        if let Some(subscriber) = self.subscriber() {
            subscriber.outbox.push(frame);
            subscriber.end();
        }
    }

    /// Sends `event` if the subscriber wants it and does not have it. Returns whether the subscription goes on.
    fn deliver(&mut self, event: &EncodedEvent) -> bool {
        let Some(subscriber) = self.subscriber() else { return false };
        if self.cursor >= Some(event.id) {
            return true;
        }
        self.cursor = Some(event.id);
        let follows_one_turn = self.turn.is_some();
        if follows_one_turn && self.turn != event.turn {
            return true;
        }
        let is_open = subscriber.outbox.push(&event.frame);
        if !is_open || (follows_one_turn && event.ends_turn) {
            subscriber.end();
            return false;
        }
        true
    }
}

/// All of one conversation's subscriptions on this node.
#[derive(Default)]
pub struct Subscriptions {
    attached: Vec<Subscription>,
    waiting: HashMap<WaiterId, Waiter>,
    last_waiter_id: u64,
    /// The waiters that were attached before, and that no task is attaching again yet.
    detached: Vec<WaiterId>,
}

struct Waiter {
    subscription: Subscription,
    /// The number of its latest [`AttachAttempt`].
    attempt: u32,
}

impl Subscriptions {
    pub fn add_waiter(&mut self, subscription: Subscription) -> WaiterId {
        // Ended subscriptions are removed only before the map would grow, so the amortised cost is constant.
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|_, waiter| waiter.subscription.is_connected());
        }
        self.last_waiter_id += 1;
        let id = WaiterId(self.last_waiter_id);
        self.waiting.insert(id, Waiter { subscription, attempt: 0 });
        id
    }

    pub fn remove_waiter(&mut self, id: WaiterId) -> Option<Subscription> {
        self.waiting.remove(&id).map(|waiter| waiter.subscription)
    }

    /// Returns the command that asks the actor to attach this waiter, or `None` if it no longer waits.
    pub fn next_attempt(&mut self, id: WaiterId) -> Option<Follow> {
        let waiter = self.waiting.get_mut(&id).filter(|waiter| waiter.subscription.is_connected())?;
        waiter.attempt += 1;
        Some(Follow {
            attempt: AttachAttempt { waiter: id, number: waiter.attempt },
            turn: waiter.subscription.turn,
            cursor: waiter.subscription.cursor,
            // If the command goes to another node, that node fills in its link back to this one.
            remote: None,
        })
    }

    pub fn take_detached(&mut self) -> Vec<WaiterId> {
        std::mem::take(&mut self.detached)
    }

    pub fn apply(&mut self, update: &SubscriberUpdate) {
        match update {
            SubscriberUpdate::Attach(attempt, catch_up) => self.attach_waiters(*attempt, catch_up),
            SubscriberUpdate::Event(event) => {
                // Each subscriber after the first costs a write, so it counts as a token when pacing measures the load.
                pacing::count_tokens(self.attached.len().saturating_sub(1) as u32);
                self.attached.retain_mut(|subscription| subscription.deliver(event));
            }
            // The actor stopped after the event `last`, and its successor numbers events from `next`.
            SubscriberUpdate::Unloaded { last, next } => {
                for subscription in &mut self.attached {
                    if subscription.cursor == Some(*last) {
                        subscription.cursor = Some(*next);
                    }
                }
            }
            // The conversation has moved to another node, or updates may have been lost.
            SubscriberUpdate::Reattach => {
                // A reply that is still on its way may come from the previous actor, so it must not count.
                for waiter in self.waiting.values_mut() {
                    waiter.attempt += 1;
                }
                self.detach(|_| true);
            }
            SubscriberUpdate::Deleted => {
                for subscriber in self.attached.drain(..).filter_map(|subscription| subscription.subscriber())
                {
                    subscriber.end();
                }
            }
        }
    }

    /// Attaches the waiter that made `attempt`, and all others with the same turn and cursor. They need the same
    /// frames, so subscribers that arrive together share one snapshot.
    fn attach_waiters(&mut self, attempt: AttachAttempt, catch_up: &CatchUp) {
        if let Some(waiter) = self.waiting.get(&attempt.waiter)
            && waiter.attempt == attempt.number
        {
            let Subscription { turn, cursor, .. } = waiter.subscription;
            let served: Vec<_> = self
                .waiting
                .extract_if(|_, other| other.subscription.turn == turn && other.subscription.cursor == cursor)
                .collect();
            for (_, waiter) in served {
                self.attach(waiter.subscription, catch_up);
            }
        }
        if self.waiting.is_empty() {
            // Most conversations have no waiter for most of their life, so the map's memory is given back.
            self.waiting = HashMap::new();
        }
    }

    /// Sends the frames of `catch_up`, and then keeps the subscription for later events.
    pub fn attach(&mut self, subscription: Subscription, catch_up: &CatchUp) {
        let Some(subscriber) = subscription.subscriber() else { return };
        let is_open = catch_up.frames.iter().all(|frame| subscriber.outbox.push(frame));
        // `is_over` means that the one turn that the subscriber follows has ended.
        if !is_open || catch_up.is_over {
            subscriber.end();
            return;
        }
        // As in `add_waiter`, ended subscriptions are removed only before the list would grow.
        if self.attached.len() == self.attached.capacity() {
            self.attached.retain(Subscription::is_connected);
        }
        self.attached.push(Subscription { cursor: Some(catch_up.last), ..subscription });
    }

    /// Makes the attached subscriptions that may have missed an event wait again.
    pub fn detach(&mut self, may_have_missed: impl Fn(&Subscription) -> bool) {
        let affected: Vec<_> =
            self.attached.extract_if(.., |subscription| may_have_missed(subscription)).collect();
        for subscription in affected.into_iter().filter(Subscription::is_connected) {
            let waiter = self.add_waiter(subscription);
            self.detached.push(waiter);
        }
    }

    /// Removes and returns the subscriptions that match, whether they are attached or waiting.
    pub fn remove(&mut self, matches: impl Fn(&Subscription) -> bool) -> Vec<Subscription> {
        let attached = self.attached.extract_if(.., |subscription| matches(subscription));
        let waiting = self.waiting.extract_if(|_, waiter| matches(&waiter.subscription));
        attached.chain(waiting.map(|(_, waiter)| waiter.subscription)).collect()
    }

    /// The attached and the waiting subscriptions whose connections are still open.
    pub fn connected(&self) -> impl Iterator<Item = &Subscription> {
        let waiting = self.waiting.values().map(|waiter| &waiter.subscription);
        self.attached.iter().chain(waiting).filter(|subscription| subscription.is_connected())
    }
}
