//! The conversation API from the client's side, with resuming.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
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
/// Three missed heartbeats.
const SILENCE: Duration = Duration::from_secs(45);
/// How long to keep trying a server that has gone away, since it may be restarting.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Client {
    http: reqwest::Client,
    pub base: Url,
    token: Token,
}

enum Token {
    Given(SecretString),
    /// Looked up for each request, since it may go only to the server that holds the folder now.
    InFolder(DataDir),
}

/// The server could not be reached, or asked for the request to be sent again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unavailable(String);

impl Client {
    pub fn new(url: Option<Url>, data_dir: DataDir) -> anyhow::Result<Self> {
        let is_alias = |asked: &Url, own: &Url| {
            asked.domain() == Some("localhost")
                && asked.scheme() == own.scheme()
                && asked.port() == own.port()
        };
        let base = match (url, data_dir.running_server()) {
            (Some(asked), Some(own)) if is_alias(&asked, &own) => own,
            (asked, own) => asked.or(own).map_or_else(|| DEFAULT_URL.parse(), Ok)?,
        };
        anyhow::ensure!(
            matches!(base.scheme(), "http" | "https"),
            "--url must start with http:// or https://"
        );
        let given = std::env::var(CLIENT_TOKEN_VARIABLE).ok().filter(|token| !token.trim().is_empty());
        let token = given.map_or(Token::InFolder(data_dir), |token| Token::Given(token.trim().into()));
        let mut http =
            reqwest::Client::builder().read_timeout(SILENCE).redirect(reqwest::redirect::Policy::none());
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        if base.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build()?, base, token })
    }

    pub async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> anyhow::Result<T> {
        let request = self.request(method, path)?;
        read_json(self.send(body.iter().fold(request, RequestBuilder::json)).await?).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(self.request(Method::DELETE, path)?).await.map(drop)
    }

    /// Safe to repeat, so it outlasts a restart of the server.
    pub async fn submit(&self, conversation: ConversationId, text: &str) -> anyhow::Result<TurnId> {
        let key = hex::encode(rand::random::<[u8; 16]>());
        let reply: Value = patiently(async || {
            let request = self.request(Method::POST, &format!("conversations/{conversation}/messages"))?;
            read_json(self.send(request.header("idempotency-key", &key).json(&json!({"text": text}))).await?)
                .await
        })
        .await?;
        Ok(serde_json::from_value(reply["turn"].clone())?)
    }

    pub async fn cancel(&self, conversation: ConversationId, turn: TurnId) -> anyhow::Result<()> {
        self.json::<Value>(
            Method::POST,
            &format!("conversations/{conversation}/cancel"),
            Some(json!({"turn": turn})),
        )
        .await
        .map(drop)
    }

    /// Returns the turn that the answer started, if any.
    pub async fn answer(&self, request: PendingId, reply: Value) -> anyhow::Result<Option<TurnId>> {
        let accepted: Value = self.json(Method::POST, &format!("pending/{request}"), Some(reply)).await?;
        Ok(serde_json::from_value(accepted["turn"].clone())?)
    }

    pub async fn is_pending(&self, request: PendingId) -> bool {
        let listing = self.json::<Value>(Method::GET, "pending", None).await.unwrap_or_default();
        listing["pending"].as_array().into_iter().flatten().any(|card| card["id"] == request.to_string())
    }

    pub fn follow(&self, conversation: ConversationId) -> Follower<'_> {
        Follower { client: self, conversation, cursor: None, stream: None }
    }

    /// `path` follows `/api/`.
    fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        Ok(self
            .http
            .request(method, format!("{}/api/{path}", self.root()))
            .bearer_auth(self.token()?.expose_secret()))
    }

    fn root(&self) -> &str {
        self.base[..url::Position::AfterPath].trim_end_matches('/')
    }

    pub fn token(&self) -> anyhow::Result<SecretString> {
        let root = self.root();
        let token = match &self.token {
            Token::Given(token) => Some(token.clone()),
            Token::InFolder(folder)
                if folder.running_server().is_some_and(|own| own.origin() == self.base.origin()) =>
            {
                folder.token().with_context(|| format!("cannot read {}", folder.token_path().display()))?
            }
            Token::InFolder(folder) => bail!(Unavailable(format!(
                "no server at {root} is using {}. Start one with `greenroom`, give its --data-dir, or set {CLIENT_TOKEN_VARIABLE}",
                folder.0.display()
            ))),
        };
        token.with_context(|| {
            format!("the server keeps no token file. Set {CLIENT_TOKEN_VARIABLE} to its token")
        })
    }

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
        Err(if matches!(status.as_u16(), 502..=504) { Unavailable(message).into() } else { anyhow!(message) })
    }
}

async fn read_json<T: DeserializeOwned>(response: Response) -> anyhow::Result<T> {
    let body = response.bytes().await.map_err(|error| Unavailable(error.to_string()))?;
    serde_json::from_slice(&body).context("the reply is not greenroom's. Check --url")
}

async fn patiently<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.is::<Unavailable>() && began.elapsed() < PATIENCE => sleep(RETRY_PAUSE).await,
            result => return result,
        }
    }
}

/// A conversation's events, without gap or repeat across lost connections.
pub struct Follower<'a> {
    client: &'a Client,
    conversation: ConversationId,
    cursor: Option<EventId>,
    stream: Option<(Response, SseDecoder, Bytes)>,
}

impl Follower<'_> {
    /// Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> anyhow::Result<Envelope<'static>> {
        loop {
            let Some((response, decoder, unread)) = &mut self.stream else {
                let response = patiently(async || self.connect().await).await?;
                self.stream = Some((response, SseDecoder::with_limit(NonZeroUsize::MAX), Bytes::new()));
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
                None => match response.chunk().await {
                    Ok(Some(chunk)) => *unread = chunk,
                    Ok(None) | Err(_) => {
                        self.stream = None;
                        sleep(RETRY_PAUSE).await;
                    }
                },
            }
        }
    }

    async fn connect(&self) -> anyhow::Result<Response> {
        let request =
            self.client.request(Method::GET, &format!("conversations/{}/events", self.conversation))?;
        self.client
            .send(self.cursor.iter().fold(request, |request, id| request.header("last-event-id", id.0)))
            .await
    }
}
