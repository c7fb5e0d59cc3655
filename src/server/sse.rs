//! Sends a subscriber's events as a stream of server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header::{CACHE_CONTROL, HeaderName, HeaderValue};
use bytes::Bytes;
use futures_util::Stream;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::fanout::Subscriber;

pub const CONTENT_TYPE: &str = "text/event-stream";
/// The time between heartbeats. They keep proxies from closing a quiet stream, and a browser from stopping the service
/// worker of an extension that reads it.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
/// The most that is written at once. Subscribers share a frame, which is an encoded event, but each connection copies
/// what it is about to write. Writing a large frame in pieces keeps those copies small.
pub const MAX_WRITE_BYTES: usize = 16 << 10;

/// Ticks each time that a heartbeat is due.
pub fn heartbeat() -> Interval {
    let mut interval = tokio::time::interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Streams the subscriber's outbox, with a heartbeat comment while it is idle.
pub fn respond(subscriber: Arc<Subscriber>) -> HttpResponse {
    let mut heartbeat = heartbeat();
    // What is left of the frame that is being written.
    let mut unwritten = Bytes::new();
    let frames = futures_util::stream::poll_fn(move |cx| {
        if unwritten.is_empty() {
            unwritten = match subscriber.outbox.poll_next(cx) {
                Poll::Ready(Some(frame)) => frame.into_sse(),
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending => {
                    ready!(heartbeat.poll_tick(cx));
                    Bytes::from_static(b": heartbeat\n\n")
                }
            };
        }
        Poll::Ready(Some(Ok(unwritten.split_to(unwritten.len().min(MAX_WRITE_BYTES)))))
    });
    stream(frames)
}

/// Responds with frames that are already in SSE form.
pub fn stream(frames: impl Stream<Item = Result<Bytes, Infallible>> + 'static) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(HeaderValue::from_static(CONTENT_TYPE))
        .insert_header((CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")))
        // Otherwise nginx holds the stream back.
        .insert_header((HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")))
        .streaming(frames)
}
