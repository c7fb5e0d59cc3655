//! A provider's places. People who wait take turns, so one person's backlog holds up nobody else.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::model::UserId;

#[derive(Clone)]
pub struct Slots(Arc<Mutex<Line>>);

struct Line {
    count: u32,
    free: u32,
    /// Whose turn is next comes first.
    waiting: IndexMap<UserId, VecDeque<oneshot::Sender<Slot>>>,
}

/// Dropping it passes the place on.
pub struct Slot(Option<Slots>);

impl Slots {
    pub fn new(count: u32) -> Self {
        Self(Arc::new(Mutex::new(Line { count, free: count, waiting: IndexMap::new() })))
    }

    pub fn count(&self) -> u32 {
        self.0.lock().count
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().waiting.values().flatten().filter(|call| !call.is_closed()).count()
    }

    /// `queued` hears the place in the line, if there is a wait.
    pub async fn take(&self, user: &UserId, queued: impl FnOnce(usize)) -> Option<Slot> {
        let (sender, slot) = oneshot::channel();
        let place = {
            let mut line = self.0.lock();
            if line.free > 0 {
                line.free -= 1;
                return Some(Slot(Some(self.clone())));
            }
            let own = line.waiting.entry(user.clone()).or_default();
            while own.pop_back_if(|earlier| earlier.is_closed()).is_some() {}
            own.push_back(sender);
            let (rounds, index) = (own.len(), line.waiting.get_index_of(user).unwrap_or_default());
            let ahead = line
                .waiting
                .values()
                .enumerate()
                .map(|(other, calls)| calls.len().min(rounds - usize::from(other > index)));
            ahead.sum()
        };
        queued(place);
        slot.await.ok()
    }

    /// With nobody waiting, the place is free.
    fn next(&self) -> Option<oneshot::Sender<Slot>> {
        let mut line = self.0.lock();
        let Some((user, mut calls)) = line.waiting.shift_remove_index(0) else {
            line.free += 1;
            return None;
        };
        let next = calls.pop_front();
        line.waiting.extend((!calls.is_empty()).then_some((user, calls)));
        next
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(slots) = self.0.take() else { return };
        while let Some(Err(mut unwanted)) = slots.next().map(|next| next.send(Self(Some(slots.clone())))) {
            unwanted.0 = None;
        }
    }
}
