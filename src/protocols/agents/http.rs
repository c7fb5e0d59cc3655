//! JSON requests and event streams, for the agents that speak HTTP.

use bytes::{Buf, Bytes};
use serde_json::Value;
use url::Url;

use super::REQUEST_TIMEOUT;
use crate::model::TurnErrorKind;
use crate::protocols::Endpoint;
use crate::protocols::error::ProviderError;
use crate::protocols::framer::{Framer, SIZE_LIMIT, Tail, is_filler, unreadable};
use crate::protocols::http::{Body, Client, HeaderMap, Method, RequestBuilder, next_chunk};
use crate::protocols::llm::stream::{accepted, read_up_to};

pub struct Rest {
    pub endpoint: Endpoint,
    headers: HeaderMap,
    root: Url,
}

impl Rest {
    /// People often include `suffix` in the base URL, though the routes begin above it.
    pub fn new(endpoint: Endpoint, headers: HeaderMap, suffix: &str) -> Self {
        let mut root = endpoint.base_url.clone();
        root.set_path(endpoint.base_url.path().trim_end_matches('/').trim_end_matches(suffix));
        Self { endpoint, headers, root }
    }

    /// Each segment is percent-encoded, since ids come from the agent.
    pub fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub fn request(&self, http: &Client, method: Method, segments: &[&str]) -> RequestBuilder {
        http.request(method, self.url(segments)).headers(self.headers.clone())
    }

    pub async fn get(&self, http: &Client, segments: &[&str]) -> Result<Value, ProviderError> {
        Self::json(self.request(http, Method::GET, segments)).await
    }

    pub async fn post(&self, http: &Client, segments: &[&str], body: Value) -> Result<Value, ProviderError> {
        Self::json(self.request(http, Method::POST, segments).json(&body)).await
    }

    /// What is already gone counts as deleted.
    pub async fn delete(&self, http: &Client, segments: &[&str]) -> Result<(), ProviderError> {
        Self::json(self.request(http, Method::DELETE, segments))
            .await
            .map(drop)
            .or_else(ProviderError::unless_missing)
    }

    /// Null for an empty body.
    pub async fn json(request: RequestBuilder) -> Result<Value, ProviderError> {
        let response = request.timeout(REQUEST_TIMEOUT).send().await.map_err(ProviderError::transport)?;
        let mut body = Vec::new();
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

/// An SSE stream of JSON events, framed as an LLM's is.
pub struct EventStream {
    body: Body,
    framer: Framer,
    unread: Bytes,
    /// Whether `unread` has given an event.
    fruitful: bool,
    ended: bool,
}

impl EventStream {
    pub async fn open(request: RequestBuilder) -> Result<Self, ProviderError> {
        let response =
            request.header("accept", "text/event-stream").send().await.map_err(ProviderError::transport)?;
        let body = accepted(response).await?.into_body();
        Ok(Self { body, framer: Framer::default(), unread: Bytes::new(), fruitful: true, ended: false })
    }

    /// An event with its size, `Null` for a keep-alive, and `None` at the end of the body.
    pub async fn next(&mut self) -> Result<Option<(Value, usize)>, ProviderError> {
        while !self.ended {
            let mut rest = &self.unread[..];
            let event = self.framer.next(&mut rest)?;
            self.unread.advance(self.unread.len() - rest.len());
            match event {
                Some(event) if is_filler(&event.data) => {}
                Some(event) => {
                    self.fruitful = true;
                    return Ok(Some((
                        serde_json::from_str(&event.data).map_err(unreadable)?,
                        event.data.len(),
                    )));
                }
                None if !std::mem::replace(&mut self.fruitful, true) => return Ok(Some((Value::Null, 0))),
                None => match next_chunk(&mut self.body).await.map_err(ProviderError::transport)? {
                    Some(chunk) => (self.unread, self.fruitful) = (chunk, false),
                    None => self.ended = true,
                },
            }
        }
        Ok(match self.framer.end()? {
            Tail::Event(event) => serde_json::from_str(&event.data).ok().map(|json| (json, event.data.len())),
            Tail::Json(body) => return Err(ProviderError::in_stream(&body)),
            Tail::Nothing => None,
        })
    }
}
