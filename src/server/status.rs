//! Signs of life.

use actix_web::web::{Data, Json};
use actix_web::{HttpResponse, get};
use serde::Serialize;
use utoipa::ToSchema;

use super::Server;
use super::access::Admin;
use crate::actors::{Census, ProviderLoad};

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

#[derive(Serialize, ToSchema)]
pub struct Load {
    #[serde(flatten)]
    census: Census,
    providers: Vec<ProviderLoad>,
}

/// Read what the server and each provider are doing now (admins only)
#[utoipa::path(operation_id = "readLoad", responses((status = 200, description = "The counts", body = Load)))]
#[get("/api/load")]
pub async fn load(server: Data<Server>, _: Admin) -> Json<Load> {
    let providers = server.directory.services.catalog.all().iter().map(|provider| provider.load()).collect();
    Json(Load { census: server.directory.census(), providers })
}
