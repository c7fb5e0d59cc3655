//! The client of greenroom's API that the commands share. It finds the server and its token, and can send a
//! message and follow a conversation across a restart of the server.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, sleep};
use url::Url;

use crate::config::{CLIENT_TOKEN_VARIABLE, DataDir};
use crate::model::{ConversationId, Envelope, EventId, PendingId, TurnId};
use crate::protocols::is_loopback;

const DEFAULT_URL: &str = "http://127.0.0.1:7420";
/// A connection is given up after this much silence, which is the time of three of the heartbeats that the server
/// sends on an idle event stream.
const READ_TIMEOUT: Duration = Duration::from_secs(45);
/// How long to keep trying a server that has gone away, since it may be restarting.
const RETRY_PERIOD: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A client of one server.
pub struct Client {
    http: reqwest::Client,
    /// The server's URL.
    pub base: Url,
    token: TokenSource,
}

/// Where the client's token comes from.
enum TokenSource {
    Environment(SecretString),
    /// The `token` file of a data folder. It is read for each request, because it may be sent only to the
    /// server that has the folder locked at that moment.
    DataFolder(DataDir),
}

/// The server could not be reached, or asked for the request to be sent again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unavailable(String);

impl Client {
    /// Creates a client of the server at `url`. Without one, it uses the server that has locked `data_dir`, or
    /// else the default address.
    pub fn new(url: Option<Url>, data_dir: DataDir) -> anyhow::Result<Self> {
        let base = match (url, data_dir.running_server()) {
            (Some(requested), Some(running)) if is_localhost_alias(&requested, &running) => running,
            (Some(requested), _) => requested,
            (None, Some(running)) => running,
            (None, None) => DEFAULT_URL.parse()?,
        };
        ensure!(matches!(base.scheme(), "http" | "https"), "--url must start with http:// or https://");
        let token = match std::env::var(CLIENT_TOKEN_VARIABLE) {
            Ok(token) if !token.trim().is_empty() => TokenSource::Environment(token.trim().into()),
            _ => TokenSource::DataFolder(data_dir),
        };
        let mut http =
            reqwest::Client::builder().read_timeout(READ_TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        if base.scheme() == "http" {
            // Plain HTTP needs no root certificates, so skip loading them.
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, base, token })
    }

    /// Sends a request to `/api/{path}`, and parses the JSON response.
    pub async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> anyhow::Result<T> {
        let mut request = self.request(method, path)?;
        if let Some(body) = &body {
            request = request.json(body);
        }
        read_json(self.send(request).await?).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(self.request(Method::DELETE, path)?).await?;
        Ok(())
    }

    /// Sends a user message, and returns its turn. The request has an idempotency key, so it is safe to retry
    /// while the server restarts.
    pub async fn submit(&self, conversation: ConversationId, text: &str) -> anyhow::Result<TurnId> {
        let key = hex::encode(rand::random::<[u8; 16]>());
        let path = format!("conversations/{conversation}/messages");
        let reply: Value = retry_while_unavailable(async || {
            let request = self.request(Method::POST, &path)?;
            let request = request.header("idempotency-key", &key).json(&json!({"text": text}));
            read_json(self.send(request).await?).await
        })
        .await?;
        Ok(serde_json::from_value(reply["turn"].clone())?)
    }

    pub async fn cancel(&self, conversation: ConversationId, turn: TurnId) -> anyhow::Result<()> {
        let path = format!("conversations/{conversation}/cancel");
        self.json::<Value>(Method::POST, &path, Some(json!({"turn": turn}))).await?;
        Ok(())
    }

    /// Sends a decision or a reply for a card. Returns the turn that this started, if it started one.
    pub async fn settle(&self, card: PendingId, body: Value) -> anyhow::Result<Option<TurnId>> {
        let accepted: Value = self.json(Method::POST, &format!("pending/{card}"), Some(body)).await?;
        Ok(serde_json::from_value(accepted["turn"].clone())?)
    }

    /// Whether a card still waits for this user. Returns false if the server cannot be asked.
    pub async fn is_pending(&self, card: PendingId) -> bool {
        let Ok(listing) = self.json::<Value>(Method::GET, "pending", None).await else { return false };
        let Some(cards) = listing["pending"].as_array() else { return false };
        cards.iter().any(|listed| listed["id"] == card.to_string())
    }

    /// Returns a conversation's events, starting with a snapshot of its present state. It connects when the first
    /// event is asked for.
    pub fn follow(&self, conversation: ConversationId) -> EventStream<'_> {
        EventStream { client: self, conversation, cursor: None, connection: None }
    }

    /// Starts a request to `/api/{path}`, with the token.
    fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let url = format!("{}/api/{path}", self.root());
        Ok(self.http.request(method, url).bearer_auth(self.token()?.expose_secret()))
    }

    /// The server's URL, without a query or a final slash.
    fn root(&self) -> &str {
        self.base[..url::Position::AfterPath].trim_end_matches('/')
    }

    /// Returns the token to send to this server.
    pub fn token(&self) -> anyhow::Result<SecretString> {
        let folder = match &self.token {
            TokenSource::Environment(token) => return Ok(token.clone()),
            TokenSource::DataFolder(folder) => folder,
        };
        let holds_folder =
            folder.running_server().is_some_and(|running| running.origin() == self.base.origin());
        if !holds_folder {
            bail!(Unavailable(format!(
                "no server at {} is using {}. Start one with `greenroom`, give its --data-dir, or set {CLIENT_TOKEN_VARIABLE}",
                self.root(),
                folder.0.display()
            )));
        }
        let token =
            folder.token().with_context(|| format!("cannot read {}", folder.token_path().display()))?;
        token.with_context(|| {
            format!("the server keeps no token file. Set {CLIENT_TOKEN_VARIABLE} to its token")
        })
    }

    /// Sends `request`. A status that is not a success becomes an error with the server's message.
    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            Unavailable(format!("cannot reach {}: {cause}. Start `greenroom`, or check --url", self.base))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = response.json().await.unwrap_or_default();
        let message = body["error"]["message"].as_str().map(str::to_owned);
        let message = message.unwrap_or_else(|| format!("{} answered {status}. Check --url", self.base));
        // 502, 503 and 504 come from a server that cannot serve just now, or from a proxy in front of it.
        Err(if matches!(status.as_u16(), 502..=504) { Unavailable(message).into() } else { anyhow!(message) })
    }
}

/// Whether `requested` is the address of the `running` server, with `localhost` as its host.
fn is_localhost_alias(requested: &Url, running: &Url) -> bool {
    requested.domain() == Some("localhost")
        && requested.scheme() == running.scheme()
        && requested.port() == running.port()
}

async fn read_json<T: DeserializeOwned>(response: Response) -> anyhow::Result<T> {
    let body = response.bytes().await.map_err(|error| Unavailable(error.to_string()))?;
    serde_json::from_slice(&body).context("the reply is not greenroom's. Check --url")
}

/// Repeats `attempt` while it fails with [`Unavailable`], for up to [`RETRY_PERIOD`].
async fn retry_while_unavailable<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.is::<Unavailable>() && began.elapsed() < RETRY_PERIOD => {
                sleep(RETRY_PAUSE).await;
            }
            result => return result,
        }
    }
}

/// A conversation's events. After a lost connection it resumes, without missing or repeating an event.
pub struct EventStream<'a> {
    client: &'a Client,
    conversation: ConversationId,
    /// The id of the last event that was returned.
    cursor: Option<EventId>,
    connection: Option<EventConnection>,
}

/// One open response of server-sent events.
struct EventConnection {
    response: Response,
    decoder: SseDecoder,
    /// Bytes that have arrived, and that the decoder has not consumed yet.
    unread: Bytes,
}

impl EventStream<'_> {
    /// Returns the next event, in an envelope that has its id (`cursor`) and its turn. This is cancel-safe: no event
    /// is lost if the future is dropped.
    pub async fn next(&mut self) -> anyhow::Result<Envelope<'static>> {
        loop {
            let Some(EventConnection { response, decoder, unread }) = &mut self.connection else {
                let response = retry_while_unavailable(async || self.connect().await).await?;
                let decoder = SseDecoder::with_limit(NonZeroUsize::MAX);
                self.connection = Some(EventConnection { response, decoder, unread: Bytes::new() });
                continue;
            };
            match decoder.next(unread).transpose()? {
                // A newer server may have events that this client does not know.
                Some(SseEvent::Message(event))
                    if let Ok(envelope) = serde_json::from_str::<Envelope>(&event.data) =>
                {
                    self.cursor = Some(envelope.cursor);
                    return Ok(envelope);
                }
                Some(_) => {}
                // The decoder needs more bytes. If the response has ended or broken, connect again.
                None => match response.chunk().await {
                    Ok(Some(chunk)) => *unread = chunk,
                    Ok(None) | Err(_) => {
                        self.connection = None;
                        sleep(RETRY_PAUSE).await;
                    }
                },
            }
        }
    }

    async fn connect(&self) -> anyhow::Result<Response> {
        let path = format!("conversations/{}/events", self.conversation);
        let mut request = self.client.request(Method::GET, &path)?;
        if let Some(cursor) = self.cursor {
            request = request.header("last-event-id", cursor.0);
        }
        self.client.send(request).await
    }
}
