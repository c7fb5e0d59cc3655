//! The JSON response that the simulated LLMs and agents share.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use serde_json::Value;

/// A response with the HTTP `status` and the JSON `body`.
pub fn reply(status: u16, body: Value) -> HttpResponse {
    HttpResponse::build(StatusCode::from_u16(status).unwrap_or_default()).json(body)
}
