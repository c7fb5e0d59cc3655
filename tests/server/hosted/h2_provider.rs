//! A provider that speaks TLS and HTTP/2, and answers only as its test says.
//!
//! It writes frames by hand, since a library would not misbehave on request. Headers are not decoded: a request
//! with a prompt in its body is a call, and any other gets a 404.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use rustls::ServerConfig;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::LengthDelimitedCodec;

use crate::support::soon;

// Frame types, flags, settings and error codes, from RFC 9113.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
pub const INTERNAL_ERROR: u32 = 2;
pub const REFUSED_STREAM: u32 = 7;
const PREFACE_LENGTH: usize = 24;
const DEFAULT_WINDOW: usize = 65_535;
// Entries of HPACK's static table.
const STATUS_200: u8 = 0x88;
const STATUS_404: u8 = 0x8d;

/// A certificate for `127.0.0.1` and `provider.test`, and a file with which clients trust it.
pub struct Certificate {
    pub file: PathBuf,
    pub acceptor: TlsAcceptor,
    _folder: TempDir,
}

impl Certificate {
    /// Makes a certificate whose acceptor agrees only to the ALPN `protocol`.
    pub fn generate(protocol: &str) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "provider.test".into()]).unwrap();
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("ca.pem");
        std::fs::write(&file, made.cert.pem()).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let mut config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Self { file, acceptor: Arc::new(config).into(), _folder: folder }
    }
}

/// The listening provider. A test takes each call from it, and decides what becomes of that call.
pub struct Http2Provider {
    pub url: String,
    pub certificate: Certificate,
    /// Only this many connections, counted in the order of their arrival, get their TLS handshake.
    pub handshakes: watch::Sender<usize>,
    accepted: watch::Receiver<usize>,
    calls: tokio::sync::Mutex<mpsc::UnboundedReceiver<Call>>,
}

impl Http2Provider {
    pub async fn start(stream_limit: Option<u32>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let certificate = Certificate::generate("h2");
        let acceptor = certificate.acceptor.clone();
        let (handshakes, allowed) = watch::channel(usize::MAX);
        let (count, accepted) = watch::channel(0);
        let (arrivals, calls) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            for number in 1.. {
                let (socket, _) = listener.accept().await.unwrap();
                count.send_replace(number);
                let mut allowed = allowed.clone();
                let serving = serve(socket, acceptor.clone(), number, stream_limit, arrivals.clone());
                tokio::spawn(async move {
                    if allowed.wait_for(|allowed| number <= *allowed).await.is_ok() {
                        let _ = serving.await;
                    }
                });
            }
        });
        Self { url, certificate, handshakes, accepted, calls: calls.into() }
    }

    pub fn connections(&self) -> usize {
        *self.accepted.borrow()
    }

    pub async fn until_connections(&self, count: usize) {
        soon(self.accepted.clone().wait_for(|accepted| *accepted >= count)).await.unwrap();
    }

    pub async fn next(&self) -> Call {
        soon(self.calls.lock().await.recv()).await.unwrap()
    }

    /// Returns once `count` calls are open at the same time.
    pub async fn gather(&self, count: usize) -> Vec<Call> {
        futures_util::stream::repeat(()).take(count).then(|()| self.next()).collect().await
    }

    pub async fn assert_no_call(&self) {
        assert!(self.calls.lock().await.is_empty(), "a request came twice");
    }
}

/// How a connection dies.
#[derive(Clone, Copy, Debug)]
pub enum ConnectionLoss {
    Closed,
    /// It is reset when the client next writes, as by a server that has restarted.
    Reset,
    /// It swallows all that the client writes, as a NAT does.
    Dropped,
}

enum Command {
    Write(Vec<u8>),
    Die(ConnectionLoss),
}

/// The provider's end of one HTTP/2 connection.
#[derive(Clone)]
pub struct Connection {
    /// Counted from 1.
    pub number: usize,
    commands: mpsc::UnboundedSender<Command>,
    /// What the client's flow control allows on each stream, and as stream 0 on the whole connection.
    windows: Arc<Mutex<HashMap<u32, usize>>>,
    settings_acknowledged: watch::Sender<usize>,
}

impl Connection {
    fn frame(&self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        let frame = [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat();
        let _ = self.commands.send(Command::Write(frame));
    }

    /// Advertises a new limit on streams, and returns once the client has acknowledged it.
    pub async fn set_stream_limit(&self, limit: u32) {
        let mut acknowledged = self.settings_acknowledged.subscribe();
        self.frame(SETTINGS, 0, 0, &setting(MAX_CONCURRENT_STREAMS, limit));
        soon(acknowledged.changed()).await.unwrap();
    }

    /// Tells the client that no stream after `last_stream` will be processed.
    pub fn go_away(&self, last_stream: u32) {
        self.frame(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat());
    }

    /// Ends the connection in the given way, after what has been written so far.
    pub fn die(&self, loss: ConnectionLoss) {
        let _ = self.commands.send(Command::Die(loss));
    }
}

/// A request with a prompt, which waits for the test to answer it.
pub struct Call {
    pub connection: Connection,
    pub stream: u32,
    body: Value,
}

impl Call {
    pub fn reset(&self, code: u32) {
        self.connection.frame(RST_STREAM, 0, self.stream, &code.to_be_bytes());
    }

    /// Sends the head of a 200 response.
    pub fn begin(&self) {
        self.connection.frame(HEADERS, END_HEADERS, self.stream, &[STATUS_200]);
    }

    /// Writes `text` to the response's body. Returns `false` if flow control has no room for it.
    pub fn try_write(&self, text: &str) -> bool {
        self.data(text, 0)
    }

    /// Ends the answer with "Hello.", as a chat model or as a bridge agent, whichever was called.
    pub fn finish(&self) {
        let events = if self.body["messages"].is_array() {
            let choice = json!({"delta": {"content": "Hello."}, "finish_reason": "stop"});
            vec![json!({"choices": [choice]}).to_string(), "[DONE]".into()]
        } else {
            let start = json!({"type": "start", "sessionId": format!("{:x}", rand::random::<u64>())});
            let delta = json!({"type": "delta", "text": "Hello."});
            [start, delta, json!({"type": "done"})].map(|event| event.to_string()).into()
        };
        let text: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        assert!(self.data(&text, END_STREAM), "the client's flow control leaves no room for an answer");
    }

    pub fn answer(&self) {
        self.begin();
        self.finish();
    }

    fn data(&self, text: &str, flags: u8) -> bool {
        let mut windows = self.connection.windows.lock();
        let [Some(shared), Some(own)] = windows.get_disjoint_mut([&0, &self.stream]) else { unreachable!() };
        let fits = text.len() <= *shared && text.len() <= *own;
        if fits {
            *shared -= text.len();
            *own -= text.len();
            self.connection.frame(DATA, flags, self.stream, text.as_bytes());
        }
        fits
    }
}

fn setting(id: u16, value: u32) -> Vec<u8> {
    [&id.to_be_bytes()[..], &value.to_be_bytes()].concat()
}

fn read_u32(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(bytes[..4].try_into().unwrap())
}

async fn serve(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    number: usize,
    stream_limit: Option<u32>,
    arrivals: mpsc::UnboundedSender<Call>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = acceptor.accept(socket).await?;
    tokio::io::AsyncReadExt::read_exact(&mut socket, &mut [0; PREFACE_LENGTH]).await?;
    let mut framing = LengthDelimitedCodec::builder();
    let mut frames = framing.length_field_length(3).length_adjustment(9).num_skip(0).new_read(socket);

    let (commands, mut queued) = mpsc::unbounded_channel();
    let windows = Arc::new(Mutex::new(HashMap::from([(0, DEFAULT_WINDOW)])));
    let connection = Connection { number, commands, windows, settings_acknowledged: watch::Sender::new(0) };
    let limit = stream_limit.map(|limit| setting(MAX_CONCURRENT_STREAMS, limit));
    connection.frame(SETTINGS, 0, 0, &limit.unwrap_or_default());
    connection.frame(WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
    let mut session = Session { connection, arrivals, bodies: HashMap::new(), stream_window: DEFAULT_WINDOW };
    loop {
        tokio::select! {
            biased;
            Some(command) = queued.recv() => match command {
                Command::Write(frame) => {
                    frames.get_mut().write_all(&frame).await?;
                    frames.get_mut().flush().await?;
                }
                Command::Die(ConnectionLoss::Closed) => return frames.get_mut().shutdown().await,
                Command::Die(ConnectionLoss::Reset) => {
                    frames.next().await;
                    let (socket, _) = frames.get_ref().get_ref();
                    return socket2::SockRef::from(socket).set_linger(Some(std::time::Duration::ZERO));
                }
                Command::Die(ConnectionLoss::Dropped) => while let Some(Ok(_)) = frames.next().await {},
            },
            frame = frames.next() => match frame {
                Some(frame) => session.receive(&frame?),
                None => return Ok(()),
            },
        }
    }
}

/// The reading side of a connection.
struct Session {
    connection: Connection,
    arrivals: mpsc::UnboundedSender<Call>,
    bodies: HashMap<u32, Vec<u8>>,
    stream_window: usize,
}

impl Session {
    fn receive(&mut self, frame: &[u8]) {
        let kind = frame[3];
        let flags = frame[4];
        let stream = read_u32(&frame[5..]);
        let payload = &frame[9..];
        let connection = &self.connection;
        match kind {
            SETTINGS if flags == ACK => connection.settings_acknowledged.send_modify(|count| *count += 1),
            SETTINGS => {
                let id = INITIAL_WINDOW_SIZE.to_be_bytes();
                if let Some(window) = payload.chunks(6).find_map(|setting| setting.strip_prefix(&id)) {
                    self.stream_window = read_u32(window) as usize;
                }
                connection.frame(SETTINGS, ACK, 0, &[]);
            }
            PING => connection.frame(PING, ACK, 0, payload),
            WINDOW_UPDATE => {
                *connection.windows.lock().entry(stream).or_default() += read_u32(payload) as usize;
            }
            HEADERS if flags & END_STREAM != 0 => self.dispatch(stream, Value::Null),
            DATA => {
                let body = self.bodies.entry(stream).or_default();
                body.extend(payload);
                if flags & END_STREAM != 0 {
                    let body = serde_json::from_slice(body).unwrap();
                    self.dispatch(stream, body);
                }
            }
            _ => {}
        }
    }

    fn dispatch(&self, stream: u32, body: Value) {
        let connection = self.connection.clone();
        if body["messages"].is_array() || body["text"].is_string() {
            connection.windows.lock().insert(stream, self.stream_window);
            let _ = self.arrivals.send(Call { connection, stream, body });
        } else {
            connection.frame(HEADERS, END_HEADERS | END_STREAM, stream, &[STATUS_404]);
        }
    }
}
