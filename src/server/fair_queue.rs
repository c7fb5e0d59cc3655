//! Shares costly work fairly among people, so that one person's backlog holds up nobody else.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::detach::to_the_end;
use super::error::ApiError;
use crate::actors::CommandError;
use crate::model::UserId;

/// How many people can have all their jobs running at once. A job cannot be interrupted, so there must be spare
/// capacity for the next person who arrives.
const PEOPLE_AT_ONCE: usize = 3;
/// How many bytes of PDF, in base64, one person may have queued or being read.
const MAX_WAITING_PDF_BYTES: usize = 64 << 20;

/// One queue for each kind of work, so that reading a person's PDF does not hold up the rendering of their answers.
pub struct Queues {
    /// For turning Markdown into HTML.
    pub rendering: FairQueue,
    /// For extracting the text of PDFs.
    pub pdfs: FairQueue,
    /// Has a permit for each byte of PDF that a person may have waiting.
    pub pdf_bytes: PerPerson,
    /// For work that reads much of the store. Its capacity leaves one of the store's connections free for other queries.
    pub store: Arc<FairQueue>,
}

impl Default for Queues {
    fn default() -> Self {
        let half_the_cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        Self {
            rendering: FairQueue::new(half_the_cores),
            pdfs: FairQueue::new(1),
            pdf_bytes: PerPerson::new(MAX_WAITING_PDF_BYTES),
            store: Arc::new(FairQueue::new(1)),
        }
    }
}

/// Runs jobs with one limit for each person, and a larger one for everyone together.
pub struct FairQueue {
    per_person: PerPerson,
    everyone: Arc<Semaphore>,
}

impl FairQueue {
    fn new(jobs_per_person: usize) -> Self {
        let everyone = Arc::new(Semaphore::new(jobs_per_person * PEOPLE_AT_ONCE));
        Self { per_person: PerPerson::new(jobs_per_person), everyone }
    }

    /// How many jobs can run at once.
    pub fn capacity(&self) -> usize {
        self.per_person.permits * PEOPLE_AT_ONCE
    }

    /// Waits until both limits have room, and runs `job`. A job that has started keeps its permits until it ends, even
    /// if its caller has gone. Otherwise a person could start any number by hanging up.
    pub async fn run<T: 'static>(
        &self,
        user: &UserId,
        job: impl Future<Output = Result<T, ApiError>> + 'static,
    ) -> Result<T, ApiError> {
        // A person's own limit is applied first. That keeps their backlog out of the line for the common permits,
        // so people's jobs alternate.
        // The semaphores are never closed, so an error would be a bug. `Panicked` is the 500 for any bug.
        let own =
            self.per_person.semaphore(user).acquire_owned().await.map_err(|_| CommandError::Panicked)?;
        let common = self.everyone.clone().acquire_owned().await.map_err(|_| CommandError::Panicked)?;
        // `to_the_end` runs the job as a task of its own, which goes on if this future is dropped.
        to_the_end(async move {
            let _common = common;
            let _own = own;
            job.await
        })
        .await
    }
}

/// A semaphore for each person.
pub struct PerPerson {
    /// How many permits each semaphore starts with.
    permits: usize,
    semaphores: Mutex<HashMap<UserId, Arc<Semaphore>>>,
}

impl PerPerson {
    pub fn new(permits: usize) -> Self {
        Self { permits, semaphores: Mutex::default() }
    }

    /// Returns the semaphore of `user`, creating it if need be.
    pub fn semaphore(&self, user: &UserId) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        if !semaphores.contains_key(user) {
            // Before one is added, the semaphores that nobody holds or waits for are removed.
            semaphores.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
        }
        semaphores.entry(user.clone()).or_insert_with(|| Arc::new(Semaphore::new(self.permits))).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// Runs a job that lasts ten seconds, and returns how many seconds after `since` it started.
    async fn start_of_job(queue: &FairQueue, user: &str, since: Instant) -> u64 {
        let job = async move {
            let started = since.elapsed().as_secs();
            sleep(Duration::from_secs(10)).await;
            Ok(started)
        };
        queue.run(&UserId(user.into()), job).await.unwrap()
    }

    #[actix::test]
    async fn a_new_person_waits_for_no_backlog_and_busy_people_alternate() {
        tokio::time::pause();
        let queue = FairQueue::new(1);
        let now = Instant::now();
        let jobs = ["a", "a", "a", "b", "b", "c", "c", "d"].map(|user| start_of_job(&queue, user, now));
        let starts = join_all(jobs).await;
        assert_eq!([starts[0], starts[3], starts[5], starts[7]], [0, 0, 0, 10]);
    }

    #[actix::test]
    async fn hanging_up_frees_no_place() {
        tokio::time::pause();
        let queue = FairQueue::new(1);
        let now = Instant::now();
        assert!(timeout(Duration::from_secs(1), start_of_job(&queue, "a", now)).await.is_err());
        assert_eq!(start_of_job(&queue, "a", now).await, 10);
    }
}
