//! The connections to one server: which one a request gets, when another is opened, and when a request is sent
//! again.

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
use super::request::Request;
use super::{Response, http1, http2};

/// How long a provider's socket is kept after its call.
pub const POOLED: Duration = Duration::from_secs(90);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);
/// A connection that has been quiet for this long may have died unnoticed.
const QUIET: Duration = Duration::from_secs(1);
/// Enough for a request to end up with a connection to itself. See `share_of`.
const MAX_REFUSALS: u32 = 16;
/// The pause before a refused request is sent again grows by this much each time, from zero.
const PAUSE_STEP: Duration = Duration::from_millis(10);
const NO_PONG: &str = "it did not answer a ping";

pub struct Pool {
    connector: Connector,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with the time at which it became idle. The newest is last.
    idle_http1: Vec<(http1::Connection, Instant)>,
    http2: Vec<Arc<http2::Connection>>,
    /// How many requests at once the newest connection allowed, and so how many should wait for the next.
    stream_limit: Option<usize>,
    /// The newest connection that is being opened. It is abandoned if all who wait for it leave.
    opening: Option<WeakShared<Opening>>,
    has_expiry_task: bool,
}

type Opening = BoxFuture<'static, Result<Opened, Error>>;

/// A new connection, as each request that waited for it gets it.
#[derive(Clone)]
enum Opened {
    Http1(Arc<Mutex<Option<http1::Connection>>>),
    Http2(Arc<http2::Connection>),
}

/// Room for one request.
enum Lease {
    Http1(http1::Connection),
    Http2(http2::Stream),
}

/// What one request's attempts so far mean for its next.
struct Attempts {
    /// Whether it may be sent again after a connection has died under it.
    may_repeat: bool,
    is_measured: bool,
    /// How often it has not been taken.
    refusals: u32,
}

impl Pool {
    pub fn new(connector: Connector) -> Self {
        let stream_limit = (!connector.may_use_http2()).then_some(1);
        Self { connector, state: Mutex::new(State { stream_limit, ..State::default() }) }
    }

    pub fn serves(&self, url: &Url) -> bool {
        self.connector.serves(url)
    }

    /// Opens a first connection if only that can tell the limit. A failure is left for requests to meet.
    pub async fn learn_stream_limit(self: &Arc<Self>) {
        if self.connector.may_use_http2()
            && let Ok(Some(Lease::Http1(connection))) = self.lease_new(0).await
        {
            self.keep_when_idle(connection);
        }
    }

    pub async fn send(
        self: &Arc<Self>,
        request: &Request,
        is_repeatable: bool,
        is_measured: bool,
    ) -> Result<Response, Error> {
        let mut attempts = Attempts { may_repeat: is_repeatable, is_measured, refusals: 0 };
        loop {
            let began = Instant::now();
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
                        sleep(PAUSE_STEP * attempts.refusals).await;
                    }
                    attempts.refusals += 1;
                }
            }
        }
    }

    async fn attempt(
        self: &Arc<Self>,
        request: &Request,
        attempts: &Attempts,
    ) -> Result<Response, SendError> {
        let began = Instant::now();
        let pooled = self.state.lock().lease(attempts);
        match pooled {
            Some(Lease::Http1(connection)) if attempts.is_measured => {
                self.send_http1(connection, request).await.map_err(blame_server)
            }
            Some(Lease::Http1(connection)) => self.send_http1(connection, request).await,
            Some(Lease::Http2(stream)) if attempts.may_repeat => {
                let connection = stream.connection().clone();
                let found_dead = async {
                    sleep(QUIET).await;
                    if connection.is_alive(began).await {
                        pending::<()>().await;
                    }
                };
                tokio::select! {
                    biased;
                    result = stream.send(request) => result,
                    () = found_dead => Err(SendError::DeadConnection(NO_PONG.into())),
                }
            }
            // A request that cannot be repeated is risked only on a connection that has just shown itself alive.
            Some(Lease::Http2(stream)) => {
                if !stream.connection().is_alive(began).await {
                    self.retire_quiet_since(began);
                    return Err(SendError::NotTaken(NO_PONG.into()));
                }
                stream.send(request).await
            }
            None => match self.lease_new(attempts.refusals).await.map_err(SendError::Failed)? {
                Some(Lease::Http1(connection)) => {
                    self.send_http1(connection, request).await.map_err(blame_server)
                }
                Some(Lease::Http2(stream)) => stream.send(request).await.map_err(blame_server),
                None => Err(SendError::NotTaken("its new connections have no room".into())),
            },
        }
    }

    async fn send_http1(
        self: &Arc<Self>,
        mut connection: http1::Connection,
        request: &Request,
    ) -> Result<Response, SendError> {
        let response = connection.send(request, self.connector.forward_proxy()).await?;
        self.keep_when_idle(connection);
        Ok(response)
    }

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

    /// Waits for a new connection. `None` if it has no room for all who waited.
    async fn lease_new(self: &Arc<Self>, refusals: u32) -> Result<Option<Lease>, Error> {
        Ok(match self.join_or_open(refusals).await? {
            Opened::Http1(connection) => connection.lock().take().map(Lease::Http1),
            Opened::Http2(connection) => connection.reserve(connection.stream_limit()).map(Lease::Http2),
        })
    }

    /// As many requests wait for one new connection as it is expected to carry, so a burst opens all that it needs
    /// at once. Until the limit is known, they all wait for the first.
    fn join_or_open(self: &Arc<Self>, refusals: u32) -> Shared<Opening> {
        let mut state = self.state.lock();
        let room = state.stream_limit.map_or(usize::MAX, |limit| share_of(limit, refusals));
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
        if !std::mem::replace(&mut state.has_expiry_task, true) {
            tokio::spawn(close_expired(Arc::downgrade(&self)));
        }
        Ok(opened)
    }

    /// Whatever killed one connection has probably killed those that were as quiet, and finding that out for each
    /// would take seconds. Responses in progress on them go on.
    fn retire_quiet_since(&self, time: Instant) {
        let mut state = self.state.lock();
        state.idle_http1.retain(|(_, idle_since)| *idle_since > time);
        state.http2.retain(|connection| connection.last_read() > time);
    }
}

impl State {
    /// Room on a connection that is already open.
    fn lease(&mut self, attempts: &Attempts) -> Option<Lease> {
        while let Some((connection, idle_since)) = self.idle_http1.pop() {
            // HTTP/1.1 has no ping, so a request that cannot be repeated does not use a quiet connection.
            if !connection.is_closed() && (attempts.may_repeat || idle_since.elapsed() < QUIET) {
                return Some(Lease::Http1(connection));
            }
        }
        // Filling the oldest first keeps streams together, so that one read serves many.
        self.http2.iter().find_map(|connection| {
            let stream = connection.reserve(share_of(connection.stream_limit(), attempts.refusals))?;
            connection.takes_requests().then_some(Lease::Http2(stream))
        })
    }
}

/// The most streams, its own included, that a request accepts on a connection. This halves with each refusal
/// after the first, because a server may take fewer than it advertises, or close a connection after a few.
fn share_of(limit: usize, refusals: u32) -> usize {
    limit.div_ceil(1 << refusals.saturating_sub(1))
}

/// Makes a lost connection final, for a request that must not hide it.
fn blame_server(error: SendError) -> SendError {
    match error {
        SendError::DeadConnection(cause) => SendError::Failed(Error::lost(cause)),
        other => other,
    }
}

async fn close_expired(pool: Weak<Pool>) {
    loop {
        sleep(EXPIRY_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.state.lock();
        state
            .idle_http1
            .retain(|(connection, idle_since)| !connection.is_closed() && idle_since.elapsed() < POOLED);
        state.http2.retain(|connection| {
            connection.takes_requests()
                && (connection.streams() > 0 || connection.last_read().elapsed() < POOLED)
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
