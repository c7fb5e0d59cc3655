//! A call to an LLM, with no conversation. Only its usage is stored.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use actix_web::HttpResponse;
use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Call;
use super::reply::{Piece, Pieces, frame, stopped};
use crate::actors::{Berth, Pacer, Place, Refusal, Ticket, count_tokens};
use crate::model::{Channel, Request, Stop, Usage};
use crate::protocols::{Fields, Policy, Sink};
use crate::server::error::ApiError;
use crate::server::sse;

const LARGEST_WRITE: usize = 32 << 10;

/// What a call holds while it runs.
struct Admitted {
    ticket: Ticket,
    http: reqwest::Client,
    _place: Place,
    _berth: Berth,
    _running: TaskTrackerToken,
}

async fn admit(call: &Call, size: usize) -> Result<Admitted, ApiError> {
    let services = &call.server.directory.services;
    if services.turns.is_closed() {
        return Err(Refusal::ShuttingDown.into());
    }
    let (capacity, provider) = (&services.capacity, &call.provider);
    let _berth =
        capacity.has_room_for_turn(&provider.id).then(|| capacity.turn(&provider.id)).ok_or(Refusal::Full)?;
    let (http, _running) = (provider.client_here()?, services.turns.token());
    let mut ticket = services
        .admit(&call.caller.user, &call.provider.id, &call.model, || (size, call.most_output))
        .await?;
    let waiting = call.caller.credential.revoked.run_until_cancelled(call.provider.admit(
        &services.store,
        &call.caller.user,
        drop,
    ));
    let _place = waiting.await.ok_or_else(stopped)?;
    ticket.sending(size);
    Ok(Admitted { ticket, http, _place, _berth, _running })
}

pub async fn pass(call: Call, fields: Fields) -> Result<HttpResponse, ApiError> {
    let mut admitted = admit(&call, fields.values().map(|raw| raw.get().len()).sum()).await?;
    let passage = call.provider.backend.passage().ok_or(Refusal::Panicked)?;
    let opening = Box::pin(passage.open(&admitted.http, fields, &call.model, call.streams));
    let opened = call.caller.credential.revoked.run_until_cancelled(opening).await.ok_or_else(stopped)?;
    let mut passed = opened.inspect_err(|_| admitted.ticket.request_ended(Usage::default(), true))?;
    if !call.streams {
        let reading = call.caller.credential.revoked.run_until_cancelled(passage.whole(&mut passed));
        let body = reading.await.ok_or_else(stopped)??;
        admitted.ticket.received(body.len());
        admitted.ticket.request_ended(passed.usage, false);
        return Ok(HttpResponse::Ok().content_type("application/json").body(body));
    }
    let (revoked, mut passing) =
        (call.caller.credential.revoked.clone(), Some(Box::new((call, admitted, passed))));
    Ok(paced(
        move |cx, out| {
            let Some((call, admitted, passed)) = passing.as_deref_mut() else { return Poll::Ready(()) };
            let Some(passage) = call.provider.backend.passage() else { return Poll::Ready(()) };
            let ended = loop {
                match ready!(passage.poll_frames(passed, cx, out)) {
                    Ok(Some((count, bytes))) => {
                        count_tokens(count);
                        admitted.ticket.received(bytes);
                        // Callers hang up at `[DONE]`, before the provider's stream has closed.
                        if out.ends_with(b"data: [DONE]\n\n") {
                            admitted.ticket.request_ended(passed.usage, false);
                        }
                        if out.len() > LARGEST_WRITE {
                            cx.waker().wake_by_ref();
                            return Poll::Pending;
                        }
                    }
                    ended => break ended,
                }
            };
            admitted.ticket.request_ended(passed.usage, ended.is_err());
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

/// What the caller has yet to read. It merges, so the limit on an answer's size bounds it.
#[derive(Default)]
struct Unread {
    reasoning: String,
    text: String,
    end: Option<Result<Piece, ApiError>>,
    is_over: bool,
    reader: Option<Waker>,
}

impl Unread {
    fn poll_next(&mut self, cx: &Context) -> Poll<Option<Result<Piece, ApiError>>> {
        for (channel, unread) in [(Channel::Reasoning, &mut self.reasoning), (Channel::Text, &mut self.text)]
        {
            if !unread.is_empty() {
                return Poll::Ready(Some(Ok(Piece::Written(channel, std::mem::take(unread)))));
            }
        }
        self.reader = Some(cx.waker().clone());
        if self.is_over { Poll::Ready(self.end.take()) } else { Poll::Pending }
    }
}

struct Pipe(Admitted, Rc<RefCell<Unread>>);

impl Pipe {
    fn change(&self, change: impl FnOnce(&mut Unread)) {
        let mut unread = self.1.borrow_mut();
        change(&mut unread);
        unread.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Sink for Pipe {
    fn write(&mut self, channel: Channel, text: &str) {
        self.0.ticket.received(text.len());
        self.change(|unread| {
            *(if channel == Channel::Text { &mut unread.text } else { &mut unread.reasoning }) += text
        });
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.change(|unread| unread.is_over = true);
    }
}

/// For a provider that speaks another protocol.
pub async fn ask(call: Call, request: Request, ceiling: Option<u32>) -> Result<Pieces, ApiError> {
    let unread = Rc::<RefCell<Unread>>::default();
    let mut pipe = Pipe(admit(&call, request.size()).await?, unread.clone());
    let task = AbortOnDropHandle::new(actix::spawn(async move {
        let (http, policy) = (pipe.0.http.clone(), Policy { retries: 0, ceiling, asks_once: false });
        let calling = call.provider.backend.call(&http, &request, policy, &mut pipe);
        let Some(outcome) = call.caller.credential.revoked.run_until_cancelled(calling).await else { return };
        pipe.0.ticket.request_ended(outcome.usage, outcome.end.is_err());
        let reason = |stop| if stop == Stop::Done { "stop" } else { "length" };
        let end =
            outcome.end.map(|stop| Piece::End { reason: reason(stop), usage: outcome.usage, text: None });
        pipe.change(|unread| unread.end = Some(end.map_err(ApiError::from)));
    }));
    let pieces = stream::poll_fn(move |cx| {
        let _until_dropped = &task;
        unread.borrow_mut().poll_next(cx)
    });
    Ok(pieces.boxed_local())
}
