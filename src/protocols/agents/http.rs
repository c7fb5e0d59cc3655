//! JSON requests and event streams, for the agents that speak HTTP.
//!
//! Bodies are bounded in size and returned as plain JSON. Each protocol reads them into its own types.

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::decode::decode;
use super::reconnect::REQUEST_TIMEOUT;
use crate::model::TurnErrorKind;
use crate::protocols::Endpoint;
use crate::protocols::error::ProviderError;
use crate::protocols::framer::{Framer, SIZE_LIMIT, Tail, is_filler, unreadable};
use crate::protocols::http::{Body, Client, HeaderMap, HttpRequestBuilder, Method, next_chunk};
use crate::protocols::response::{accepted, read_up_to};

/// The address and the headers of an agent's HTTP API.
pub struct Rest {
    /// The provider's connection settings, such as its base URL and API key.
    pub endpoint: Endpoint,
    headers: HeaderMap,
    /// The URL that routes are relative to.
    root: Url,
}

impl Rest {
    /// `suffix`, such as `/v1`, is removed from the base URL. People often include it there, but the routes
    /// begin above it.
    pub fn new(endpoint: Endpoint, headers: HeaderMap, suffix: &str) -> Self {
        let mut root = endpoint.base_url.clone();
        root.set_path(endpoint.base_url.path().trim_end_matches('/').trim_end_matches(suffix));
        Self { endpoint, headers, root }
    }

    /// The URL of a route. Each segment is percent-encoded, since ids come from the agent.
    pub fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Returns `body` as JSON, with the fields that the operator has put in the provider's `extra_body` setting.
    pub fn with_extra_body(&self, body: &impl Serialize) -> Result<Value, ProviderError> {
        match serde_json::to_value(body) {
            Ok(json) => Ok(self.endpoint.with_extra_body(json)),
            Err(error) => {
                let message = format!("A request to the agent could not be written: {error}");
                Err(ProviderError::new(TurnErrorKind::Internal, message))
            }
        }
    }

    /// Starts a request to a route, with the API's headers.
    pub fn request(&self, http: &Client, method: Method, segments: &[&str]) -> HttpRequestBuilder {
        http.request(method, self.url(segments)).headers(self.headers.clone())
    }

    pub async fn get(&self, http: &Client, segments: &[&str]) -> Result<Value, ProviderError> {
        Self::json(self.request(http, Method::GET, segments)).await
    }

    pub async fn post(
        &self,
        http: &Client,
        segments: &[&str],
        body: impl Serialize,
    ) -> Result<Value, ProviderError> {
        Self::json(self.request(http, Method::POST, segments).json(&body)).await
    }

    /// Deletes a resource. A resource that is already gone counts as deleted.
    pub async fn delete(&self, http: &Client, segments: &[&str]) -> Result<(), ProviderError> {
        match Self::json(self.request(http, Method::DELETE, segments)).await {
            Ok(_) => Ok(()),
            Err(error) => error.ignore_not_found(),
        }
    }

    /// Sends `request` with a time limit, and parses the response. An empty body gives null.
    pub async fn json(request: HttpRequestBuilder) -> Result<Value, ProviderError> {
        let response = request.timeout(REQUEST_TIMEOUT).send().await.map_err(ProviderError::transport)?;
        let mut body = Vec::new();
        // `accepted` turns a response with an error status into an error.
        read_up_to(SIZE_LIMIT, &mut accepted(response).await?, &mut body)
            .await
            .map_err(ProviderError::transport)?;
        if body.trim_ascii().is_empty() {
            return Ok(Value::Null);
        }
        // OpenCode answers a route that it does not have with its web page.
        serde_json::from_slice(&body)
            .map_err(|_| ProviderError::new(TurnErrorKind::Protocol, "The agent's reply is not JSON"))
    }
}

/// A stream of server-sent events whose data is JSON.
pub struct EventStream {
    body: Body,
    /// Splits the body's bytes into events.
    framer: Framer,
    /// The part of the latest chunk that the framer has not taken yet.
    unread: Bytes,
    /// Whether the caller has been given an event or a keep-alive for the latest chunk. A chunk that holds
    /// no whole event is reported as a keep-alive, since it still shows that the agent is alive.
    chunk_reported: bool,
    /// Whether the body has ended.
    ended: bool,
}

/// One item of an [`EventStream`] whose events are read as `E`.
pub enum Streamed<E> {
    Event(E),
    /// Something arrived that is not an event, which shows only that the agent is alive.
    KeepAlive,
    /// An event of a known type lacks a field that it must have. The stream itself is intact.
    Malformed(ProviderError),
}

impl EventStream {
    /// Sends `request`, and fails unless the agent accepts it.
    pub async fn open(request: HttpRequestBuilder) -> Result<Self, ProviderError> {
        let response =
            request.header("accept", "text/event-stream").send().await.map_err(ProviderError::transport)?;
        let body = accepted(response).await?.into_body();
        Ok(Self { body, framer: Framer::default(), unread: Bytes::new(), chunk_reported: true, ended: false })
    }

    /// The next event with its size in bytes, `Null` for a keep-alive, or `None` at the end of the body.
    pub async fn next(&mut self) -> Result<Option<(Value, usize)>, ProviderError> {
        self.next_parsed((Value::Null, 0), |data| Ok((serde_json::from_str(data)?, data.len()))).await
    }

    /// The next event, or `None` at the end of the body. `E` is an enum that is tagged by the field `tag`,
    /// and has a `#[serde(other)]` variant for the types that it does not know.
    pub async fn next_event<E: DeserializeOwned>(
        &mut self,
        tag: &str,
    ) -> Result<Option<Streamed<E>>, ProviderError> {
        self.next_parsed(Streamed::KeepAlive, |data| {
            if let Ok(event) = serde_json::from_str(data) {
                return Ok(Streamed::Event(event));
            }
            // Find out why it failed: the data is not JSON, or has no type, or is a malformed event.
            let json: Value = serde_json::from_str(data)?;
            let Some(kind) = json.get(tag).and_then(Value::as_str) else { return Ok(Streamed::KeepAlive) };
            Ok(decode(&format!("the event `{kind}`"), &json)
                .map_or_else(Streamed::Malformed, Streamed::Event))
        })
        .await
    }

    /// Returns the next event's data as `parse` reads it, or `keep_alive` for a chunk with no whole event.
    async fn next_parsed<T>(
        &mut self,
        keep_alive: T,
        parse: impl Fn(&str) -> serde_json::Result<T>,
    ) -> Result<Option<T>, ProviderError> {
        while !self.ended {
            let mut rest = &self.unread[..];
            let event = self.framer.next(&mut rest)?;
            self.unread.advance(self.unread.len() - rest.len());
            match event {
                // The data is empty or a bare word, which servers send only to keep the connection open.
                Some(event) if is_filler(&event.data) => {}
                Some(event) => {
                    self.chunk_reported = true;
                    // `unreadable` makes a provider error of the JSON error.
                    return parse(&event.data).map(Some).map_err(unreadable);
                }
                None if !self.chunk_reported => {
                    self.chunk_reported = true;
                    return Ok(Some(keep_alive));
                }
                None => self.read_chunk().await?,
            }
        }
        // The body has ended. `Tail` is what the framer still held.
        match self.framer.end()? {
            // A last event with no blank line after it counts only if its JSON is whole.
            Tail::Event(event) => Ok(parse(&event.data).ok()),
            // The body was plain JSON and not a stream, which is read as the report of an error.
            Tail::Json(body) => Err(ProviderError::in_stream(&body)),
            Tail::Nothing => Ok(None),
        }
    }

    async fn read_chunk(&mut self) -> Result<(), ProviderError> {
        match next_chunk(&mut self.body).await.map_err(ProviderError::transport)? {
            Some(chunk) => {
                self.unread = chunk;
                self.chunk_reported = false;
            }
            None => self.ended = true,
        }
        Ok(())
    }
}
