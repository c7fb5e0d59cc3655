//! What a node does with the notes that it gets, and with the tidings of its own actors.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::bus::read_piece;
use super::link::{Link, Received};
use super::message::{PeerMessage, PeerRequest, RemoteCommand, encode};
use super::node::Node;
use crate::actors::CommandError;
use crate::fanout::{RemoteSubscribers, SubscriberUpdate, Subscribers};
use crate::model::ConversationId;
use crate::notify::PeerEvent;

/// Bells that ring within this time cross the bus once.
const TIDINGS_SPACING: Duration = Duration::from_millis(10);

impl Node {
    /// Under this node's present id, until it has another.
    pub async fn listen(self: &Arc<Self>) {
        let Some(own) = self.store().node() else { return };
        let (Some(mut pieces), node) = (self.bus.listen(own).await, self.clone()) else { return };
        self.spawn(async move {
            while let Some(message) = pieces.next().await.filter(|_| node.store().node() == Some(own)) {
                if let Some((sender, number, piece)) = read_piece(&message.payload)
                    && let Some(link) = node.bus.link(sender)
                {
                    let Received { notes, follows_gap } = link.receive(number, piece);
                    if follows_gap {
                        tracing::info!(peer = %sender, "notes from another node were lost");
                        link.abandon_requests();
                        link.send(&PeerMessage::Missed);
                        node.resynchronise();
                    }
                    notes.into_iter().for_each(|note| node.take(&link, note));
                }
            }
        });
    }

    fn take(self: &Arc<Self>, link: &Arc<Link>, note: PeerMessage) {
        match note {
            PeerMessage::PeerRequest(number, request) => {
                self.spawn(self.clone().serve(link.clone(), number, request.into_owned()))
            }
            PeerMessage::Reply(number, reply) => link.answer(number, reply),
            PeerMessage::SubscriberUpdate(id, cue) => {
                if !self.hear(id, &cue) && matches!(cue, SubscriberUpdate::Event(_)) {
                    link.send(&PeerMessage::Unwatched(id));
                }
            }
            PeerMessage::Unwatched(id) => {
                let remote: Arc<dyn RemoteSubscribers> = link.clone();
                self.local
                    .directory
                    .subscribers(id)
                    .iter()
                    .for_each(|(subscribers, _)| subscribers.remove_remote(&remote));
            }
            PeerMessage::Notified(bell) => self.local.notifier.notify_local(&bell),
            PeerMessage::Missed => link.abandon_requests(),
            PeerMessage::Bye => self.bus.part_from(link.peer),
        }
    }

    /// Returns whether anyone here is watching.
    fn hear(self: &Arc<Self>, id: ConversationId, cue: &SubscriberUpdate) -> bool {
        let watched = self.local.directory.subscribers(id).filter(|(subscribers, _)| !subscribers.is_empty());
        let Some((subscribers, owner)) = watched else { return false };
        // A viewer may have lost its access without this node knowing yet.
        subscribers.receive(if self.is_current() { cue } else { &SubscriberUpdate::Reattach });
        self.usher_recalled(&subscribers, &owner);
        true
    }

    async fn serve(self: Arc<Self>, link: Arc<Link>, number: u64, request: PeerRequest) {
        let reply = match request {
            PeerRequest::CatchUp => encode(&self.catch_up().await.is_ok()),
            PeerRequest::RemoteCommand { id, owner, mut order } => {
                if let RemoteCommand::Follow(follow) = &mut *order {
                    follow.remote = Some(link.clone());
                }
                match self.check_current().await {
                    Ok(()) => order.run(&self.local.directory, id, &owner).await,
                    // The sender tries again, until this node is back or has been replaced.
                    Err(_) => encode(&Err::<(), _>(CommandError::Elsewhere(None))),
                }
            }
        };
        link.send(&PeerMessage::Reply(number, reply));
    }

    /// For when any note may have been missed.
    pub fn resynchronise(self: &Arc<Self>) {
        self.local.notifier.notify_all_local();
        self.recall(|subscribers| !subscribers.is_hosted_here.load(Ordering::SeqCst));
    }

    pub fn recall(self: &Arc<Self>, is_affected: impl Fn(&Subscribers) -> bool) {
        for subscribers in
            self.local.directory.all_subscribers().iter().filter(|subscribers| is_affected(subscribers))
        {
            self.hear(subscribers.conversation, &SubscriberUpdate::Reattach);
        }
    }

    pub async fn spread(self: Arc<Self>, mut tidings: mpsc::UnboundedReceiver<PeerEvent>) {
        let (mut batch, mut bells) = (Vec::new(), HashSet::new());
        while tidings.recv_many(&mut batch, usize::MAX).await > 0 {
            for news in batch.drain(..) {
                let node = self.clone();
                match news {
                    PeerEvent::Notified(bell) => drop(bells.insert(bell)),
                    PeerEvent::Claimed(id) => {
                        self.bus.broadcast(&PeerMessage::SubscriberUpdate(id, &SubscriberUpdate::Reattach));
                        self.local
                            .directory
                            .subscribers(id)
                            .iter()
                            .for_each(|(subscribers, owner)| self.usher_recalled(subscribers, owner));
                    }
                    PeerEvent::ApplyInvalidations(done) => {
                        self.spawn(async move { done.send(node.catch_up().await) })
                    }
                    PeerEvent::AnnounceInvalidations(done) => self.spawn(async move {
                        node.announce().await;
                        done.send(())
                    }),
                }
            }
            if !bells.is_empty() {
                bells.drain().for_each(|bell| self.bus.broadcast(&PeerMessage::Notified(bell)));
                sleep(TIDINGS_SPACING).await;
            }
        }
    }
}
