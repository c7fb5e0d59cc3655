//! Closes the connection of a chunked request that is still unfinished when its reply ends.
//!
//! actix-web does so only while someone holds the body. Otherwise it waits for the rest, with no time limit.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use actix_web::HttpMessage;
use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::header::TRANSFER_ENCODING;
use actix_web::middleware::Next;
use bytes::Bytes;
use futures_util::{StreamExt, stream};

pub async fn hold_body(
    mut request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if !request.headers().contains_key(TRANSFER_ENCODING) {
        return next.call(request).await;
    }
    let held = Rc::new(RefCell::new(request.take_payload()));
    let lent = held.clone();
    request
        .set_payload(stream::poll_fn(move |cx| lent.borrow_mut().poll_next_unpin(cx)).boxed_local().into());
    Ok(next.call(request).await?.map_body(|_, reply| BoxBody::new(Holding { reply, _held: held })))
}

struct Holding {
    reply: BoxBody,
    _held: Rc<RefCell<Payload>>,
}

impl MessageBody for Holding {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.reply.size()
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        Pin::new(&mut self.reply).poll_next(cx)
    }
}
