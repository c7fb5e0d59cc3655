//! Who is watching a conversation. This outlives the actor, so that watching keeps nothing loaded.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Credential, Frame, Outbox, pace};
use crate::model::TurnId;

/// One subscription. It lasts for as long as its connection keeps the `Arc`.
pub struct Viewer {
    pub outbox: Arc<Outbox>,
    /// Whether the connection serves only this subscription, and so ends with it.
    sole: bool,
    credential: Arc<Credential>,
}

impl Viewer {
    pub fn alone(credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self { outbox: Arc::default(), sole: true, credential })
    }

    pub fn sharing(outbox: Arc<Outbox>, credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self { outbox, sole: false, credential })
    }

    pub(super) fn dismiss(&self) {
        if self.sole {
            self.outbox.close();
        }
    }
}

#[derive(Default)]
pub struct Audience(Mutex<Vec<Seat>>);

struct Seat {
    viewer: Weak<Viewer>,
    /// Set if the viewer follows only this turn.
    turn: Option<TurnId>,
}

impl Audience {
    pub fn seat(&self, viewer: &Arc<Viewer>, turn: Option<TurnId>) {
        let mut seats = self.0.lock();
        if seats.len() == seats.capacity() {
            seats.retain(Seat::is_taken);
        }
        seats.push(Seat { viewer: Arc::downgrade(viewer), turn });
    }

    pub fn show(&self, frame: &Frame, turn: Option<TurnId>, ends_turn: bool) {
        let mut seats = self.0.lock();
        // Each further viewer costs a write, as a token of another answer would.
        pace::count_tokens(seats.len().saturating_sub(1) as u32);
        seats.retain(|seat| {
            let Some(viewer) = seat.viewer.upgrade() else { return false };
            if seat.turn.is_some() && seat.turn != turn {
                return true;
            }
            let stays = viewer.outbox.push(frame) && !(ends_turn && seat.turn.is_some());
            if !stays {
                viewer.dismiss();
            }
            stays
        });
    }

    pub fn dismiss(&self) {
        self.0.lock().drain(..).filter_map(|seat| seat.viewer.upgrade()).for_each(|viewer| viewer.dismiss());
    }

    /// Viewers that share their connection get `farewell`, and the rest are closed.
    pub fn evict(&self, is_barred: impl Fn(&Credential) -> bool, farewell: impl Fn() -> Frame) {
        self.0.lock().retain(|seat| {
            let Some(viewer) = seat.viewer.upgrade().filter(|viewer| is_barred(&viewer.credential)) else {
                return true;
            };
            viewer.dismiss();
            viewer.outbox.push(&farewell());
            false
        });
    }

    pub fn size(&self) -> usize {
        self.0.lock().iter().filter(|seat| seat.is_taken()).count()
    }
}

impl Seat {
    fn is_taken(&self) -> bool {
        self.viewer.strong_count() > 0
    }
}
