//! One connection to an OpenSquilla gateway: the handshake, requests, and events in between.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use crate::model::TurnErrorKind;
use crate::protocols::agents::{Calls, Inbox, Post, REQUEST_TIMEOUT, Rest, inbox};
use crate::protocols::error::ProviderError;
use crate::protocols::framer::SIZE_LIMIT;
use crate::protocols::json::{items, text};

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

const PING_INTERVAL: Duration = Duration::from_secs(20);
/// The gateway answers each ping, so a connection this quiet is dead.
const SILENCE: Duration = Duration::from_secs(65);

/// Dropping it closes the connection.
pub struct Gateway {
    pub events: Inbox,
    hello: Value,
    calls: Arc<Calls>,
    outgoing: mpsc::Sender<Value>,
}

impl Gateway {
    pub async fn connect(rest: &Rest) -> Result<Self, ProviderError> {
        let (socket, hello) =
            timeout(REQUEST_TIMEOUT, handshake(rest)).await.map_err(|_| lost("no handshake"))??;
        // A wrong token still gets a greeting from newer gateways, as a guest.
        if rest.endpoint.key.is_some() && hello["auth"]["principal"]["authState"] == "guest" {
            return Err(ProviderError::new(TurnErrorKind::Auth, "The gateway did not accept the token"));
        }
        let allowed = hello["policy"]["client_ws_keepalive_timeout_ms"].as_u64().filter(|&ms| ms > 0);
        let interval =
            allowed.map_or(PING_INTERVAL, |ms| PING_INTERVAL.min(Duration::from_millis(ms.max(300) / 3)));
        let ((post, events), (outgoing, to_send), calls) =
            (inbox(), mpsc::channel(1), Arc::<Calls>::default());
        tokio::spawn(pump(socket, to_send, post, calls.clone(), interval));
        Ok(Self { events, hello, calls, outgoing })
    }

    pub fn is_open(&self) -> bool {
        self.calls.is_open()
    }

    pub fn has_method(&self, method: &str) -> bool {
        items(&self.hello["features"]["methods"]).iter().any(|own| own == method)
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, ProviderError> {
        let (id, response) = self.calls.expect();
        let exchange = async {
            let request = json!({"type": "req", "id": id.to_string(), "method": method, "params": params});
            self.outgoing
                .send(request)
                .await
                .map_err(|_| ProviderError { unsent: true, ..lost("it is closed") })?;
            response.await.map_err(|_| lost("it closed before the response"))
        };
        let mut response = timeout(REQUEST_TIMEOUT, exchange).await.map_err(|_| lost("no response"))??;
        if response["ok"] == true { Ok(response["payload"].take()) } else { Err(refusal(&response["error"])) }
    }
}

async fn handshake(rest: &Rest) -> Result<(Socket, Value), ProviderError> {
    let url = rest.url(&["ws"]).as_str().replacen("http", "ws", 1);
    let mut request = url.into_client_request().map_err(|_| lost("its address is not valid"))?;
    request.headers_mut().extend(rest.headers().clone());
    let config = WebSocketConfig::default().read_buffer_size(8 << 10).max_message_size(Some(SIZE_LIMIT));
    let (mut socket, _) =
        connect_async_with_config(request, Some(config), true).await.map_err(|error| match error {
            Error::Http(reply) => ProviderError::refusal(reply.status().as_u16(), reply.headers(), ""),
            other => ProviderError {
                unsent: true,
                ..ProviderError::new(
                    TurnErrorKind::Network,
                    format!("Could not connect to the agent: {other}"),
                )
            },
        })?;
    while let Some(message) = socket.next().await {
        let frame = parse(&message.map_err(lost)?);
        match text(&frame["type"]) {
            "event" if frame["event"] == "connect.challenge" => {
                let mut params = json!({"minProtocol": 3, "maxProtocol": 4});
                rest.endpoint
                    .key
                    .as_ref()
                    .inspect(|key| params["auth"] = json!({"token": key.expose_secret()}));
                let request = json!({"type": "req", "id": "0", "method": "connect", "params": params});
                socket.send(request.to_string().into()).await.map_err(lost)?;
            }
            "hello-ok" => return Ok((socket, frame)),
            "res" if frame["ok"] == false => return Err(refusal(&frame["error"])),
            _ => {}
        }
    }
    Err(lost("it closed during the handshake"))
}

async fn pump(
    mut socket: Socket,
    mut to_send: mpsc::Receiver<Value>,
    post: Post,
    calls: Arc<Calls>,
    interval: Duration,
) {
    // The gateway ignores WebSocket pings, and closes a client that sends none of its own kind.
    let mut pings = tokio::time::interval_at(Instant::now() + interval, interval);
    let mut heard = Instant::now();
    loop {
        let frame = tokio::select! {
            frame = to_send.recv() => frame,
            _ = pings.tick() => (heard.elapsed() < SILENCE).then(|| json!({"type": "ping"})),
            message = socket.next() => {
                let Some(Ok(message)) = message else { break };
                heard = Instant::now();
                let frame = parse(&message);
                if frame["type"] == "res" {
                    calls.resolve(frame);
                } else if frame["type"] == "event" && !post.send(frame, message.len()) {
                    break;
                }
                continue;
            }
        };
        let Some(frame) = frame else { break };
        if !matches!(timeout(REQUEST_TIMEOUT, socket.send(frame.to_string().into())).await, Ok(Ok(()))) {
            break;
        }
    }
    calls.close();
    drop((post, to_send));
    let _ = timeout(Duration::from_secs(1), socket.close(None)).await;
}

fn parse(message: &Message) -> Value {
    message.to_text().ok().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn lost(why: impl std::fmt::Display) -> ProviderError {
    ProviderError::new(TurnErrorKind::Network, format!("Lost the connection to the agent: {why}"))
}

/// Gives each of the gateway's codes the HTTP status that means the same.
fn refusal(error: &Value) -> ProviderError {
    let status = match text(&error["code"]) {
        "UNAUTHORIZED" => 401,
        "NOT_FOUND" => 404,
        "QUEUE_FULL" => 429,
        "INVALID_REQUEST" | "INVALID_PARAMS" | "UNSUPPORTED_PARAM" | "METHOD_NOT_FOUND" => 400,
        _ => 500,
    };
    let details = &error["details"];
    let message = match (details["reason"].as_str(), details["code"].as_str()) {
        (Some(reason), Some(code)) => format!("{} {reason} ({code})", text(&error["message"])),
        _ => text(&error["message"]).to_owned(),
    };
    ProviderError {
        status: Some(status),
        hint: None,
        ..ProviderError::of_agent(&json!({"message": message, "code": status}))
    }
}
