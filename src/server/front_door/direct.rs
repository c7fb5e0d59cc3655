//! A call to an LLM, with no conversation. Only its usage is stored.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use actix_web::HttpResponse;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Call;
use super::reply::{Piece, Pieces, frame, stopped};
use crate::actors::{Place, Provider, Refusal, Ticket};
use crate::model::{Channel, Request, Stop, Usage};
use crate::protocols::{Fields, Policy, Sink};
use crate::server::error::ApiError;
use crate::server::sse;

/// What a call holds while it runs.
struct Admitted {
    ticket: Ticket,
    http: reqwest::Client,
    _place: Place,
    _running: TaskTrackerToken,
}

async fn admit(call: &Call, size: usize) -> Result<Admitted, ApiError> {
    let services = &call.server.directory.services;
    if services.turns.is_closed() {
        return Err(Refusal::ShuttingDown.into());
    }
    let (http, _running) = (client(&call.provider)?, services.turns.token());
    let mut ticket =
        services.admit(&call.caller.user, &call.provider.id, &call.model, || (size, call.most_output))?;
    let waiting =
        call.caller.credential.revoked.run_until_cancelled(call.provider.admit(&call.caller.user, drop));
    let _place = waiting.await.ok_or_else(stopped)?;
    ticket.sending(size);
    Ok(Admitted { ticket, http, _place, _running })
}

/// Each worker has connections of its own.
fn client(provider: &Arc<Provider>) -> Result<reqwest::Client, ApiError> {
    thread_local!(static CLIENTS: RefCell<Vec<(Weak<Provider>, reqwest::Client)>> = RefCell::default());
    CLIENTS.with_borrow_mut(|clients| {
        clients.retain(|(known, _)| known.strong_count() > 0);
        match clients.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(provider)) {
            Some((_, client)) => Ok(client.clone()),
            None => Ok(clients.push_mut((Arc::downgrade(provider), provider.client()?)).1.clone()),
        }
    })
}

pub async fn pass(call: Call, fields: Fields) -> Result<HttpResponse, ApiError> {
    let mut admitted = admit(&call, fields.values().map(|raw| raw.get().len()).sum()).await?;
    let passage = call.provider.backend.passage().ok_or(Refusal::Panicked)?;
    let opened = passage.open(&admitted.http, fields, &call.model, call.streams).await;
    let mut passed = opened.inspect_err(|_| admitted.ticket.request_ended(Usage::default(), true))?;
    if !call.streams {
        let body = passage.whole(&mut passed).await?;
        admitted.ticket.received(body.len());
        admitted.ticket.request_ended(passed.usage, false);
        return Ok(HttpResponse::Ok().content_type("application/json").body(body));
    }
    let revoked = call.caller.credential.revoked.clone().cancelled_owned();
    let frames = stream::unfold(Some(Box::new((call, admitted, passed))), async |state| {
        let mut state = state?;
        let (call, admitted, passed) = &mut *state;
        let last = match call.provider.backend.passage()?.next(passed).await {
            Ok(Some((frames, bytes))) => {
                admitted.ticket.received(bytes);
                // Callers hang up at `[DONE]`, before the provider's stream has closed.
                if frames.ends_with(b"data: [DONE]\n\n") {
                    admitted.ticket.request_ended(passed.usage, false);
                }
                return Some((frames, Some(state)));
            }
            Ok(None) => None,
            Err(failure) => Some((frame(&ApiError::from(failure).in_openai_shape()).into(), None)),
        };
        admitted.ticket.request_ended(passed.usage, last.is_some());
        last
    });
    Ok(sse::stream(
        frames.filter(|frames| std::future::ready(!frames.is_empty())).take_until(revoked).map(Ok),
    ))
}

/// For a provider that speaks another protocol.
pub async fn ask(call: Call, request: Request, ceiling: Option<u32>) -> Result<Pieces, ApiError> {
    struct Pipe(Admitted, mpsc::UnboundedSender<Result<Piece, ApiError>>);
    impl Sink for Pipe {
        fn write(&mut self, channel: Channel, text: &str) {
            self.0.ticket.received(text.len());
            let _ = self.1.send(Ok(Piece::Written(channel, text.into())));
        }
    }

    // The limit on an answer's size bounds this.
    let (sender, mut pieces) = mpsc::unbounded_channel();
    let mut pipe = Pipe(admit(&call, request.size()).await?, sender);
    let task = AbortOnDropHandle::new(actix::spawn(async move {
        let (http, policy) = (pipe.0.http.clone(), Policy { retries: 0, ceiling, asks_once: false });
        let calling = call.provider.backend.call(&http, &request, policy, &mut pipe);
        let Some(outcome) = call.caller.credential.revoked.run_until_cancelled(calling).await else { return };
        pipe.0.ticket.request_ended(outcome.usage, outcome.end.is_err());
        let end = |stop| Piece::End {
            reason: if stop == Stop::Done { "stop" } else { "length" },
            usage: outcome.usage,
            text: None,
        };
        let _ = pipe.1.send(outcome.end.map(end).map_err(ApiError::from));
    }));
    let pieces = stream::poll_fn(move |cx| {
        let _until_dropped = &task;
        pieces.poll_recv(cx)
    });
    Ok(pieces.boxed_local())
}
