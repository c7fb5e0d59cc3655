//! The connections to one server: which one a request gets, when another is opened, and when a request is sent
//! again.
//!
//! A *refusal* is an attempt that the server certainly did not take, so that sending again is safe. The
//! *stream limit* is how many requests one connection carries at once, which is 1 for HTTP/1.1.

use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::connector::{CONNECT_TIMEOUT, Connector};
use super::error::{BoxError, Error, SendError};
use super::message::{BufferedRequest, Response};
use super::{http1, http2};

/// How long an idle connection is kept in the pool.
pub const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How often the pool looks for connections to close.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);
/// A connection that has been quiet for this long may have died unnoticed.
const QUIET_AFTER: Duration = Duration::from_secs(1);
/// How often a request is sent again after a server has not taken it. Each later refusal halves the number of
/// streams that the request will share a connection with, so after this many it has a connection of its own.
const MAX_REFUSALS: u32 = 16;
/// The pause before a refused request is sent again grows by this much each time, from zero.
const RESEND_PAUSE_INCREMENT: Duration = Duration::from_millis(10);
/// The cause that is reported for a connection that has died silently.
const PING_UNANSWERED: &str = "it did not answer a ping";

/// How a request may be treated when its connection fails.
#[derive(Clone, Copy)]
pub struct SendOptions {
    /// Whether it does no harm if the server gets the request twice.
    pub is_repeatable: bool,
    /// Whether a benchmark is timing the request, and so must see an HTTP/1.1 hang-up instead of a resend.
    pub is_measured: bool,
}

/// The open connections to one server.
pub struct Pool {
    connector: Connector,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    /// The idle HTTP/1.1 connections, each with the time at which it became idle. The newest is last.
    idle_http1: Vec<(http1::Connection, Instant)>,
    /// The HTTP/2 connections, busy or idle. The oldest is first.
    http2: Vec<Arc<http2::Connection>>,
    /// How many requests at once the newest connection allowed. That many may wait for the next one to open.
    stream_limit: Option<usize>,
    /// The newest connection that is being opened. It is abandoned if every request that waits for it is
    /// dropped.
    opening: Option<WeakShared<Opening>>,
    /// Whether the task that closes expired connections has been started.
    has_expiry_task: bool,
}

/// A connection that is being opened. Several requests may wait for it.
type Opening = BoxFuture<'static, Result<Opened, Error>>;

/// A new connection, as each request that waited for it gets it. Only one can take an HTTP/1.1 connection.
#[derive(Clone)]
enum Opened {
    Http1(Arc<Mutex<Option<http1::Connection>>>),
    Http2(Arc<http2::Connection>),
}

/// Room for one request: a whole HTTP/1.1 connection, or one stream of an HTTP/2 connection.
enum Slot {
    Http1(http1::Connection),
    Http2(http2::StreamSlot),
}

/// The state of one request across its attempts.
struct Attempts {
    /// Whether the request may still be sent again after its connection turns out to be dead.
    may_repeat: bool,
    is_measured: bool,
    /// How many times a server has not taken the request.
    refusals: u32,
}

impl Pool {
    pub fn new(connector: Connector) -> Self {
        let stream_limit = (!connector.may_use_http2()).then_some(1);
        Self { connector, state: Mutex::new(PoolState { stream_limit, ..PoolState::default() }) }
    }

    /// Whether `url` is on this pool's server.
    pub fn serves(&self, url: &Url) -> bool {
        self.connector.serves(url)
    }

    /// Opens a first connection if the server may speak HTTP/2, to learn its stream limit. A failure is ignored,
    /// since the first request will meet it too.
    pub async fn learn_stream_limit(self: &Arc<Self>) {
        let refusals = 0;
        // An HTTP/2 connection joins the pool as it opens. An HTTP/1.1 connection must be put there.
        if self.connector.may_use_http2()
            && let Ok(Some(Slot::Http1(connection))) = self.slot_on_new_connection(refusals).await
        {
            self.keep_when_idle(connection);
        }
    }

    /// Sends `request`, and sends it again for as long as that is safe and may help.
    pub async fn send(
        self: &Arc<Self>,
        request: &BufferedRequest,
        options: SendOptions,
    ) -> Result<Response, Error> {
        let mut attempts =
            Attempts { may_repeat: options.is_repeatable, is_measured: options.is_measured, refusals: 0 };
        loop {
            let began = Instant::now();
            // `Failed` is final. After `DeadConnection` the server may have the request, and after `NotTaken`
            // it certainly does not.
            match self.attempt(request, &attempts).await {
                Ok(response) => return Ok(response),
                Err(SendError::Failed(error)) => return Err(error),
                Err(SendError::DeadConnection(cause)) => {
                    self.retire_quiet_since(began);
                    if !attempts.may_repeat {
                        return Err(Error::lost(cause));
                    }
                    tracing::debug!(%cause, "a pooled connection was dead; sending the request again");
                    attempts.may_repeat = false;
                }
                Err(SendError::NotTaken(cause)) => {
                    if attempts.refusals == MAX_REFUSALS {
                        return Err(Error::unsent(cause));
                    }
                    if attempts.refusals > 0 {
                        sleep(RESEND_PAUSE_INCREMENT * attempts.refusals).await;
                    }
                    attempts.refusals += 1;
                }
            }
        }
    }

    /// Sends `request` once, on a pooled connection if one has room, or else on a new one.
    async fn attempt(
        self: &Arc<Self>,
        request: &BufferedRequest,
        attempts: &Attempts,
    ) -> Result<Response, SendError> {
        let began = Instant::now();
        let pooled = self.state.lock().take_slot(attempts);
        match pooled {
            Some(Slot::Http1(connection)) if attempts.is_measured => {
                self.send_http1(connection, request).await.map_err(without_resend)
            }
            Some(Slot::Http1(connection)) => self.send_http1(connection, request).await,
            // A repeatable request leaves at once. If no response comes soon, the connection is pinged.
            Some(Slot::Http2(stream)) if attempts.may_repeat => {
                let connection = stream.connection().clone();
                let found_dead = async {
                    sleep(QUIET_AFTER).await;
                    if connection.is_alive(began).await {
                        pending::<()>().await;
                    }
                };
                tokio::select! {
                    biased;
                    result = stream.send(request) => result,
                    () = found_dead => Err(SendError::DeadConnection(PING_UNANSWERED.into())),
                }
            }
            // A request that cannot be repeated is risked only on a connection that has just shown itself alive.
            Some(Slot::Http2(stream)) => {
                if !stream.connection().is_alive(began).await {
                    self.retire_quiet_since(began);
                    return Err(SendError::NotTaken(PING_UNANSWERED.into()));
                }
                stream.send(request).await
            }
            None => match self.slot_on_new_connection(attempts.refusals).await.map_err(SendError::Failed)? {
                Some(Slot::Http1(connection)) => {
                    self.send_http1(connection, request).await.map_err(without_resend)
                }
                Some(Slot::Http2(stream)) => stream.send(request).await.map_err(without_resend),
                None => Err(SendError::NotTaken("its new connections have no room".into())),
            },
        }
    }

    async fn send_http1(
        self: &Arc<Self>,
        mut connection: http1::Connection,
        request: &BufferedRequest,
    ) -> Result<Response, SendError> {
        let response = connection.send(request, self.connector.forward_proxy()).await?;
        self.keep_when_idle(connection);
        Ok(response)
    }

    /// Returns `connection` to the pool once its response has been read to the end.
    fn keep_when_idle(self: &Arc<Self>, mut connection: http1::Connection) {
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            if connection.becomes_idle().await
                && let Some(pool) = pool.upgrade()
            {
                pool.state.lock().idle_http1.push((connection, Instant::now()));
            }
        });
    }

    /// Waits for a new connection. Gives `None` if other requests that waited for it have taken all its room.
    async fn slot_on_new_connection(self: &Arc<Self>, refusals: u32) -> Result<Option<Slot>, Error> {
        Ok(match self.join_or_open(refusals).await? {
            Opened::Http1(connection) => connection.lock().take().map(Slot::Http1),
            Opened::Http2(connection) => connection.reserve(connection.stream_limit()).map(Slot::Http2),
        })
    }

    /// Joins the requests that wait for the connection being opened, or starts to open another.
    ///
    /// As many requests wait for one connection as it is expected to carry, so a burst opens all that it needs at
    /// once. Until the server's limit is known, they all wait for the first connection.
    fn join_or_open(self: &Arc<Self>, refusals: u32) -> Shared<Opening> {
        let mut state = self.state.lock();
        let room = state.stream_limit.map_or(usize::MAX, |limit| max_shared_streams(limit, refusals));
        // Join if the connection is still being opened (`peek` has no result yet). Each waiting request holds
        // one clone of the future, so the count of clones includes this request.
        if let Some(opening) = state.opening.as_ref().and_then(WeakShared::upgrade)
            && opening.peek().is_none()
            && opening.strong_count().is_some_and(|waiting| waiting <= room)
        {
            return opening;
        }
        let opening = self.clone().open().boxed().shared();
        state.opening = opening.downgrade();
        opening
    }

    /// Opens a connection, and records the stream limit that it shows.
    async fn open(self: Arc<Self>) -> Result<Opened, Error> {
        let connecting = async {
            let socket = self.connector.connect().await?;
            Ok::<_, BoxError>(if socket.connected().is_negotiated_h2() {
                Opened::Http2(Arc::new(http2::Connection::open(socket).await?))
            } else {
                Opened::Http1(Arc::new(Mutex::new(Some(http1::Connection::open(socket).await?))))
            })
        };
        let opened = timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| Error::unsent("it timed out"))?;
        let opened = opened.map_err(Error::unsent)?;
        let mut state = self.state.lock();
        match &opened {
            Opened::Http1(_) => state.stream_limit = Some(1),
            Opened::Http2(connection) => {
                state.stream_limit = Some(connection.stream_limit());
                state.http2.push(connection.clone());
            }
        }
        if !state.has_expiry_task {
            state.has_expiry_task = true;
            tokio::spawn(close_expired(Arc::downgrade(&self)));
        }
        Ok(opened)
    }

    /// Removes the connections that have been quiet since `time`, after one such connection was found dead.
    ///
    /// Whatever killed it has probably killed the others, and testing each would take seconds. Responses that
    /// are in progress on them go on.
    fn retire_quiet_since(&self, time: Instant) {
        let mut state = self.state.lock();
        state.idle_http1.retain(|(_, idle_since)| *idle_since > time);
        state.http2.retain(|connection| connection.last_read() > time);
    }
}

impl PoolState {
    /// Takes room on a connection that is already open, if there is any.
    fn take_slot(&mut self, attempts: &Attempts) -> Option<Slot> {
        while let Some((connection, idle_since)) = self.idle_http1.pop() {
            // HTTP/1.1 has no ping, so a request that cannot be repeated does not use a quiet connection.
            if !connection.is_closed() && (attempts.may_repeat || idle_since.elapsed() < QUIET_AFTER) {
                return Some(Slot::Http1(connection));
            }
        }
        // Filling the oldest first keeps streams together, so that one read serves many.
        self.http2.iter().find_map(|connection| {
            let stream =
                connection.reserve(max_shared_streams(connection.stream_limit(), attempts.refusals))?;
            connection.takes_requests().then_some(Slot::Http2(stream))
        })
    }
}

/// The most streams, counting its own, that a request will share a connection with. The number halves with each
/// refusal after the first, because a server may take fewer than it advertises, or close after a few.
fn max_shared_streams(limit: usize, refusals: u32) -> usize {
    limit.div_ceil(1 << refusals.saturating_sub(1))
}

/// Turns a dead connection into a final failure. This is for a connection that was new, where the server itself
/// must have hung up, and for a measured request.
fn without_resend(error: SendError) -> SendError {
    match error {
        SendError::DeadConnection(cause) => SendError::Failed(Error::lost(cause)),
        other => other,
    }
}

/// Periodically drops the connections that are closed or have been idle too long, until the pool is gone.
async fn close_expired(pool: Weak<Pool>) {
    loop {
        sleep(EXPIRY_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.state.lock();
        state.idle_http1.retain(|(connection, idle_since)| {
            !connection.is_closed() && idle_since.elapsed() < POOL_IDLE_TIMEOUT
        });
        state.http2.retain(|connection| {
            connection.takes_requests()
                && (connection.streams() > 0 || connection.last_read().elapsed() < POOL_IDLE_TIMEOUT)
        });
    }
}

#[cfg(test)]
impl Pool {
    pub async fn until_idle(&self) {
        while self.state.lock().idle_http1.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}
