//! One connection to an OpenSquilla server: the handshake, requests with their responses, and the events
//! that come between them. It knows nothing of sessions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use super::wire::{ClientFrame, Connect, FrameHeader, FrameKind, Hello, Response, ResponseError, Token};
use crate::model::TurnErrorKind;
use crate::protocols::agents::decode::decode;
use crate::protocols::agents::{Inbox, InboxSender, PendingRequests, REQUEST_TIMEOUT, Rest, inbox};
use crate::protocols::error::ProviderError;
use crate::protocols::framer::SIZE_LIMIT;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// The pause between pings, unless the OpenSquilla server's own limit on silence calls for a shorter one.
const MAX_PING_INTERVAL: Duration = Duration::from_secs(20);
const MIN_PING_INTERVAL: Duration = Duration::from_millis(100);
/// The OpenSquilla server answers each ping, so a connection that is silent for this long is dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(65);
/// How many pings are sent within the time for which the OpenSquilla server lets a client be silent.
const PINGS_PER_TIMEOUT: u64 = 3;
/// How long the WebSocket's closing handshake may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const READ_BUFFER_BYTES: usize = 8 << 10;

/// An open connection. Dropping it closes the connection.
pub struct Connection {
    /// The event frames that have arrived. It ends when the connection is lost.
    pub events: Inbox,
    /// The methods that the OpenSquilla server offers.
    methods: Vec<String>,
    /// The requests that have been sent and still wait for their responses.
    pending: Arc<PendingRequests>,
    /// Hands a message to the task that owns the socket.
    outgoing: mpsc::Sender<Message>,
}

impl Connection {
    /// Connects and signs in, with the address and the key in `rest`.
    pub async fn connect(rest: &Rest) -> Result<Self, ProviderError> {
        let (socket, hello) = timeout(REQUEST_TIMEOUT, handshake(rest))
            .await
            .map_err(|_| connection_lost("no handshake"))??;
        // Newer OpenSquilla servers greet a client with a wrong token too, as a guest.
        let is_guest = hello.auth.is_some_and(|auth| auth.principal.auth_state == "guest");
        if is_guest && rest.endpoint.key.is_some() {
            // "Gateway" is OpenSquilla's own word for its server.
            return Err(ProviderError::new(TurnErrorKind::Auth, "The gateway did not accept the token"));
        }
        let ping_interval = match hello.policy.client_ws_keepalive_timeout_ms {
            Some(timeout_ms @ 1..) => Duration::from_millis(timeout_ms / PINGS_PER_TIMEOUT)
                .clamp(MIN_PING_INTERVAL, MAX_PING_INTERVAL),
            _ => MAX_PING_INTERVAL,
        };
        let (event_sender, events) = inbox();
        let (outgoing, to_send) = mpsc::channel(1);
        let pending = Arc::new(PendingRequests::default());
        tokio::spawn(run_connection(socket, to_send, event_sender, pending.clone(), ping_interval));
        let methods = hello.features.map(|features| features.methods).unwrap_or_default();
        Ok(Self { events, methods, pending, outgoing })
    }

    pub fn is_open(&self) -> bool {
        self.pending.is_open()
    }

    pub fn has_method(&self, method: &str) -> bool {
        self.methods.iter().any(|offered| offered == method)
    }

    /// Sends a request, and returns the payload of its response.
    pub async fn request(&self, method: &str, params: impl Serialize) -> Result<Value, ProviderError> {
        // Allots an id to the request, and a receiver for the response that will carry that id.
        let (id, response) = self.pending.expect();
        let request = encode(&ClientFrame::Request { id: id.to_string(), method, params });
        let exchange = async {
            if self.outgoing.send(request).await.is_err() {
                // `unsent` says that the server has certainly not acted on the request.
                return Err(ProviderError { unsent: true, ..connection_lost("it is closed") });
            }
            response.await.map_err(|_| connection_lost("it closed before the response"))
        };
        let frame =
            timeout(REQUEST_TIMEOUT, exchange).await.map_err(|_| connection_lost("no response"))??;
        let response: Response = decode("a response", &frame)?;
        if response.ok { Ok(response.payload) } else { Err(response.error.into()) }
    }
}

async fn open_socket(rest: &Rest) -> Result<Socket, ProviderError> {
    let url = rest.url(&["ws"]).as_str().replacen("http", "ws", 1);
    let mut request = url.into_client_request().map_err(|_| connection_lost("its address is not valid"))?;
    request.headers_mut().extend(rest.headers().clone());
    let config =
        WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES).max_message_size(Some(SIZE_LIMIT));
    let disable_nagle = true;
    match connect_async_with_config(request, Some(config), disable_nagle).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) => {
            Err(ProviderError::from_response(response.status().as_u16(), response.headers(), ""))
        }
        Err(error) => {
            let message = format!("Could not connect to the agent: {error}");
            Err(ProviderError { unsent: true, ..ProviderError::new(TurnErrorKind::Network, message) })
        }
    }
}

/// Opens the socket, answers the OpenSquilla server's challenge with `connect`, and waits for its greeting.
async fn handshake(rest: &Rest) -> Result<(Socket, Hello), ProviderError> {
    let mut socket = open_socket(rest).await?;
    while let Some(message) = socket.next().await {
        let frame = parse_frame(&message.map_err(connection_lost)?);
        let header = FrameHeader::deserialize(&frame).unwrap_or_default();
        match header.kind {
            FrameKind::Event if header.event == Some("connect.challenge") => {
                let auth = rest.endpoint.key.as_ref().map(|key| Token { token: key.expose_secret() });
                // Protocol 3 is that of OpenSquilla 0.3, and protocol 4 that of 0.5.
                let params = Connect { min_protocol: 3, max_protocol: 4, auth };
                let request = ClientFrame::Request { id: "0".into(), method: "connect", params };
                socket.send(encode(&request)).await.map_err(connection_lost)?;
            }
            FrameKind::Hello => return Ok((socket, decode("a greeting", &frame)?)),
            FrameKind::Response => {
                let response: Response = decode("a response", &frame)?;
                if !response.ok {
                    return Err(response.error.into());
                }
            }
            FrameKind::Event | FrameKind::Other => {}
        }
    }
    Err(connection_lost("it closed during the handshake"))
}

/// Owns the socket: writes requests and pings, and hands each frame that arrives to its receiver. It ends
/// when the connection fails or the [`Connection`] is dropped.
async fn run_connection(
    mut socket: Socket,
    mut to_send: mpsc::Receiver<Message>,
    events: InboxSender,
    pending: Arc<PendingRequests>,
    ping_interval: Duration,
) {
    // The OpenSquilla server ignores WebSocket pings, and closes a client that sends no ping frames in JSON.
    let mut pings = interval_at(Instant::now() + ping_interval, ping_interval);
    let mut last_heard = Instant::now();
    loop {
        let outgoing = tokio::select! {
            message = to_send.recv() => match message {
                Some(message) => message,
                None => break,
            },
            _ = pings.tick() => {
                if last_heard.elapsed() >= SILENCE_LIMIT {
                    break;
                }
                encode(&ClientFrame::<()>::Ping)
            }
            message = socket.next() => {
                let Some(Ok(message)) = message else { break };
                last_heard = Instant::now();
                if !dispatch(&message, &events, &pending) {
                    break;
                }
                continue;
            }
        };
        if !matches!(timeout(REQUEST_TIMEOUT, socket.send(outgoing)).await, Ok(Ok(()))) {
            break;
        }
    }
    // The turn must learn of the end now, and not after the closing handshake.
    pending.close();
    drop(events);
    drop(to_send);
    let _ = timeout(CLOSE_TIMEOUT, socket.close(None)).await;
}

/// Hands a response to its request, or queues an event. Returns `false` if the event could not be queued.
fn dispatch(message: &Message, events: &InboxSender, pending: &PendingRequests) -> bool {
    let frame = parse_frame(message);
    match FrameHeader::deserialize(&frame).unwrap_or_default().kind {
        FrameKind::Event => return events.send(frame, message.len()),
        FrameKind::Response => {
            pending.resolve(frame);
        }
        FrameKind::Hello | FrameKind::Other => {}
    }
    true
}

fn encode(frame: &ClientFrame<'_, impl Serialize>) -> Message {
    serde_json::to_string(frame).expect("our frames have only string keys").into()
}

/// The message as JSON, or null if it is not JSON.
fn parse_frame(message: &Message) -> Value {
    message.to_text().ok().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn connection_lost(cause: impl std::fmt::Display) -> ProviderError {
    ProviderError::new(TurnErrorKind::Network, format!("Lost the connection to the agent: {cause}"))
}

impl From<ResponseError> for ProviderError {
    /// Gives each of the OpenSquilla server's codes the HTTP status that means the same.
    fn from(error: ResponseError) -> Self {
        let status = match error.code.as_str() {
            "UNAUTHORIZED" => 401,
            "NOT_FOUND" => 404,
            "QUEUE_FULL" => 429,
            "INVALID_REQUEST" | "INVALID_PARAMS" | "UNSUPPORTED_PARAM" | "METHOD_NOT_FOUND" => 400,
            _ => 500,
        };
        let message = match error.details {
            Some(details) => format!("{} {} ({})", error.message, details.reason, details.code),
            None => error.message,
        };
        let classified = Self::from_agent(&json!({"message": message, "code": status}));
        Self { status: Some(status), hint: None, ..classified }
    }
}
