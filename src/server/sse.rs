//! A viewer's outbox as a server-sent event stream.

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
/// Keeps proxies from closing a quiet stream, and a browser from stopping an extension's worker.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// A connection copies what it is about to write, so a frame that others share goes in pieces.
pub const PIECE: usize = 16 << 10;

pub fn heartbeat() -> Interval {
    let mut interval = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

pub fn respond(viewer: Arc<Subscriber>) -> HttpResponse {
    let (mut heartbeat, mut unwritten) = (heartbeat(), Bytes::new());
    let frames = futures_util::stream::poll_fn(move |cx| {
        if unwritten.is_empty() {
            unwritten = match viewer.outbox.poll_next(cx) {
                Poll::Ready(Some(frame)) => frame.into_sse(),
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending => {
                    ready!(heartbeat.poll_tick(cx));
                    Bytes::from_static(b": heartbeat\n\n")
                }
            };
        }
        Poll::Ready(Some(Ok(unwritten.split_to(unwritten.len().min(PIECE)))))
    });
    stream(frames)
}

pub fn stream(frames: impl Stream<Item = Result<Bytes, Infallible>> + 'static) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(HeaderValue::from_static(CONTENT_TYPE))
        .insert_header((CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")))
        // Otherwise nginx holds the stream back.
        .insert_header((HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")))
        .streaming(frames)
}
