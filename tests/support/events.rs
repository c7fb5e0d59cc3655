use bytes::Bytes;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::soon;

/// An event stream that checks, as it goes, that ids only grow.
pub struct Events {
    response: Response,
    decoder: SseDecoder,
    unread: Bytes,
    latest: Value,
}

impl From<Response> for Events {
    fn from(response: Response) -> Self {
        let decoder = SseDecoder::with_limit(std::num::NonZeroUsize::MAX);
        Self { response, decoder, unread: Bytes::new(), latest: Value::Null }
    }
}

impl Events {
    pub async fn open(request: RequestBuilder) -> Self {
        let response = soon(request.header("accept", "text/event-stream").send()).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        response.into()
    }

    /// `None` once the server has ended the stream.
    pub async fn try_next(&mut self) -> Option<Value> {
        self.until_broken().await.unwrap()
    }

    /// Heartbeats do not put off the failure of a stream that hangs.
    pub async fn until_broken(&mut self) -> reqwest::Result<Option<Value>> {
        soon(self.decode()).await
    }

    async fn decode(&mut self) -> reqwest::Result<Option<Value>> {
        loop {
            if let Some(Ok(SseEvent::Message(message))) = self.decoder.next(&mut self.unread) {
                let event: Value = serde_json::from_str(&message.data).unwrap();
                let id = message.last_event_id.unwrap().parse().ok();
                assert!(
                    id > self.latest["cursor"].as_u64()
                        && id < Some(1 << 53)
                        && id == event["cursor"].as_u64(),
                    "{event}"
                );
                self.latest = event.clone();
                return Ok(Some(event));
            }
            let Some(chunk) = self.response.chunk().await? else { return Ok(None) };
            self.unread = chunk;
        }
    }

    pub async fn next(&mut self) -> Value {
        self.try_next().await.unwrap_or_else(|| panic!("the stream ended after {}", self.latest))
    }

    /// The events up to and including the next one of type `kind`.
    pub async fn through(&mut self, kind: &str) -> Vec<Value> {
        let mut events = vec![self.next().await];
        while last(&events)["type"] != kind {
            events.push(self.next().await);
        }
        events
    }

    pub async fn rest(&mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(event) = self.try_next().await {
            events.push(event);
        }
        events
    }
}

pub fn last(events: &[Value]) -> &Value {
    events.last().unwrap()
}

/// The stored answer that ended a turn.
pub fn answer(events: &[Value]) -> &Value {
    &last(events)["message"]
}

pub fn joined(events: &[Value], kind: &str) -> String {
    events.iter().filter(|event| event["type"] == kind).map(|event| event["text"].as_str().unwrap()).collect()
}

/// The events' types, with each run of deltas as one.
pub fn kinds(events: &[Value]) -> Vec<&str> {
    let mut kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    kinds.dedup_by(|a, b| a == b && matches!(*a, "delta" | "reasoning"));
    kinds
}

/// What the simulator answers to `tokens=count`.
pub fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("t{number}")).collect::<Vec<_>>().join(" ") + "."
}
