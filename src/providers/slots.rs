//! A provider's places. People who wait take turns, so one person's backlog holds up nobody else.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::model::UserId;
use crate::store::{ClusterPermit, Store};

/// How often the first in this node's line looks at the line of all nodes.
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Slots(Arc<Mutex<Line>>, Arc<Shared>);

struct Line {
    count: u32,
    free: u32,
    /// Whose turn is next comes first.
    waiting: IndexMap<UserId, VecDeque<oneshot::Sender<Slot>>>,
}

/// This node's end of the line in the store.
struct Shared {
    name: String,
    first: tokio::sync::Mutex<()>,
}

/// Dropping it passes the place on.
pub struct Slot(Option<Slots>, Option<Box<ClusterPermit>>);

impl Slots {
    pub fn new(provider: &str, count: u32) -> Self {
        let shared = Shared { name: format!("provider {provider}"), first: Default::default() };
        Self(Arc::new(Mutex::new(Line { count, free: count, waiting: IndexMap::new() })), shared.into())
    }

    pub fn count(&self) -> u32 {
        self.0.lock().count
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().waiting.values().flatten().filter(|call| !call.is_closed()).count()
    }

    /// `queued` hears the place in the line, if there is a wait.
    pub async fn take(&self, store: &Store, user: &UserId, queued: impl FnOnce(usize)) -> Option<Slot> {
        let mut queued = Some(queued);
        let mut report = |place| queued.take().into_iter().for_each(|queued| queued(place));
        let mut slot = self.take_here(user, &mut report).await?;
        if let Some(hold) = store.hold(|| self.1.name.clone(), 0) {
            slot.1 = Some(Box::pin(self.take_everywhere(hold.into(), report)).await);
        }
        Some(slot)
    }

    /// Each node has one call waiting at a time, so nodes take turns too.
    async fn take_everywhere(
        &self,
        mut hold: Box<ClusterPermit>,
        mut report: impl FnMut(usize),
    ) -> Box<ClusterPermit> {
        let mut turn = pin!(self.1.first.lock());
        let _first = match timeout(4 * POLL, &mut turn).await {
            Ok(first) => first,
            Err(_) => {
                report(2);
                turn.await
            }
        };
        loop {
            match hold.ahead().await.map(|ahead| ahead.open.checked_sub(self.count())) {
                Ok(None) => return hold,
                Ok(Some(waiting)) => report(waiting as usize + 1),
                Err(error) => tracing::debug!(%error, "a provider's line cannot be read"),
            }
            sleep(POLL).await;
        }
    }

    async fn take_here(&self, user: &UserId, queued: impl FnOnce(usize)) -> Option<Slot> {
        let (sender, slot) = oneshot::channel();
        let place = {
            let mut line = self.0.lock();
            if line.free > 0 {
                line.free -= 1;
                return Some(Slot(Some(self.clone()), None));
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
        self.1 = None;
        let Some(slots) = self.0.take() else { return };
        while let Some(Err(mut unwanted)) =
            slots.next().map(|next| next.send(Self(Some(slots.clone()), None)))
        {
            unwanted.0 = None;
        }
    }
}
