//! Signs of life.

use actix_web::http::header::{CONTENT_SECURITY_POLICY, ContentType};
use actix_web::web::Data;
use actix_web::{HttpResponse, get};

use super::Server;
use super::access::Admin;

/// Check that the server is alive
#[utoipa::path(operation_id = "health", security(()), responses((status = 200, description = "It is", body = Object)))]
#[get("/healthz")]
pub async fn health() -> HttpResponse {
    HttpResponse::Ok().json(serde_json::json!({"status": "ok"}))
}

/// Read the metrics
#[utoipa::path(operation_id = "metrics", responses((status = 200, description = "Prometheus text", body = String)))]
#[get("/metrics")]
pub async fn metrics(server: Data<Server>, _: Admin) -> HttpResponse {
    HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(server.directory.metrics())
}

pub async fn page() -> HttpResponse {
    HttpResponse::Ok()
        .content_type(ContentType::html())
        .insert_header((CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"))
        .body(include_str!("../../web/index.html"))
}
