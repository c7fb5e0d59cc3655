//! The one writer: turns whatever has queued into a single commit.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::StoreError;
use super::batch::Batch;
use super::readers::{Readers, within};
use super::write::{Statement, Write};

const MOST_JOBS: usize = 1024;
/// A commit costs as much as dozens of rows. While writes come in crowds, commits keep this far apart.
const CROWDED_SPACING: Duration = Duration::from_millis(3);
const PAUSE_IN_DOUBT: Duration = Duration::from_millis(200);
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
    let (mut jobs, mut owed, mut was_failing) = (Vec::new(), Batch::default(), false);
    let mut closing = readers.pool.close_event();
    while let Ok(1..) = closing.do_until(queue.recv_many(&mut jobs, MOST_JOBS)).await {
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
                        while let Ok(Job { write, done }) = queue.try_recv() {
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
        let crowded = jobs.len() + queue.len() > 1 && queue.len() < MOST_JOBS;
        for job in jobs.drain(..) {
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
