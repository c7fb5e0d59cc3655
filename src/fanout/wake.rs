//! Wakes tasks on other worker threads in batches.
//!
//! Waking a task from outside its thread costs a system call, and often a switch of threads. A busy worker has many
//! subscribers to wake at once, so it collects their wakers and wakes each of the other workers once.

use std::sync::Arc;
use std::task::Waker;

use actix::{Arbiter, ArbiterHandle};
use parking_lot::Mutex;

use super::pacing;

thread_local! {
    /// `None` on a thread that is not a worker.
    static THIS_THREAD: Option<Arc<WakeBatcher>> =
        Arbiter::try_current().map(|arbiter| Arc::new(WakeBatcher { arbiter, waiting: Mutex::default() }));
}

/// Collects the wakers of one worker's tasks, until that worker calls them all.
struct WakeBatcher {
    arbiter: ArbiterHandle,
    waiting: Mutex<Vec<Waker>>,
}

impl WakeBatcher {
    fn belongs_to_this_thread(self: &Arc<Self>) -> bool {
        THIS_THREAD.with(|own| own.as_ref().is_some_and(|own| Arc::ptr_eq(own, self)))
    }

    fn add(self: Arc<Self>, waker: Waker) {
        let mut waiting = self.waiting.lock();
        waiting.push(waker);
        let starts_batch = waiting.len() == 1;
        drop(waiting);
        if starts_batch {
            // A new task runs after the conversations that are already due, so their wakers join this batch.
            actix::spawn(async move {
                let arbiter = self.arbiter.clone();
                arbiter.spawn_fn(move || self.wake_all());
            });
        }
    }

    fn wake_all(&self) {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for waker in waiting {
            waker.wake();
        }
    }
}

/// A task's waker, together with the batcher of the thread that the task runs on.
pub struct BatchedWaker {
    waker: Waker,
    batcher: Option<Arc<WakeBatcher>>,
}

impl BatchedWaker {
    /// Must be called by the task that is to be woken.
    pub fn new(waker: &Waker) -> Self {
        Self { waker: waker.clone(), batcher: THIS_THREAD.with(Clone::clone) }
    }

    pub fn wake(self) {
        match self.batcher {
            Some(batcher) if !batcher.belongs_to_this_thread() && pacing::is_busy() => {
                batcher.add(self.waker);
            }
            _ => self.waker.wake(),
        }
    }
}
