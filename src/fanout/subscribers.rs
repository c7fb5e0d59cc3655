//! Who is watching a conversation. This outlives the actor, so that watching keeps nothing loaded.
//!
//! A viewer waits in the lobby until the actor has briefed it, and then has a seat that sees each later
//! event. If the actor is on another node, both come as cues. A seat that may have missed an event goes
//! back to the lobby.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Frame, Subscriber, pacing};
use crate::accounts::Credential;
use crate::model::{ConversationId, Envelope, Event, EventId, TurnId};

/// What the actor tells an audience.
#[derive(Serialize, Deserialize)]
pub enum SubscriberUpdate {
    Seat(AttachAttempt, CatchUp),
    Show(Shown),
    /// The actor has stopped after the event `last`. The next numbers on from `next`, unless another comes between.
    Rest {
        last: EventId,
        next: EventId,
    },
    /// No more cues will come from the actor that gave the seats.
    Recall,
    /// The conversation has been deleted.
    End,
}

#[derive(Serialize, Deserialize)]
pub struct Shown {
    pub frame: Frame,
    pub id: EventId,
    pub turn: Option<TurnId>,
    pub ends_turn: bool,
}

/// What brings a viewer up to the event `last`.
#[derive(Serialize, Deserialize)]
pub struct CatchUp {
    pub frames: Vec<Frame>,
    pub last: EventId,
    /// The turn that it follows has ended.
    pub is_over: bool,
}

/// A place in the lobby.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WaiterId(u64);

/// One request to seat a guest. Only the latest counts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AttachAttempt(WaiterId, u32);

/// Seats a guest, after what it missed since `cursor` or else a snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct Follow {
    pub pass: AttachAttempt,
    /// Set if it follows only this turn.
    pub turn: Option<TurnId>,
    pub cursor: Option<EventId>,
    /// Set if it is on another node.
    #[serde(skip)]
    pub mirror: Option<Arc<dyn RemoteSubscribers>>,
}

/// The way to the audiences on another node.
pub trait RemoteSubscribers: Send + Sync {
    /// `false` once that node is gone.
    fn cue(&self, conversation: ConversationId, cue: &SubscriberUpdate) -> bool;
}

pub struct Subscribers {
    pub conversation: ConversationId,
    /// Its actor is on this node, and has the lease.
    pub is_at_home: AtomicBool,
    /// In a cluster, held while a briefing is on its way.
    pub door: tokio::sync::Mutex<()>,
    hall: Mutex<Hall>,
}

#[derive(Default)]
struct Hall {
    seats: Vec<Seat>,
    lobby: HashMap<WaiterId, Waiting>,
    guests: u64,
    /// Those in the lobby whom nobody is trying to seat yet.
    recalled: Vec<WaiterId>,
    mirrors: Vec<Arc<dyn RemoteSubscribers>>,
}

struct Seat {
    viewer: Weak<Subscriber>,
    /// Set if the viewer follows only this turn.
    turn: Option<TurnId>,
    /// It has missed nothing up to here.
    last: Option<EventId>,
}

struct Waiting {
    seat: Seat,
    attempt: u32,
}

impl Subscribers {
    pub fn new(conversation: ConversationId) -> Arc<Self> {
        Arc::new(Self { conversation, is_at_home: false.into(), door: ().into(), hall: Mutex::default() })
    }

    pub fn expect(
        &self,
        viewer: &Arc<Subscriber>,
        turn: Option<TurnId>,
        cursor: Option<EventId>,
    ) -> WaiterId {
        self.hall.lock().wait(Seat { viewer: Arc::downgrade(viewer), turn, last: cursor })
    }

    /// Asks the actor until `guest` is seated, or has left.
    pub async fn usher<E>(
        &self,
        guest: WaiterId,
        ask: impl AsyncFn(Follow) -> Result<(), E>,
    ) -> Result<(), E> {
        let next_attempt = || {
            let mut hall = self.hall.lock();
            let Waiting { seat, attempt } = hall.lobby.get_mut(&guest).filter(|own| own.seat.is_taken())?;
            *attempt += 1;
            Some(Follow {
                pass: AttachAttempt(guest, *attempt),
                turn: seat.turn,
                cursor: seat.last,
                mirror: None,
            })
        };
        while let Some(follow) = next_attempt() {
            ask(follow).await?;
        }
        Ok(())
    }

    /// Each of these now needs an usher.
    pub fn take_recalled(&self) -> Vec<WaiterId> {
        std::mem::take(&mut self.hall.lock().recalled)
    }

    /// For a guest whose conversation turns out to have been deleted.
    pub fn turn_away(&self, guest: WaiterId) {
        let Some(Waiting { seat, .. }) = self.hall.lock().lobby.remove(&guest) else { return };
        let cursor = seat.last.unwrap_or(EventId(0)).next();
        let deleted =
            Envelope { event: Event::Deleted, turn: None, conversation_id: self.conversation, cursor };
        seat.part_with(&Frame::event(&deleted));
    }

    /// For a viewer on the actor's own node, which the actor has at hand.
    pub fn seat(&self, viewer: &Arc<Subscriber>, turn: TurnId, briefing: &CatchUp) {
        self.hall
            .lock()
            .seat(Seat { viewer: Arc::downgrade(viewer), turn: Some(turn), last: None }, briefing);
    }

    /// Seats a guest of this audience, or of the one behind `mirror`, which then gets every later cue.
    pub fn admit(&self, pass: AttachAttempt, briefing: CatchUp, mirror: Option<Arc<dyn RemoteSubscribers>>) {
        let (is_over, cue, mut hall) =
            (briefing.is_over, SubscriberUpdate::Seat(pass, briefing), self.hall.lock());
        let Some(mirror) = mirror else { return hall.take(&cue) };
        let is_known = hall.mirrors.iter().any(|known| Arc::ptr_eq(known, &mirror));
        if mirror.cue(self.conversation, &cue) && !is_known && !is_over {
            hall.mirrors.push(mirror);
        }
    }

    /// From the actor on this node, for every audience.
    pub fn cue(&self, cue: &SubscriberUpdate) {
        let mut hall = self.hall.lock();
        hall.take(cue);
        hall.mirrors
            .retain(|mirror| mirror.cue(self.conversation, cue) && matches!(cue, SubscriberUpdate::Show(_)));
    }

    /// From an actor on another node.
    pub fn hear(&self, cue: &SubscriberUpdate) {
        let mut hall = self.hall.lock();
        if let SubscriberUpdate::Show(shown) = cue {
            hall.recall(|seat| seat.last.is_some_and(|last| last.next() < shown.id));
        }
        hall.take(cue);
    }

    /// The recall is for a viewer who arrived there just as the last one left.
    pub fn drop_mirror(&self, mirror: &Arc<dyn RemoteSubscribers>) {
        let mut hall = self.hall.lock();
        for dropped in hall.mirrors.extract_if(.., |known| Arc::ptr_eq(known, mirror)) {
            dropped.cue(self.conversation, &SubscriberUpdate::Recall);
        }
    }

    pub fn dismiss(&self) {
        self.hall
            .lock()
            .remove(|_| true, |seat| seat.viewer.upgrade().iter().for_each(|viewer| viewer.dismiss()));
    }

    /// Closes their connections, whatever else those carry.
    pub fn disconnect(&self) {
        self.hall
            .lock()
            .remove(|_| true, |seat| seat.viewer.upgrade().iter().for_each(|viewer| viewer.outbox.close()));
    }

    /// Viewers that share their connection are told, and the rest are closed.
    pub fn evict(&self, is_barred: impl Fn(&Credential) -> bool) {
        let farewell =
            || Frame::plain(&serde_json::json!({"type": "unshared", "conversation_id": self.conversation}));
        self.hall.lock().remove(
            |seat| seat.viewer.upgrade().is_some_and(|viewer| is_barred(&viewer.credential)),
            |seat| {
                seat.viewer.upgrade().iter().for_each(|viewer| viewer.dismiss());
                seat.part_with(&farewell());
            },
        );
    }

    pub fn size(&self) -> usize {
        self.hall.lock().everyone().filter(|seat| seat.is_taken()).count()
    }

    pub fn is_empty(&self) -> bool {
        !self.hall.lock().everyone().any(Seat::is_taken)
    }
}

impl Hall {
    fn take(&mut self, cue: &SubscriberUpdate) {
        match cue {
            SubscriberUpdate::Seat(AttachAttempt(guest, attempt), briefing) => {
                if let Some(asker) = self.lobby.get(guest).filter(|waiting| waiting.attempt == *attempt) {
                    // One briefing serves all who lack the same, so that a crowd shares its frames.
                    let need = (asker.seat.turn, asker.seat.last);
                    let alike = self.lobby.extract_if(|_, other| (other.seat.turn, other.seat.last) == need);
                    for (_, Waiting { seat, .. }) in alike.collect::<Vec<_>>() {
                        self.seat(seat, briefing);
                    }
                }
                if self.lobby.is_empty() {
                    self.lobby = HashMap::new();
                }
            }
            SubscriberUpdate::Show(shown) => {
                // Each further viewer costs a write, as a token of another answer would.
                pacing::count_tokens(self.seats.len().saturating_sub(1) as u32);
                self.seats.retain_mut(|seat| seat.show(shown));
            }
            SubscriberUpdate::Rest { last, next } => self
                .seats
                .iter_mut()
                .filter(|seat| seat.last == Some(*last))
                .for_each(|seat| seat.last = Some(*next)),
            SubscriberUpdate::Recall => {
                // A briefing that is on its way may be from before.
                self.lobby.values_mut().for_each(|waiting| waiting.attempt += 1);
                self.recall(|_| true);
            }
            SubscriberUpdate::End => self
                .seats
                .drain(..)
                .filter_map(|seat| seat.viewer.upgrade())
                .for_each(|viewer| viewer.dismiss()),
        }
    }

    fn seat(&mut self, seat: Seat, CatchUp { frames, last, is_over }: &CatchUp) {
        let Some(viewer) = seat.viewer.upgrade() else { return };
        if !frames.iter().all(|frame| viewer.outbox.push(frame)) || *is_over {
            return viewer.dismiss();
        }
        if self.seats.len() == self.seats.capacity() {
            self.seats.retain(Seat::is_taken);
        }
        self.seats.push(Seat { last: Some(*last), ..seat });
    }

    fn wait(&mut self, seat: Seat) -> WaiterId {
        if self.lobby.len() == self.lobby.capacity() {
            self.lobby.retain(|_, waiting| waiting.seat.is_taken());
        }
        self.guests += 1;
        self.lobby.insert(WaiterId(self.guests), Waiting { seat, attempt: 0 });
        WaiterId(self.guests)
    }

    fn recall(&mut self, is_lost: impl Fn(&Seat) -> bool) {
        for seat in self.seats.extract_if(.., |seat| is_lost(seat)).filter(Seat::is_taken).collect::<Vec<_>>()
        {
            let guest = self.wait(seat);
            self.recalled.push(guest);
        }
    }

    fn remove(&mut self, is_leaving: impl Fn(&Seat) -> bool, see_off: impl Fn(Seat)) {
        let waiting =
            self.lobby.extract_if(|_, waiting| is_leaving(&waiting.seat)).map(|(_, waiting)| waiting.seat);
        self.seats.extract_if(.., |seat| is_leaving(seat)).chain(waiting).for_each(see_off);
    }

    fn everyone(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().chain(self.lobby.values().map(|waiting| &waiting.seat))
    }
}

impl Seat {
    fn is_taken(&self) -> bool {
        self.viewer.strong_count() > 0
    }

    /// Returns whether the viewer stays.
    fn show(&mut self, Shown { frame, id, turn, ends_turn }: &Shown) -> bool {
        let Some(viewer) = self.viewer.upgrade() else { return false };
        if self.last >= Some(*id) {
            return true;
        }
        self.last = Some(*id);
        if self.turn.is_some() && self.turn != *turn {
            return true;
        }
        let stays = viewer.outbox.push(frame) && !(*ends_turn && self.turn.is_some());
        if !stays {
            viewer.dismiss();
        }
        stays
    }

    fn part_with(self, frame: &Frame) {
        if let Some(viewer) = self.viewer.upgrade() {
            viewer.outbox.push(frame);
            viewer.dismiss();
        }
    }
}
