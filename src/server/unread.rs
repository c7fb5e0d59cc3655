//! Closes the connection of a chunked request that is still unfinished when its response ends.
//!
//! actix-web closes such a connection only if the request body still exists at that time. If a handler has dropped
//! the body, actix-web waits for the rest of it, with no time limit. So this module keeps the body alive.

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

/// Middleware that keeps a chunked request body alive until the response has been sent.
pub async fn keep_request_body(
    mut request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if !request.headers().contains_key(TRANSFER_ENCODING) {
        return next.call(request).await;
    }
    let body = Rc::new(RefCell::new(request.take_payload()));
    let shared_body = body.clone();
    request.set_payload(
        stream::poll_fn(move |cx| shared_body.borrow_mut().poll_next_unpin(cx)).boxed_local().into(),
    );
    Ok(next
        .call(request)
        .await?
        .map_body(|_, response| BoxBody::new(ResponseWithRequestBody { response, _request_body: body })))
}

/// A response body that also owns the request body.
struct ResponseWithRequestBody {
    response: BoxBody,
    _request_body: Rc<RefCell<Payload>>,
}

impl MessageBody for ResponseWithRequestBody {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.response.size()
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        Pin::new(&mut self.response).poll_next(cx)
    }
}
