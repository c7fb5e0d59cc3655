//! Limits the number of an agent's processes, and keeps each for a while for its session's next turn.
//!
//! A process serves one session, since that is the only layout that works with every known agent. To *end* a
//! process is to drop the last `Arc` of it, which closes its stdin and then kills it.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::child::ProcessPermit;
use super::process::Process;

/// The processes of one provider.
pub struct Pool {
    max_processes: u32,
    idle_timeout: Duration,
    /// One permit for each process that may run. A process keeps its permit until it has exited.
    permits: Arc<Semaphore>,
    /// By session id, the least recently used first. Removing an entry ends its process.
    processes: Mutex<IndexMap<String, PooledProcess>>,
    /// Notified whenever a turn is done with its process.
    released: Notify,
}

struct PooledProcess {
    process: Arc<Process>,
    /// `None` while a turn uses the process.
    idle_since: Option<Instant>,
}

/// A process that a turn is using. Dropping this returns the process to the pool, or ends it.
pub struct ProcessInUse {
    pub process: Arc<Process>,
    /// Cleared while the process is in a state that the next turn could not rely on, such as mid-prompt.
    pub is_reusable: Cell<bool>,
    session: String,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(max_processes: u32, idle_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            max_processes,
            idle_timeout,
            permits: Arc::new(Semaphore::new(max_processes as usize)),
            processes: Mutex::default(),
            released: Notify::new(),
        })
    }

    /// The process of `session`, if it is still running.
    pub fn find(&self, session: &str) -> Option<Arc<Process>> {
        let process = self.processes.lock().get(session)?.process.clone();
        process.agent.child.is_alive().then_some(process)
    }

    /// Marks `process` as in use for `session`, and adds it to the pool if it is new.
    pub fn check_out(self: &Arc<Self>, session: &str, process: Arc<Process>) -> ProcessInUse {
        let entry = PooledProcess { process: process.clone(), idle_since: None };
        self.processes.lock().insert(session.to_owned(), entry);
        ProcessInUse {
            process,
            is_reusable: Cell::new(true),
            session: session.to_owned(),
            pool: self.clone(),
        }
    }

    /// Waits for a permit to start a process, and ends an idle process if that is needed to get one.
    /// Calls `on_wait` if every process is busy.
    pub async fn acquire(&self, on_wait: impl FnOnce()) -> ProcessPermit {
        let mut on_wait = Some(on_wait);
        // This future never completes. It only makes room while the permit is awaited.
        let evicting = async {
            loop {
                let released = self.released.notified();
                if self.evict_oldest_idle() {
                    // That process frees its permit once it has exited, which completes the other branch below.
                    return std::future::pending().await;
                }
                if let Some(on_wait) = on_wait.take() {
                    on_wait();
                }
                released.await;
            }
        };
        tokio::select! {
            biased;
            permit = self.permits.clone().acquire_owned() => {
                Arc::new(permit.expect("the semaphore is never closed"))
            }
            never = evicting => never,
        }
    }

    /// Ends the process of `session`, once nothing else holds it.
    pub fn remove(&self, session: &str) {
        self.processes.lock().shift_remove(session);
    }

    /// Ends every process, and waits until they have exited.
    pub async fn close(&self) {
        self.processes.lock().clear();
        let _all_permits = self.permits.acquire_many(self.max_processes).await;
    }

    /// Ends the least recently used idle process. Returns whether there was one.
    fn evict_oldest_idle(&self) -> bool {
        let mut processes = self.processes.lock();
        processes.retain(|_, entry| entry.process.agent.child.is_alive());
        let Some(oldest) = processes.values().position(|entry| entry.idle_since.is_some()) else {
            return false;
        };
        processes.shift_remove_index(oldest);
        true
    }
}

impl Drop for ProcessInUse {
    fn drop(&mut self) {
        let mut processes = self.pool.processes.lock();
        if let Some(entry) = processes.shift_remove(&self.session)
            && self.is_reusable.get()
        {
            let now = Instant::now();
            processes.insert(self.session.clone(), PooledProcess { idle_since: Some(now), ..entry });
            tokio::spawn(end_when_idle(Arc::downgrade(&self.pool), now, self.pool.idle_timeout));
        }
        self.pool.released.notify_waiters();
    }
}

/// After `idle_timeout`, ends the processes that have been idle ever since `since`.
async fn end_when_idle(pool: Weak<Pool>, since: Instant, idle_timeout: Duration) {
    tokio::time::sleep_until(since + idle_timeout).await;
    if let Some(pool) = pool.upgrade() {
        pool.processes.lock().retain(|_, entry| entry.idle_since.is_none_or(|idle_since| idle_since > since));
    }
}
