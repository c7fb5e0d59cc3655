//! Wakes tasks on another arbiter in batches.
//!
//! Waking a task from outside its thread costs a system call, and often a switch of threads. A busy
//! stage has many viewers to wake at once, so it collects them and rings each other stage once.

use std::sync::Arc;
use std::task::Waker;

use actix::{Arbiter, ArbiterHandle};
use parking_lot::Mutex;

use super::pacing;

thread_local! {
    static OWN: Option<Arc<WakeBatcher>> =
        Arbiter::try_current().map(|arbiter| Arc::new(WakeBatcher { arbiter, waiting: Mutex::default() }));
}

struct WakeBatcher {
    arbiter: ArbiterHandle,
    waiting: Mutex<Vec<Waker>>,
}

/// A task that waits, and the way to its thread.
pub struct Sleeper {
    waker: Waker,
    doorbell: Option<Arc<WakeBatcher>>,
}

impl Sleeper {
    /// Must be called by the task itself.
    pub fn new(waker: &Waker) -> Self {
        Self { waker: waker.clone(), doorbell: OWN.with(Clone::clone) }
    }

    pub fn wake(self) {
        let is_elsewhere = |doorbell: &Arc<WakeBatcher>| {
            OWN.with(|own| own.as_ref().is_none_or(|own| !Arc::ptr_eq(own, doorbell)))
        };
        let Some(doorbell) = self.doorbell.filter(is_elsewhere).filter(|_| pacing::is_busy()) else {
            return self.waker.wake();
        };
        let mut waiting = doorbell.waiting.lock();
        waiting.push(self.waker);
        if waiting.len() == 1 {
            let (arbiter, doorbell) = (doorbell.arbiter.clone(), doorbell.clone());
            let answer = move || {
                let waiting = std::mem::take(&mut *doorbell.waiting.lock());
                waiting.into_iter().for_each(Waker::wake);
            };
            // A new task runs after the conversations that are already due.
            actix::spawn(async move { arbiter.spawn_fn(answer) });
        }
    }
}
