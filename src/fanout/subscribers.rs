//! Everyone who follows one conversation: connections to this node, and other nodes that have such connections.
//!
//! This outlives the conversation's actor, so following a conversation does not keep it loaded.
//!
//! A subscriber is *attached* while it gets the live events. Until the actor has sent it the events that it missed, it
//! is a *waiter*. One that may have missed an event is *detached*, and becomes a waiter again.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::outbox::Frame;
use super::subscriber::Subscriber;
use super::subscriptions::{Subscription, Subscriptions};
use super::update::{AttachAttempt, CatchUp, Follow, RemoteSubscribers, SubscriberUpdate, WaiterId};
use crate::accounts::Credential;
use crate::model::{ConversationId, Envelope, Event, EventId, TurnId};

pub struct Subscribers {
    pub conversation: ConversationId,
    /// Whether the conversation's actor is running on this node.
    pub is_hosted_here: AtomicBool,
    /// In a cluster, held while one waiter is being attached.
    pub attaching: tokio::sync::Mutex<()>,
    state: Mutex<SubscribersState>,
}

#[derive(Default)]
struct SubscribersState {
    /// The subscribers that are connected to this node.
    local: Subscriptions,
    /// The other nodes that get every update. Empty unless the actor is on this node.
    remote: Vec<Arc<dyn RemoteSubscribers>>,
}

impl Subscribers {
    pub fn new(conversation: ConversationId) -> Arc<Self> {
        Arc::new(Self {
            conversation,
            is_hosted_here: AtomicBool::new(false),
            attaching: tokio::sync::Mutex::new(()),
            state: Mutex::default(),
        })
    }

    /// Adds a subscriber that wants the events after `cursor`, of one turn or of all. It gets none until
    /// [`Subscribers::attach_waiter`] has been called for it.
    pub fn add_waiter(
        &self,
        subscriber: &Arc<Subscriber>,
        turn: Option<TurnId>,
        cursor: Option<EventId>,
    ) -> WaiterId {
        self.state.lock().local.add_waiter(Subscription::new(subscriber, turn, cursor))
    }

    /// Sends [`Follow`] to the actor through `ask` until the waiter is attached or its connection has ended.
    /// More than one attempt is needed only if the conversation moves to another node meanwhile.
    pub async fn attach_waiter<E>(
        &self,
        waiter: WaiterId,
        ask: impl AsyncFn(Follow) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            let Some(follow) = self.state.lock().local.next_attempt(waiter) else { return Ok(()) };
            ask(follow).await?;
        }
    }

    /// Returns the subscribers that may have missed an event. The caller must attach each of them again.
    pub fn take_detached(&self) -> Vec<WaiterId> {
        self.state.lock().local.take_detached()
    }

    /// Tells a waiter that the conversation has been deleted, and ends its subscription.
    pub fn end_waiter_as_deleted(&self, waiter: WaiterId) {
        let Some(subscription) = self.state.lock().local.remove_waiter(waiter) else { return };
        // No actor is left to number this event, so it takes the id after the subscriber's last.
        let cursor = subscription.cursor.unwrap_or(EventId(0)).next();
        let deleted =
            Envelope { event: Event::Deleted, turn: None, conversation_id: self.conversation, cursor };
        subscription.end_with(&Frame::event(&deleted));
    }

    /// Attaches a subscriber that came to the actor together with a message, to follow that message's turn.
    pub fn attach_to_turn(&self, subscriber: &Arc<Subscriber>, turn: TurnId, catch_up: &CatchUp) {
        self.state.lock().local.attach(Subscription::new(subscriber, Some(turn), None), catch_up);
    }

    /// Gives the actor's reply to a [`Follow`]. If that came from another node, the node gets every later update.
    pub fn reply_to_follow(
        &self,
        attempt: AttachAttempt,
        catch_up: CatchUp,
        remote: Option<Arc<dyn RemoteSubscribers>>,
    ) {
        // `catch_up` has the events that the waiter missed. It is over if the one turn that it follows has ended.
        let is_over = catch_up.is_over;
        let update = SubscriberUpdate::Attach(attempt, catch_up);
        let mut state = self.state.lock();
        let Some(remote) = remote else {
            state.local.apply(&update);
            return;
        };
        let is_reachable = remote.send_update(self.conversation, &update);
        let is_known = state.remote.iter().any(|known| Arc::ptr_eq(known, &remote));
        if is_reachable && !is_known && !is_over {
            state.remote.push(remote);
        }
    }

    /// Sends an update from the actor on this node to the subscribers on every node.
    pub fn broadcast(&self, update: &SubscriberUpdate) {
        let mut state = self.state.lock();
        state.local.apply(update);
        // Any update but an event is this actor's last.
        let has_more = matches!(update, SubscriberUpdate::Event(_));
        state.remote.retain(|remote| remote.send_update(self.conversation, update) && has_more);
    }

    /// Applies an update from an actor on another node. Earlier ones may have been lost on the way.
    pub fn receive(&self, update: &SubscriberUpdate) {
        let mut state = self.state.lock();
        if let SubscriberUpdate::Event(event) = update {
            state
                .local
                .detach(|subscription| subscription.cursor.is_some_and(|cursor| cursor.next() < event.id));
        }
        state.local.apply(update);
    }

    /// Stops sending updates to a node that has said that it has no subscribers.
    pub fn remove_remote(&self, remote: &Arc<dyn RemoteSubscribers>) {
        let mut state = self.state.lock();
        for removed in state.remote.extract_if(.., |known| Arc::ptr_eq(known, remote)) {
            // A new subscriber may have been attached there since the node said so.
            removed.send_update(self.conversation, &SubscriberUpdate::Reattach);
        }
    }

    /// Ends every subscription on this node.
    pub fn end_all(&self) {
        for subscriber in self.remove_all() {
            subscriber.end();
        }
    }

    /// Closes the connection of every subscriber on this node, even one that also carries other subscriptions.
    pub fn disconnect_all(&self) {
        for subscriber in self.remove_all() {
            subscriber.outbox.close();
        }
    }

    /// Ends the subscriptions whose token no longer gives access to the conversation.
    pub fn evict(&self, has_lost_access: impl Fn(&Credential) -> bool) {
        let evicted = self.state.lock().local.remove(|subscription| {
            subscription.subscriber().is_some_and(|subscriber| has_lost_access(&subscriber.credential))
        });
        for subscriber in evicted.iter().filter_map(Subscription::subscriber) {
            // `end` closes the outbox of an SSE stream, so only a WebSocket gets the `unshared` frame.
            subscriber.end();
            let unshared = serde_json::json!({"type": "unshared", "conversation_id": self.conversation});
            subscriber.outbox.push(&Frame::plain(&unshared));
        }
    }

    /// The number of subscribers on this node.
    pub fn count(&self) -> usize {
        self.state.lock().local.connected().count()
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().local.connected().next().is_none()
    }

    fn remove_all(&self) -> Vec<Arc<Subscriber>> {
        let removed = self.state.lock().local.remove(|_| true);
        removed.iter().filter_map(Subscription::subscriber).collect()
    }
}
