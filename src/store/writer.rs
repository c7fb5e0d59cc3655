//! The one writer: turns whatever has queued into a single commit.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::StoreError;
use super::batch::Batch;
use super::readers::{Readers, within};
use super::write::{Statement, Write};

const MAX_JOBS: usize = 1024;
/// A commit costs as much as dozens of rows. While writes come in crowds, commits keep this far apart.
const CROWDED_SPACING: Duration = Duration::from_millis(3);
const PAUSE_IN_DOUBT: Duration = Duration::from_millis(200);
pub const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const CLOSING: Duration = Duration::from_secs(10);

pub struct Job {
    pub write: Write,
    pub done: oneshot::Sender<Result<(), StoreError>>,
}

pub trait Committer: Send + 'static {
    fn commit(&mut self, batch: Batch) -> impl Future<Output = Result<(), Failed>> + Send;

    /// Asked after [`Failed::Perhaps`].
    fn was_committed(&mut self) -> impl Future<Output = Result<bool, StoreError>> + Send {
        async { Ok(false) }
    }

    /// Does one short step of upkeep between commits. Returns the time until the next step.
    fn maintain(&mut self) -> impl Future<Output = Duration> + Send {
        async { Duration::from_hours(24) }
    }

    fn close(self) -> impl Future<Output = sqlx::Result<()>> + Send;
}

pub enum Failed {
    Surely(StoreError),
    /// The reply to the commit was lost.
    Perhaps(StoreError),
}

impl<E: Into<StoreError>> From<E> for Failed {
    fn from(error: E) -> Self {
        Self::Surely(error.into())
    }
}

pub async fn run(
    mut committer: impl Committer,
    mut queue: mpsc::UnboundedReceiver<Job>,
    readers: Readers,
    written: Arc<Notify>,
) {
    let (mut waiting, mut owed, mut was_failing) = (Vec::new(), Batch::default(), false);
    let mut closing = readers.pool.close_event();
    let mut maintenance = pin!(sleep(MAINTENANCE_INTERVAL));
    loop {
        if waiting.is_empty() {
            tokio::select! {
                biased;
                () = &mut maintenance => {
                    let pause = committer.maintain().await;
                    maintenance.as_mut().reset(Instant::now() + pause);
                    continue;
                }
                received = closing.do_until(queue.recv_many(&mut waiting, MAX_JOBS)) => {
                    let Ok(1..) = received else { break };
                }
            }
        }
        let mut jobs = take_next_commit(&mut waiting);
        let (began, mut batch) = (Instant::now(), owed);
        batch.extend(jobs.iter_mut().flat_map(|job| job.write.rows.drain(..)));
        let is_searchable = batch.has(Statement::SearchEntry);
        owed = batch.owed();
        let mut refused = Vec::new();
        let result = match committer.commit(batch).await {
            Ok(()) => Ok(()),
            Err(Failed::Surely(error)) => Err(error),
            // Its callers wait for the truth, or their state and the store's would part. Later ones need not.
            Err(Failed::Perhaps(error)) => loop {
                match committer.was_committed().await {
                    Ok(true) => break Ok(()),
                    Ok(false) => break Err(error),
                    Err(error @ StoreError::Database(_)) if !readers.pool.is_closed() => {
                        let queued = std::iter::from_fn(|| queue.try_recv().ok());
                        for Job { write, done } in waiting.drain(..).chain(queued) {
                            refused
                                .extend(write.rows.into_iter().filter(|(statement, _)| statement.is_owed()));
                            let _ = done.send(Err(error.clone()));
                        }
                        sleep(PAUSE_IN_DOUBT).await;
                    }
                    Err(_) => break Err(StoreError::Unconfirmed),
                }
            },
        };
        match &result {
            Ok(()) => owed = Batch::default(),
            Err(error) if !was_failing => tracing::error!(%error, "commits are failing"),
            Err(error) => tracing::debug!(%error, "a commit failed"),
        }
        if std::mem::replace(&mut was_failing, result.is_err()) && result.is_ok() {
            tracing::info!("commits succeed again");
        }
        owed.extend(refused);
        if is_searchable {
            written.notify_one();
        }
        let crowded = jobs.len() + queue.len() > 1 && queue.len() < MAX_JOBS;
        for job in jobs {
            let _ = job.done.send(result.clone());
        }
        if crowded {
            sleep_until(began + CROWDED_SPACING).await;
        }
    }
    readers.close().await;
    if let Err(error) = within(CLOSING, committer.close()).await {
        tracing::warn!(%error, "the store did not close cleanly");
    }
}

/// Deletions are committed apart from other writes, so that on a full disk they do not fail with those.
fn take_next_commit(waiting: &mut Vec<Job>) -> Vec<Job> {
    let frees_space = waiting.first().is_some_and(|job| job.write.frees_space());
    let count = waiting.iter().take_while(|job| job.write.frees_space() == frees_space).count();
    waiting.drain(..count).collect()
}
