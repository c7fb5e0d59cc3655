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
use super::node::Node;
use super::note::{Note, Order, Request, encode};
use crate::actors::{Audience, Cue, Mirror, Refusal, Tidings};
use crate::model::ConversationId;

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
                        link.send(&Note::Missed);
                        node.resynchronise();
                    }
                    notes.into_iter().for_each(|note| node.take(&link, note));
                }
            }
        });
    }

    fn take(self: &Arc<Self>, link: &Arc<Link>, note: Note) {
        match note {
            Note::Request(number, request) => {
                self.spawn(self.clone().serve(link.clone(), number, request.into_owned()))
            }
            Note::Reply(number, reply) => link.answer(number, reply),
            Note::Cue(id, cue) => {
                if !self.hear(id, &cue) && matches!(cue, Cue::Show(_)) {
                    link.send(&Note::Unwatched(id));
                }
            }
            Note::Unwatched(id) => {
                let mirror: Arc<dyn Mirror> = link.clone();
                self.directory.audience(id).iter().for_each(|(audience, _)| audience.drop_mirror(&mirror));
            }
            Note::Rung(bell) => self.directory.services.activity.ring_here(&bell),
            Note::Missed => link.abandon_requests(),
            Note::Bye => self.bus.part_from(link.peer),
        }
    }

    /// Returns whether anyone here is watching.
    fn hear(self: &Arc<Self>, id: ConversationId, cue: &Cue) -> bool {
        let watched = self.directory.audience(id).filter(|(audience, _)| !audience.is_empty());
        let Some((audience, owner)) = watched else { return false };
        // A viewer may have lost its access without this node knowing yet.
        audience.hear(if self.is_current() { cue } else { &Cue::Recall });
        self.usher_recalled(&audience, &owner);
        true
    }

    async fn serve(self: Arc<Self>, link: Arc<Link>, number: u64, request: Request) {
        let reply = match request {
            Request::CatchUp => encode(&self.catch_up().await.is_ok()),
            Request::Order { id, owner, mut order } => {
                if let Order::Follow(follow) = &mut *order {
                    follow.mirror = Some(link.clone());
                }
                match self.check_current().await {
                    Ok(()) => order.run(&self.directory, id, &owner).await,
                    // The sender tries again, until this node is back or has been replaced.
                    Err(_) => encode(&Err::<(), _>(Refusal::Elsewhere(None))),
                }
            }
        };
        link.send(&Note::Reply(number, reply));
    }

    /// For when any note may have been missed.
    pub fn resynchronise(self: &Arc<Self>) {
        self.directory.services.activity.ring_all_here();
        self.recall(|audience| !audience.is_at_home.load(Ordering::SeqCst));
    }

    pub fn recall(self: &Arc<Self>, is_affected: impl Fn(&Audience) -> bool) {
        for audience in self.directory.audiences().iter().filter(|audience| is_affected(audience)) {
            self.hear(audience.conversation, &Cue::Recall);
        }
    }

    pub async fn spread(self: Arc<Self>, mut tidings: mpsc::UnboundedReceiver<Tidings>) {
        let (mut batch, mut bells) = (Vec::new(), HashSet::new());
        while tidings.recv_many(&mut batch, usize::MAX).await > 0 {
            for news in batch.drain(..) {
                let node = self.clone();
                match news {
                    Tidings::Rung(bell) => drop(bells.insert(bell)),
                    Tidings::Claimed(id) => {
                        self.bus.broadcast(&Note::Cue(id, &Cue::Recall));
                        self.directory
                            .audience(id)
                            .iter()
                            .for_each(|(audience, owner)| self.usher_recalled(audience, owner));
                    }
                    Tidings::CatchUp(done) => self.spawn(async move { done.send(node.catch_up().await) }),
                    Tidings::Announce(done) => self.spawn(async move {
                        node.announce().await;
                        done.send(())
                    }),
                }
            }
            if !bells.is_empty() {
                bells.drain().for_each(|bell| self.bus.broadcast(&Note::Rung(bell)));
                sleep(TIDINGS_SPACING).await;
            }
        }
    }
}
