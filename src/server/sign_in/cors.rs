//! The CORS middleware, which lets pages from `allowed_origins` call the API from a browser.

use actix_web::HttpResponse;
use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{self, HeaderValue};
use actix_web::middleware::Next;
use actix_web::web::Data;

use crate::server::Server;

/// Answers preflight requests from allowed origins, and adds the CORS headers to their other responses.
/// A request from any other origin passes through unchanged.
pub async fn cross_origin(
    server: Data<Server>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let origin = match request.headers().get(header::ORIGIN) {
        Some(origin) if server.site.allows(origin) => origin.clone(),
        _ => return next.call(request).await,
    };
    let requested_headers = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let mut response = match *request.method() {
        Method::OPTIONS => request.into_response(HttpResponse::NoContent().finish()),
        _ => next.call(request).await?,
    };

    let headers = response.headers_mut();
    let fixed_headers = [
        (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, PATCH, DELETE"),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, "retry-after"),
        (header::VARY, "origin"),
    ];
    for (name, value) in fixed_headers {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some(requested_headers) = requested_headers {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, requested_headers);
    }
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    Ok(response)
}
