//! The one writer. It turns all the writes that have queued into a single commit.
//!
//! If the database rejects a row, the writer finds the write that has it and fails only that one. How a commit
//! is made is up to the [`Committer`] of each database.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::batch::Batch;
use super::error::StoreError;
use super::readers::{Readers, with_timeout};
use super::statement::Statement;
use super::write::Write;

const MAX_JOBS_PER_COMMIT: usize = 1024;
/// A commit costs as much as dozens of rows. So while many writes arrive, commits start at least this far apart.
const BUSY_COMMIT_SPACING: Duration = Duration::from_millis(3);
/// The pause between attempts to learn whether an unconfirmed commit took place.
const CONFIRMATION_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The usual time between calls of [`Committer::maintain`].
pub const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

type ResultSender = oneshot::Sender<Result<(), StoreError>>;

/// One entry in the writer's queue.
pub struct Job {
    pub write: Write,
    /// Writes that nobody waits for, and that share this job's commit.
    pub deferred: Vec<Write>,
    /// Gets the result of `write`.
    pub done: ResultSender,
}

/// The writing connection of one kind of database.
pub trait Committer: Send + 'static {
    /// Commits all of `batch`, or none of it.
    fn commit(&mut self, batch: &Batch<'_>) -> impl Future<Output = Result<(), CommitError>> + Send;

    /// Whether the last commit took place. Asked after [`CommitError::Unconfirmed`].
    fn was_committed(&mut self) -> impl Future<Output = Result<bool, StoreError>> + Send {
        async { Ok(false) }
    }

    /// Does one short step of upkeep between commits. Returns the time until the next step.
    fn maintain(&mut self) -> impl Future<Output = Duration> + Send {
        async { Duration::from_hours(24) }
    }

    fn close(self) -> impl Future<Output = sqlx::Result<()>> + Send;
}

/// Why a commit did not succeed.
pub enum CommitError {
    /// The database works, but rejected a row. Nothing was committed.
    BadRow(StoreError),
    /// The store as a whole is failing. Nothing was committed.
    Failed(StoreError),
    /// The database's reply to the commit was lost, so the commit may have taken place.
    Unconfirmed(StoreError),
}

/// What the writer lets the rest of the store know.
#[derive(Default)]
pub struct WriterStatus {
    /// Whether the last commit failed for a reason other than a bad row.
    pub is_failing: AtomicBool,
    /// Notified when a commit has added entries for the search indexer.
    pub new_search_entries: Notify,
}

/// A write that is being committed, with the caller who waits for it, if there is one.
struct QueuedWrite {
    write: Write,
    done: Option<ResultSender>,
}

/// The state of the writer's task.
pub struct Writer<C> {
    committer: C,
    queue: mpsc::UnboundedReceiver<Job>,
    /// The pool for queries. The writer runs none, but closing the pool is its signal to stop.
    readers: Readers,
    status: Arc<WriterStatus>,
    /// Jobs that have left the queue, but are not in a commit yet.
    waiting: Vec<Job>,
    /// Rows of failed commits, such as usage, that no caller will write again, and so go with the next commit. Each is
    /// a write of its own, so that a bad one fails alone.
    retries: Vec<Write>,
}

impl<C: Committer> Writer<C> {
    pub fn new(
        committer: C,
        queue: mpsc::UnboundedReceiver<Job>,
        readers: Readers,
        status: Arc<WriterStatus>,
    ) -> Self {
        Self { committer, queue, readers, status, waiting: Vec::new(), retries: Vec::new() }
    }

    /// Commits jobs, with upkeep in between, until the store is closed.
    pub async fn run(mut self) {
        let mut pool_closed = self.readers.pool.close_event();
        let mut maintenance = pin!(sleep(MAINTENANCE_INTERVAL));
        loop {
            if self.waiting.is_empty() {
                tokio::select! {
                    biased;
                    () = &mut maintenance => {
                        let pause = self.committer.maintain().await;
                        maintenance.as_mut().reset(Instant::now() + pause);
                        continue;
                    }
                    received = pool_closed.do_until(self.queue.recv_many(&mut self.waiting, MAX_JOBS_PER_COMMIT)) => {
                        // An error means that the pool was closed, and 0 jobs that every `Store` handle is gone.
                        let Ok(1..) = received else { break };
                    }
                }
            }
            self.commit_next_jobs().await;
        }
        self.readers.close().await;
        if let Err(error) = with_timeout(CLOSE_TIMEOUT, self.committer.close()).await {
            tracing::warn!(%error, "the store did not close cleanly");
        }
    }

    /// Commits the jobs at the front of `waiting`, and gives each its result.
    async fn commit_next_jobs(&mut self) {
        let began = Instant::now();
        // Deletions are committed apart from other writes, so that on a full disk they do not fail with those.
        let is_deletion = self.waiting.first().is_some_and(|job| job.write.frees_space());
        let job_count = self.waiting.iter().take_while(|job| job.write.frees_space() == is_deletion).count();

        let unawaited = |write| QueuedWrite { write, done: None };
        let mut writes: Vec<_> = self.retries.drain(..).map(unawaited).collect();
        for job in self.waiting.drain(..job_count) {
            writes.extend(job.deferred.into_iter().map(unawaited));
            writes.push(QueuedWrite { write: job.write, done: Some(job.done) });
        }
        let results = self.commit_around_bad_rows(writes).await;

        // The writer pauses if several callers are writing, so that more of their writes share the next commit, unless
        // that commit is full already. This is judged before the callers are woken, or a lone caller's next write would
        // look like a second caller's.
        let has_several_callers = job_count + self.queue.len() > 1;
        let is_next_commit_full = self.queue.len() >= MAX_JOBS_PER_COMMIT;
        for (done, result) in results {
            let _ = done.send(result);
        }
        if has_several_callers && !is_next_commit_full {
            sleep_until(began + BUSY_COMMIT_SPACING).await;
        }
    }

    /// Commits `writes`, normally all at once, and returns the result for each caller.
    ///
    /// A group with a bad row is halved, and the halves are committed in order, until the write that has the row
    /// is alone. Any other error fails all the writes that are left, with no further attempt.
    async fn commit_around_bad_rows(
        &mut self,
        writes: Vec<QueuedWrite>,
    ) -> Vec<(ResultSender, Result<(), StoreError>)> {
        let mut results = Vec::with_capacity(writes.len());
        // A stack: the earliest writes are in the last group.
        let mut groups = vec![writes];
        while let Some(mut group) = groups.pop() {
            let result = match self.commit(&group).await {
                Ok(()) => Ok(()),
                Err(CommitError::BadRow(_)) if group.len() > 1 => {
                    let later_half = group.split_off(group.len() / 2);
                    groups.extend([later_half, group]);
                    continue;
                }
                Err(CommitError::BadRow(error)) => {
                    tracing::error!(%error, "the store rejected a write");
                    // A write of one row has shown that row to be bad, so it must not be retried for ever. Clearing
                    // the row hides it from `keep_for_retry` below.
                    if let [QueuedWrite { write, .. }] = &mut group[..]
                        && write.rows.len() == 1
                    {
                        write.rows.clear();
                    }
                    Err(error)
                }
                Err(CommitError::Failed(error) | CommitError::Unconfirmed(error)) => {
                    // The groups that were still to be tried fail with this one, in their order.
                    group.extend(groups.drain(..).rev().flatten());
                    Err(error)
                }
            };
            for QueuedWrite { write, done } in group {
                if result.is_err() {
                    self.keep_for_retry(write);
                }
                if let Some(done) = done {
                    results.push((done, result.clone()));
                }
            }
        }
        results
    }

    /// Makes one commit of `writes`.
    async fn commit(&mut self, writes: &[QueuedWrite]) -> Result<(), CommitError> {
        let batch = Batch::of(writes.iter().map(|queued| &queued.write));
        let result = match self.committer.commit(&batch).await {
            Err(CommitError::Unconfirmed(error)) => self.confirm(error).await.map_err(CommitError::Failed),
            result => result,
        };
        // Only a change between failing and succeeding is worth more than a debug line in the log.
        let was_failing = self.status.is_failing.load(Ordering::Relaxed);
        match &result {
            Ok(()) if was_failing => tracing::info!("commits succeed again"),
            Ok(()) => {}
            Err(CommitError::BadRow(_)) => return result,
            Err(CommitError::Failed(error) | CommitError::Unconfirmed(error)) if was_failing => {
                tracing::debug!(%error, "a commit failed");
            }
            Err(CommitError::Failed(error) | CommitError::Unconfirmed(error)) => {
                tracing::error!(%error, "commits are failing");
            }
        }
        self.status.is_failing.store(result.is_err(), Ordering::Relaxed);
        if batch.has(Statement::SearchEntry) {
            self.status.new_search_entries.notify_one();
        }
        result
    }

    /// Finds out whether a commit took place, after its reply was lost with `cause`.
    ///
    /// That commit's callers wait until this is known, so that what they hold in memory matches the store. Writes
    /// that arrive meanwhile fail at once, since they have certainly not been committed.
    async fn confirm(&mut self, cause: StoreError) -> Result<(), StoreError> {
        loop {
            match self.committer.was_committed().await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(cause),
                Err(error @ StoreError::Database(_)) if !self.readers.pool.is_closed() => {
                    self.fail_queued_jobs(&error);
                    sleep(CONFIRMATION_RETRY_PAUSE).await;
                }
                // The store is closing, or this node has been fenced, so the outcome stays unknown.
                Err(_) => return Err(StoreError::Unconfirmed),
            }
        }
    }

    fn fail_queued_jobs(&mut self, error: &StoreError) {
        let mut jobs = std::mem::take(&mut self.waiting);
        while let Ok(job) = self.queue.try_recv() {
            jobs.push(job);
        }
        for job in jobs {
            for write in job.deferred.into_iter().chain([job.write]) {
                self.keep_for_retry(write);
            }
            let _ = job.done.send(Err(error.clone()));
        }
    }

    /// Keeps those rows of a failed write that the writer itself must try again.
    fn keep_for_retry(&mut self, failed: Write) {
        for (statement, row) in failed.rows {
            if statement.is_retried() {
                self.retries.push(Write::default().with(statement, row));
            }
        }
    }
}
