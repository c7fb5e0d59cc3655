//! Reads a conversation's server-sent events, and picks out the parts that tests compare.

use bytes::Bytes;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::{STREAM_LIMIT, soon, within};

/// A stream of events. It checks that each event's id is higher than the one before.
pub struct Events {
    response: Response,
    decoder: SseDecoder,
    /// Bytes that have arrived, and that the decoder has not consumed yet.
    unread: Bytes,
    /// The last event that was returned, or null.
    latest: Value,
}

impl From<Response> for Events {
    fn from(response: Response) -> Self {
        let decoder = SseDecoder::with_limit(std::num::NonZeroUsize::MAX);
        Self { response, decoder, unread: Bytes::new(), latest: Value::Null }
    }
}

impl Events {
    /// Sends `request`, asking for an event stream, and asserts that it is accepted.
    pub async fn open(request: RequestBuilder) -> Self {
        let response = soon(request.header("accept", "text/event-stream").send()).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", soon(response.text()).await);
        response.into()
    }

    /// Returns the next event, or `None` once the server has ended the stream.
    pub async fn try_next(&mut self) -> Option<Value> {
        self.next_or_error().await.unwrap()
    }

    /// Like [`try_next`](Self::try_next), but returns an error if the connection breaks.
    pub async fn next_or_error(&mut self) -> reqwest::Result<Option<Value>> {
        soon(self.decode()).await
    }

    /// Reads until an event is complete, and skips heartbeats.
    async fn decode(&mut self) -> reqwest::Result<Option<Value>> {
        loop {
            if let Some(Ok(SseEvent::Message(message))) = self.decoder.next(&mut self.unread) {
                let event: Value = serde_json::from_str(&message.data).unwrap();
                let id = message.last_event_id.unwrap().parse().ok();
                assert!(id > self.latest["cursor"].as_u64(), "the id did not grow: {event}");
                assert!(id < Some(1 << 53), "JavaScript cannot hold this id exactly: {event}");
                assert_eq!(id, event["cursor"].as_u64(), "the id is not the cursor: {event}");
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

    /// Returns the events up to and including the next one of type `kind`.
    pub async fn through(&mut self, kind: &str) -> Vec<Value> {
        soon(async {
            let mut events = vec![self.next().await];
            while last(&events)["type"] != kind {
                events.push(self.next().await);
            }
            events
        })
        .await
    }

    /// Returns all events until the server ends the stream.
    pub async fn rest(&mut self) -> Vec<Value> {
        within(STREAM_LIMIT, async {
            let mut events = Vec::new();
            while let Some(event) = self.try_next().await {
                events.push(event);
            }
            events
        })
        .await
    }
}

pub fn last(events: &[Value]) -> &Value {
    events.last().unwrap()
}

/// The stored answer, from the last event of a turn.
pub fn answer(events: &[Value]) -> &Value {
    &last(events)["message"]
}

/// The texts of all events of type `kind`, joined.
pub fn joined(events: &[Value], kind: &str) -> String {
    events.iter().filter(|event| event["type"] == kind).map(|event| event["text"].as_str().unwrap()).collect()
}

/// The events' types. Consecutive `delta` or `reasoning` events count as one.
pub fn kinds(events: &[Value]) -> Vec<&str> {
    let mut kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    kinds.dedup_by(|a, b| a == b && matches!(*a, "delta" | "reasoning"));
    kinds
}

/// The text that the simulator answers to `tokens=count`, such as `t1 t2 t3.`
pub fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("t{number}")).collect::<Vec<_>>().join(" ") + "."
}
