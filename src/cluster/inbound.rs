//! What a node does with the messages that other nodes send it.
//!
//! A subscriber is *attached* while it gets a conversation's live events. One that may have missed an event is
//! *detached*, until it has been sent what it missed. A node *may serve* only for a short time after each heartbeat,
//! while its leases and caches are certainly current.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::StreamExt;

use super::bus::Packet;
use super::link::Link;
use super::message::{PeerMessage, PeerRequest, RemoteCommand, encode};
use super::node::Node;
use crate::actors::CommandError;
use crate::fanout::{RemoteSubscribers, SubscriberUpdate, Subscribers};
use crate::model::ConversationId;

impl Node {
    /// Starts receiving under this node's present id. That ends if the node rejoins under another id.
    pub async fn listen(self: &Arc<Self>) {
        let Some(own_id) = self.store().node() else { return };
        let Some(mut subscription) = self.bus.listen(own_id).await else { return };
        let node = self.clone();
        self.spawn(async move {
            while let Some(published) = subscription.next().await
                && node.store().node() == Some(own_id)
            {
                if let Some(packet) = Packet::parse(&published.payload) {
                    node.receive_packet(&packet);
                }
            }
        });
    }

    /// Handles the messages that `packet` completes, after making up for any that were lost before it.
    fn receive_packet(self: &Arc<Self>, packet: &Packet) {
        let Some(link) = self.bus.link(packet.sender) else { return };
        let received = link.receive(packet.number, packet.bytes);
        if received.follows_gap {
            tracing::info!(peer = %packet.sender, "messages from another node were lost");
            // The replies may be among the lost messages, so this node's open requests to that one fail.
            link.abandon_requests();
            link.send(&PeerMessage::MessagesLost);
            self.resynchronise();
        }
        for message in received.messages {
            self.handle(&link, message);
        }
    }

    fn handle(self: &Arc<Self>, link: &Arc<Link>, message: PeerMessage) {
        match message {
            PeerMessage::Request(number, request) => {
                self.spawn(self.clone().serve(link.clone(), number, request.into_owned()));
            }
            PeerMessage::Reply(number, reply) => link.complete_request(number, reply),
            PeerMessage::Update(id, update) => {
                let has_subscribers = self.update_subscribers(id, &update);
                if !has_subscribers && matches!(update, SubscriberUpdate::Event(_)) {
                    link.send(&PeerMessage::NoSubscribers(id));
                }
            }
            PeerMessage::NoSubscribers(id) => {
                if let Some((subscribers, _)) = self.local.directory.subscribers(id) {
                    let remote: Arc<dyn RemoteSubscribers> = link.clone();
                    subscribers.remove_remote(&remote);
                }
            }
            // A topic names what has changed, such as one person's list of conversations.
            PeerMessage::Notified(topic) => self.local.notifier.notify_local(&topic),
            PeerMessage::MessagesLost => link.abandon_requests(),
            PeerMessage::Leaving => self.bus.close_link(link.peer),
        }
    }

    /// Passes an update to this node's subscribers of a conversation. Returns whether there are any.
    fn update_subscribers(self: &Arc<Self>, id: ConversationId, update: &SubscriberUpdate) -> bool {
        let Some((subscribers, owner)) = self.local.directory.subscribers(id) else { return false };
        if subscribers.is_empty() {
            return false;
        }
        if self.may_serve() {
            subscribers.receive(update);
        } else {
            // A subscriber may have lost its access without this node knowing, so it gets nothing for now.
            subscribers.receive(&SubscriberUpdate::Reattach);
        }
        self.reattach_detached(&subscribers, &owner);
        true
    }

    /// Carries out another node's request, and sends the reply.
    async fn serve(self: Arc<Self>, link: Arc<Link>, number: u64, request: PeerRequest) {
        let reply = match request {
            PeerRequest::ApplyInvalidations => encode(&self.apply_invalidations().await.is_ok()),
            PeerRequest::Command { id, owner, mut command } => {
                // The subscriber is on the sending node, so its updates must go back over this link.
                if let RemoteCommand::Follow(follow) = &mut *command {
                    follow.remote = Some(link.clone());
                }
                match self.check_may_serve().await {
                    Ok(()) => command.run(&self.local.directory, id, &owner).await,
                    // The sender tries again, until this node may serve again or has been replaced.
                    Err(_) => encode(&Err::<(), _>(CommandError::Elsewhere(None))),
                }
            }
        };
        link.send(&PeerMessage::Reply(number, reply));
    }

    /// Makes up for any message that may have been lost: every listener is notified, and the subscribers of
    /// conversations on other nodes are attached again.
    pub fn resynchronise(self: &Arc<Self>) {
        self.local.notifier.notify_all_local();
        self.reattach_where(|subscribers| !subscribers.is_hosted_here.load(Ordering::SeqCst));
    }

    /// Detaches the subscribers of each conversation that matches, and attaches them again from their cursors.
    pub fn reattach_where(self: &Arc<Self>, matches: impl Fn(&Subscribers) -> bool) {
        for subscribers in self.local.directory.all_subscribers() {
            if matches(&subscribers) {
                self.update_subscribers(subscribers.conversation, &SubscriberUpdate::Reattach);
            }
        }
    }
}
