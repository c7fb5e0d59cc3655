//! One HTTP/2 connection, and the count of its streams against the server's limit.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, PingPong, Reason, RecvStream};
use http::Method;
use http::header::CONTENT_LENGTH;
use http_body::Frame;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, timeout};

use super::connector::Socket;
use super::error::{BoxError, Error, SendError};
use super::message::{Body, BufferedRequest, Response};

/// The most bytes that are buffered for a response whose reader has paused.
const STREAM_WINDOW: u32 = 256 << 10;
/// The most streams that are opened on one connection, even if the server allows more or sets no limit.
const MAX_STREAMS: usize = 2048;
/// Twice what all streams can hold, so that paused readers never use up the window that the others share.
const CONNECTION_WINDOW: u32 = 2 * STREAM_WINDOW * MAX_STREAMS as u32;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// A connection that sends nothing for this long after a ping is taken to be dead.
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// Headers that are removed from a request. HTTP/2 forbids them, but an operator may have configured them.
const HTTP1_HEADERS: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

/// The sending half of a connection. A spawned task drives its socket.
pub struct Connection {
    sender: SendRequest<Bytes>,
    pings: tokio::sync::Mutex<PingPong>,
    activity: Arc<SocketActivity>,
    /// How many `StreamSlot`s exist.
    streams: AtomicUsize,
    /// Our own limit on streams, which falls when the server refuses one. At zero the connection is
    /// *retired*: it takes no new requests.
    own_limit: AtomicUsize,
}

/// What a connection shares with its socket.
struct SocketActivity {
    last_read: Mutex<Instant>,
    /// Set when a request has been queued, to make the socket skip one read. The request is then written
    /// before h2 can read a lower stream limit, which would make it wait.
    has_new_request: AtomicBool,
}

impl Connection {
    /// Starts HTTP/2 on `socket`, and returns once the server has said how many streams it allows.
    pub async fn open(socket: Box<dyn Socket>) -> Result<Self, BoxError> {
        let activity =
            Arc::new(SocketActivity { last_read: Instant::now().into(), has_new_request: false.into() });
        let (sender, mut driver) = h2::client::Builder::new()
            // The limit stays at zero until the server's settings arrive, which is how their arrival is
            // noticed.
            .initial_max_send_streams(0)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(WatchedSocket { socket: TokioIo::new(socket), activity: activity.clone() })
            .await?;
        let pings = driver.ping_pong().expect("a new connection has its ping handle").into();
        // `driver` is the future that does the connection's I/O. Run it here until the server's settings have
        // arrived.
        poll_fn(|cx| {
            let has_closed = Pin::new(&mut driver).poll(cx)?.is_ready();
            if sender.current_max_send_streams() > 0 {
                Poll::Ready(Ok(()))
            } else if has_closed {
                Poll::Ready(Err(BoxError::from("it closed the connection at once")))
            } else {
                Poll::Pending
            }
        })
        .await?;
        let shared = activity.clone();
        tokio::spawn(poll_fn(move |cx| {
            // h2 reads before it writes. If it read a lower stream limit now, it would queue the new request
            // behind running answers. So the socket withholds input for one poll, in which the request leaves.
            // The second poll reads, so that a steady flow of requests cannot starve the responses.
            if shared.has_new_request.load(Relaxed) && Pin::new(&mut driver).poll(cx).is_ready() {
                return Poll::Ready(());
            }
            Pin::new(&mut driver).poll(cx).map(|_result| ())
        }));
        Ok(Self { sender, pings, activity, streams: 0.into(), own_limit: MAX_STREAMS.into() })
    }

    /// How many streams may be open at once. The server can change this at any time.
    pub fn stream_limit(&self) -> usize {
        self.sender.current_max_send_streams().min(self.own_limit.load(Relaxed))
    }

    /// How many streams are reserved or open.
    pub fn streams(&self) -> usize {
        self.streams.load(Relaxed)
    }

    /// When the server last sent anything.
    pub fn last_read(&self) -> Instant {
        *self.activity.last_read.lock()
    }

    /// Whether new requests may be sent. Not once the connection has closed, the server has sent GOAWAY, or we
    /// have retired it.
    pub fn takes_requests(&self) -> bool {
        // A new clone has no stream pending, so it is ready unless the connection is ending.
        let readiness = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(readiness, Poll::Ready(Ok(()))) && self.own_limit.load(Relaxed) > 0
    }

    /// Reserves a stream, if fewer than `limit` are reserved.
    pub fn reserve(self: &Arc<Self>, limit: usize) -> Option<StreamSlot> {
        self.streams
            .fetch_update(Relaxed, Relaxed, |streams| (streams < limit).then_some(streams + 1))
            .ok()?;
        Some(StreamSlot(self.clone()))
    }

    /// Whether the server has sent anything after `since`. If it has not, it is pinged and given time to answer.
    pub async fn is_alive(&self, since: Instant) -> bool {
        let pinging = async {
            // Callers hold the lock one at a time, so the reply to the first caller's ping serves them all.
            let mut pings = self.pings.lock().await;
            while self.last_read() <= since {
                // This fails if an earlier caller gave up and left its ping outstanding. The reply to that
                // earlier ping proves just as much, so the error is ignored.
                let _ = pings.send_ping(Ping::opaque());
                if poll_fn(|cx| pings.poll_pong(cx)).await.is_err() {
                    break;
                }
            }
        };
        let _ = timeout(PING_TIMEOUT, pinging).await;
        self.last_read() > since
    }
}

/// A reservation of one stream on a connection, which is held until the response has been dropped.
pub struct StreamSlot(Arc<Connection>);

impl StreamSlot {
    pub fn connection(&self) -> &Arc<Connection> {
        &self.0
    }

    pub async fn send(self, request: &BufferedRequest) -> Result<Response, SendError> {
        if self.0.streams() > self.0.stream_limit() {
            return Err(SendError::NotTaken("it lowered its limit on streams".into()));
        }
        let sent = Instant::now();
        let response_head = self.start(request).map_err(|error| SendError::NotTaken(error.into()))?;
        match response_head.await {
            Ok(response) => Ok(response.map(|data| Body::new(ResponseBody { data, _stream: self }))),
            // The server has not processed this request. A GOAWAY frame names the last stream that the server
            // may have processed, and h2 reports it as an error only on later streams.
            Err(error)
                if error.is_remote()
                    && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) =>
            {
                // The server takes fewer streams than it advertised, so stay below the present number.
                self.0.own_limit.fetch_min(self.0.streams() - 1, Relaxed);
                Err(SendError::NotTaken(error.into()))
            }
            // The socket failed, and nothing has been read from it since the request was sent.
            Err(error) if error.is_io() && self.0.last_read() <= sent => {
                Err(SendError::DeadConnection(error.into()))
            }
            Err(error) => Err(SendError::Failed(Error::lost(error))),
        }
    }

    /// Queues the request's head and body on the connection.
    fn start(&self, request: &BufferedRequest) -> Result<ResponseFuture, h2::Error> {
        let (mut head, body) = request.clone().into_parts();
        for name in HTTP1_HEADERS {
            head.headers.remove(name);
        }
        if !body.is_empty() || head.method == Method::POST {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let head = http::Request::from_parts(head, ());
        let (response, mut upload) = self.0.sender.clone().send_request(head, body.is_empty())?;
        if !body.is_empty() {
            upload.send_data(body, true)?;
        }
        self.0.activity.has_new_request.store(true, Relaxed);
        Ok(response)
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
    }
}

/// A response's body. Each chunk that is read lets the server send that much more.
struct ResponseBody {
    data: RecvStream,
    /// Keeps the stream reserved until the body is dropped.
    _stream: StreamSlot,
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(match ready!(self.data.poll_data(cx)) {
            Some(Ok(chunk)) => {
                let released = self.data.flow_control().release_capacity(chunk.len());
                Some(released.map(|()| Frame::data(chunk)).map_err(Error::lost))
            }
            // This is how a server that has answered early declines the rest of the request.
            Some(Err(error)) if error.is_reset() && error.reason() == Some(Reason::NO_ERROR) => None,
            Some(Err(error)) => Some(Err(Error::lost(error))),
            None => None,
        })
    }
}

/// A socket that records when it last received anything, and skips one read after a new request.
struct WatchedSocket {
    socket: TokioIo<Box<dyn Socket>>,
    activity: Arc<SocketActivity>,
}

impl AsyncRead for WatchedSocket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.activity.has_new_request.swap(false, Relaxed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        if buffer.filled().len() > before {
            *self.activity.last_read.lock() = Instant::now();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
