//! Large responses, with a bound on the memory that one person's unread responses can hold.
//!
//! Each person has an allowance of bytes. A response reserves some of it before its content is loaded, and gives that
//! back once the content has been written out. Other people's responses never wait for it. These reservations of
//! memory are unrelated to a turn's `Reservation`.

use std::sync::Arc;
use std::time::Duration;

use actix_web::web;
use bytes::Bytes;
use futures_util::{Stream, stream};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::error::{ApiError, ErrorKind};
use super::fair_queue::{FairQueue, PerPerson};
use crate::actors::CommandError;
use crate::conversations::Principal;
use crate::store::in_batches;

/// How much memory one person's unread responses may hold together.
const ALLOWANCE_BYTES: usize = 32 << 20;
/// The most that one response reserves. Larger content counts as this much, so that it can be sent at all.
pub const MAX_RESERVATION_BYTES: usize = ALLOWANCE_BYTES / 2;
/// A response up to this many bytes is sent whole, and reserves nothing.
pub const MAX_INLINE_BYTES: usize = 256 << 10;
/// While the allowance is used up, a response of which nothing is read for this long is aborted.
const STALL_TIME: Duration = Duration::from_secs(5);
/// The size of the pieces in which content is handed to the connection.
const CHUNK_BYTES: usize = 64 << 10;

/// A semaphore for each person, with a permit for each byte of their allowance.
pub struct Allowances(PerPerson);

impl Default for Allowances {
    fn default() -> Self {
        Self(PerPerson::new(ALLOWANCE_BYTES))
    }
}

impl Allowances {
    /// Begins a response to `principal`, whose content is loaded through `store_queue`.
    pub fn download(&self, principal: &Principal, store_queue: Arc<FairQueue>) -> Download {
        Download { store_queue, principal: principal.clone(), allowance: self.0.semaphore(&principal.user) }
    }
}

/// One large response.
pub struct Download {
    store_queue: Arc<FairQueue>,
    principal: Principal,
    allowance: Arc<Semaphore>,
}

/// Bytes reserved from a person's allowance, which are given back when this is dropped.
pub struct DownloadPermit {
    _permit: OwnedSemaphorePermit,
}

/// The writing end of a response's body.
pub struct Output {
    download: Download,
    pieces: mpsc::Sender<Bytes>,
}

impl Download {
    /// Waits until `bytes` of the allowance are free, and reserves them.
    pub async fn reserve(&self, bytes: usize) -> Result<DownloadPermit, ApiError> {
        let permit = self.allowance.clone().acquire_many_owned(bytes.min(MAX_RESERVATION_BYTES) as u32).await;
        // The semaphore is never closed, so an error would be a bug. `Panicked` is the 500 for any bug.
        Ok(DownloadPermit { _permit: permit.map_err(|_| CommandError::Panicked)? })
    }

    /// Returns a body of all that `produce` writes. If that fails, the connection is aborted, so that the client does
    /// not mistake a truncated body for a complete one.
    pub fn body(
        self,
        produce: impl AsyncFnOnce(Output) -> Result<(), ApiError> + 'static,
    ) -> impl Stream<Item = Result<Bytes, ApiError>> {
        let (pieces, received) = mpsc::channel(1);
        let producing = AbortOnDropHandle::new(actix::spawn(produce(Output { download: self, pieces })));
        stream::try_unfold((received, producing), async |(mut received, producing)| {
            match received.recv().await {
                Some(piece) => Ok(Some((piece, (received, producing)))),
                // The producer has finished. Its result ends the stream, or fails it.
                None => producing.await.map_err(|_| CommandError::Panicked)?.map(|()| None),
            }
        })
    }

    /// Returns a body of `content`, for which `permit` was reserved.
    pub fn body_of(
        self,
        permit: DownloadPermit,
        content: Vec<u8>,
    ) -> impl Stream<Item = Result<Bytes, ApiError>> {
        self.body(async move |output| output.write(&permit, &content).await)
    }
}

impl Output {
    /// Reserves `bytes`, the estimated size of `content`, and waits in the store's [`FairQueue`]. Only then does it
    /// await `content`, and write it.
    pub async fn send(
        &self,
        bytes: usize,
        content: impl Future<Output = Result<Vec<u8>, ApiError>> + 'static,
    ) -> Result<(), ApiError> {
        let (permit, content) = self.load_content(bytes, content).await?;
        self.write(&permit, &content).await
    }

    /// Sends `items` a batch at a time, with `separator` between the batches.
    pub async fn send_batches<T: Clone, F: Future<Output = Result<Vec<u8>, ApiError>> + 'static>(
        &self,
        items: &[T],
        size: fn(&T) -> usize,
        separator: &str,
        encode: impl Fn(Vec<T>) -> F,
    ) -> Result<(), ApiError> {
        let mut is_first = true;
        // `in_batches` splits the items into runs whose total size is bounded.
        for batch in in_batches(items, size) {
            let (permit, content) =
                self.load_content(batch.iter().map(size).sum(), encode(batch.to_vec())).await?;
            // All of a batch may have been deleted since it was listed.
            if content.is_empty() {
                continue;
            }
            if !is_first {
                self.write(&permit, separator.as_bytes()).await?;
            }
            is_first = false;
            self.write(&permit, &content).await?;
        }
        Ok(())
    }

    /// Writes a few bytes, such as the punctuation between batches.
    pub async fn send_text(&self, text: &str) -> Result<(), ApiError> {
        self.write(&self.download.reserve(text.len()).await?, text.as_bytes()).await
    }

    /// Reserves `bytes`, and then awaits `content` as a job of the store's [`FairQueue`].
    async fn load_content(
        &self,
        bytes: usize,
        content: impl Future<Output = Result<Vec<u8>, ApiError>> + 'static,
    ) -> Result<(DownloadPermit, Vec<u8>), ApiError> {
        let Download { store_queue, principal, .. } = &self.download;
        let permit = self.download.reserve(bytes).await?;
        Ok((permit, store_queue.run(&principal.user, content).await?))
    }

    /// Writes `content` as fast as the client reads it. The permit shows that memory for it is reserved.
    async fn write(&self, _: &DownloadPermit, content: &[u8]) -> Result<(), ApiError> {
        let aborted = || ApiError::new(ErrorKind::Timeout, "the response was broken off");
        for piece in content.chunks(CHUNK_BYTES) {
            let slot = loop {
                match timeout(STALL_TIME, self.pieces.reserve()).await {
                    Ok(slot) => break slot.map_err(|_| aborted())?,
                    // The semaphore gives every free permit to its first waiter. So if none is free, another
                    // response of this person is probably waiting, and this stalled one makes way.
                    Err(_) if self.download.allowance.available_permits() == 0 => return Err(aborted()),
                    Err(_) => {}
                }
            };
            if self.download.principal.credential.revoked.is_cancelled() {
                return Err(aborted());
            }
            // A slice would keep all of the content in memory for as long as the connection holds it.
            slot.send(Bytes::copy_from_slice(piece));
        }
        Ok(())
    }
}

/// Runs `encode` on the blocking pool, so that it does not hold up the worker's streams.
pub async fn encoded(encode: impl FnOnce() -> Vec<u8> + Send + 'static) -> Result<Vec<u8>, ApiError> {
    Ok(web::block(encode).await.map_err(|_| CommandError::Panicked)?)
}

/// Encodes a response as JSON.
pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("responses hold only what JSON can express")
}
