//! A call to a provider that speaks chat completions itself. Only its usage is stored.

use std::task::{Context, Poll, ready};

use actix_web::HttpResponse;
use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::Call;
use super::reply::{frame, stopped};
use crate::actors::CommandError;
use crate::fanout::{Pacer, count_tokens};
use crate::model::Usage;
use crate::protocols::Fields;
use crate::server::error::ApiError;
use crate::server::sse;

const LARGEST_WRITE: usize = 32 << 10;

pub async fn pass(call: Call, fields: Fields) -> Result<HttpResponse, ApiError> {
    let mut admitted = call.admit(fields.values().map(|raw| raw.get().len()).sum()).await?;
    let passthrough = call.provider.backend.passthrough().ok_or(CommandError::Panicked)?;
    let opening = Box::pin(passthrough.open(&admitted.http, fields, &call.model, call.streams));
    let opened = call.caller.credential.revoked.run_until_cancelled(opening).await.ok_or_else(stopped)?;
    let mut passed = opened.inspect_err(|_| admitted.reservation.request_ended(Usage::default(), true))?;
    if !call.streams {
        let reading = call.caller.credential.revoked.run_until_cancelled(passthrough.whole(&mut passed));
        let body = reading.await.ok_or_else(stopped)??;
        admitted.reservation.received(body.len());
        admitted.reservation.request_ended(passed.usage, false);
        return Ok(HttpResponse::Ok().content_type("application/json").body(body));
    }
    let (revoked, mut passing) =
        (call.caller.credential.revoked.clone(), Some(Box::new((call, admitted, passed))));
    Ok(paced(
        move |cx, out| {
            let Some((call, admitted, passed)) = passing.as_deref_mut() else { return Poll::Ready(()) };
            let Some(passthrough) = call.provider.backend.passthrough() else { return Poll::Ready(()) };
            let ended = loop {
                match ready!(passthrough.poll_frames(passed, cx, out)) {
                    Ok(Some((count, bytes))) => {
                        count_tokens(count);
                        admitted.reservation.received(bytes);
                        // Callers hang up at `[DONE]`, before the provider's stream has closed.
                        if out.ends_with(b"data: [DONE]\n\n") {
                            admitted.reservation.request_ended(passed.usage, false);
                        }
                        if out.len() > LARGEST_WRITE {
                            cx.waker().wake_by_ref();
                            return Poll::Pending;
                        }
                    }
                    ended => break ended,
                }
            };
            admitted.reservation.request_ended(passed.usage, ended.is_err());
            ended.err().into_iter().for_each(|failure| {
                out.extend_from_slice(frame(&ApiError::from(failure).in_openai_shape()).as_bytes())
            });
            passing = None;
            Poll::Ready(())
        },
        revoked,
    ))
}

/// Streams what `source` adds to its buffer, at the pace that the stage can afford, until it is ready.
fn paced(
    mut source: impl FnMut(&mut Context, &mut BytesMut) -> Poll<()> + 'static,
    revoked: CancellationToken,
) -> HttpResponse {
    let (pacer, mut out, mut ended) = (Pacer::new(), BytesMut::new(), false);
    let frames = stream::poll_fn(move |cx| {
        ended = ended || pacer.poll(cx, |cx| source(cx, &mut out)).is_ready();
        match out.is_empty() {
            true if ended => Poll::Ready(None),
            false if ended || out.len() > LARGEST_WRITE || pacer.may_write() => {
                Poll::Ready(Some(Ok(std::mem::take(&mut out).freeze())))
            }
            _ => Poll::Pending,
        }
    });
    sse::stream(frames.take_until(revoked.cancelled_owned()))
}
