//! A call to an LLM that speaks another protocol, with no conversation.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::{StreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::reply::{Piece, Pieces};
use super::{Admitted, Call};
use crate::model::{Channel, ProviderRequest, Stop};
use crate::protocols::{CallOptions, Sink};
use crate::server::error::ApiError;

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
        self.0.reservation.received(text.len());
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

pub async fn ask(call: Call, request: ProviderRequest, ceiling: Option<u32>) -> Result<Pieces, ApiError> {
    let unread = Rc::<RefCell<Unread>>::default();
    let mut pipe = Pipe(call.admit(request.size()).await?, unread.clone());
    let task = AbortOnDropHandle::new(actix::spawn(async move {
        let (http, policy) = (pipe.0.http.clone(), CallOptions { retries: 0, ceiling, asks_once: false });
        let calling = call.provider.backend.call(&http, &request, policy, &mut pipe);
        let Some(outcome) = call.caller.credential.revoked.run_until_cancelled(calling).await else { return };
        pipe.0.reservation.request_ended(outcome.usage, outcome.end.is_err());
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
