//! Stream adapters that the simulated agent's protocols share.

use std::convert::Infallible;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc;

use super::agent::AgentAction;

/// What a run does, as a stream.
pub fn actions(mut receiver: mpsc::Receiver<AgentAction>) -> impl Stream<Item = AgentAction> {
    stream::poll_fn(move |cx| receiver.poll_recv(cx))
}

/// A response that sends each of `events` as a server-sent event with no name.
pub fn sse(events: impl Stream<Item = Value> + 'static) -> HttpResponse {
    let frames = events.map(|event| Ok::<_, Infallible>(Bytes::from(format!("data: {event}\n\n"))));
    HttpResponse::Ok().content_type("text/event-stream").streaming(frames)
}
