//! Large responses, with a bound on the memory that one person's unread ones can hold.
//!
//! A response takes room from its person's allowance before its content is read, and gives the room back once
//! that content has been written out. Nobody else's responses wait for it.

use std::sync::Arc;
use std::time::Duration;

use actix_web::web::{self, Data};
use bytes::Bytes;
use futures_util::{Stream, stream};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Server;
use super::access::Caller;
use super::error::{ApiError, ErrorKind};
use super::fair_queue::PerPerson;
use crate::actors::CommandError;
use crate::store::in_batches;

const ALLOWANCE: usize = 32 << 20;
/// Larger content counts as this much, so that it can be sent at all.
pub const MAX_ROOM: usize = ALLOWANCE / 2;
/// A response up to this size is sent whole, and takes no room.
pub const SMALL: usize = 256 << 10;
/// While the allowance is used up, a response of which nothing is read for this long is broken off.
const STALL_TIME: Duration = Duration::from_secs(5);
const PIECE: usize = 64 << 10;

pub struct Allowances(PerPerson);

impl Default for Allowances {
    fn default() -> Self {
        Self(PerPerson::new(ALLOWANCE))
    }
}

/// One response.
pub struct Download {
    server: Data<Server>,
    caller: Caller,
    allowance: Arc<Semaphore>,
}

/// A part of a person's allowance, which is given back when this is dropped.
pub struct DownloadPermit {
    _permit: OwnedSemaphorePermit,
}

/// Where a response's content goes.
pub struct Output {
    download: Download,
    pieces: mpsc::Sender<Bytes>,
}

impl Download {
    pub fn new(server: &Data<Server>, caller: &Caller) -> Self {
        let allowance = server.fairness.downloads.0.semaphore(&caller.user);
        Self { server: server.clone(), caller: caller.clone(), allowance }
    }

    /// Waits until there is room for `bytes` of content.
    pub async fn reserve(&self, bytes: usize) -> Result<DownloadPermit, ApiError> {
        let room = self.allowance.clone().acquire_many_owned(bytes.min(MAX_ROOM) as u32).await;
        Ok(DownloadPermit { _permit: room.map_err(|_| CommandError::Panicked)? })
    }

    /// A body of all that `produce` writes. If that fails, the connection is broken off, so that the client does
    /// not take a part for the whole.
    pub fn body(
        self,
        produce: impl AsyncFnOnce(Output) -> Result<(), ApiError> + 'static,
    ) -> impl Stream<Item = Result<Bytes, ApiError>> {
        let (pieces, received) = mpsc::channel(1);
        let producing = AbortOnDropHandle::new(actix::spawn(produce(Output { download: self, pieces })));
        stream::try_unfold((received, producing), async |(mut received, producing)| {
            match received.recv().await {
                Some(piece) => Ok(Some((piece, (received, producing)))),
                None => producing.await.map_err(|_| CommandError::Panicked)?.map(|()| None),
            }
        })
    }

    /// A body of `content`, for which `room` was reserved.
    pub fn body_of(
        self,
        room: DownloadPermit,
        content: Vec<u8>,
    ) -> impl Stream<Item = Result<Bytes, ApiError>> {
        self.body(async move |output| output.write(&room, &content).await)
    }
}

impl Output {
    /// Waits for room for about `bytes` and for the person's turn, and only then makes the content and writes it.
    pub async fn send(
        &self,
        bytes: usize,
        content: impl Future<Output = Result<Vec<u8>, ApiError>> + 'static,
    ) -> Result<(), ApiError> {
        let (room, content) = self.make(bytes, content).await?;
        self.write(&room, &content).await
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
        for batch in in_batches(items, size) {
            let (room, content) = self.make(batch.iter().map(size).sum(), encode(batch.to_vec())).await?;
            // All of a batch may have been deleted since it was listed.
            if content.is_empty() {
                continue;
            }
            if !std::mem::take(&mut is_first) {
                self.write(&room, separator.as_bytes()).await?;
            }
            self.write(&room, &content).await?;
        }
        Ok(())
    }

    /// For a few bytes between the parts that are sent.
    pub async fn send_text(&self, text: &str) -> Result<(), ApiError> {
        self.write(&self.download.reserve(text.len()).await?, text.as_bytes()).await
    }

    async fn make(
        &self,
        bytes: usize,
        content: impl Future<Output = Result<Vec<u8>, ApiError>> + 'static,
    ) -> Result<(DownloadPermit, Vec<u8>), ApiError> {
        let Download { server, caller, .. } = &self.download;
        let room = self.download.reserve(bytes).await?;
        Ok((room, server.fairness.queues.store.run(&caller.user, content).await?))
    }

    async fn write(&self, _: &DownloadPermit, content: &[u8]) -> Result<(), ApiError> {
        let broken_off = || ApiError::new(ErrorKind::Timeout, "the response was broken off");
        for piece in content.chunks(PIECE) {
            let place = loop {
                match timeout(STALL_TIME, self.pieces.reserve()).await {
                    Ok(place) => break place.map_err(|_| broken_off())?,
                    // A response that waits for room is handed all that is free, so none is left while it waits.
                    Err(_) if self.download.allowance.available_permits() == 0 => return Err(broken_off()),
                    Err(_) => {}
                }
            };
            if self.download.caller.credential.revoked.is_cancelled() {
                return Err(broken_off());
            }
            // A slice would keep all of the content in memory for as long as the connection holds it.
            place.send(Bytes::copy_from_slice(piece));
        }
        Ok(())
    }
}

/// Runs `encode` on the blocking pool, where it holds up nobody's stream.
pub async fn encoded(encode: impl FnOnce() -> Vec<u8> + Send + 'static) -> Result<Vec<u8>, ApiError> {
    Ok(web::block(encode).await.map_err(|_| CommandError::Panicked)?)
}

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("responses hold only what JSON can express")
}
