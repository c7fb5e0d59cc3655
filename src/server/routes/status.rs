//! Routes for monitoring: the health check, the metrics and the present load.

use actix_web::web::{Data, Json, Query};
use actix_web::{HttpResponse, get};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::activity::ActivityCounts;
use crate::actors::CommandError;
use crate::providers::ProviderLoad;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::error::ApiError;

/// Chooses between the check for life and the check for readiness.
#[derive(Deserialize, IntoParams)]
pub struct HealthQuery {
    /// If present, a 503 says that the server is stopping, or cannot reach its store or NATS.
    ready: Option<String>,
}

/// Check that the server is alive, or that it is ready for requests
#[utoipa::path(operation_id = "health", security(()), params(HealthQuery), responses((status = 200, description = "It is", body = Object)))]
#[get("/healthz")]
pub async fn health(
    server: Data<Server>,
    Query(query): Query<HealthQuery>,
) -> Result<HttpResponse, ApiError> {
    if query.ready.is_some() {
        // This route needs no token, so it hides the database's own message, which can name hosts and roles.
        server.cluster.check_ready().await.map_err(|error| match error {
            CommandError::Store(_) => {
                // `Unreachable` serves here only as a 503 with a message of our own.
                CommandError::Unreachable("the store is failing. The server's log says why".into())
            }
            other => other,
        })?;
    }
    Ok(HttpResponse::Ok().json(serde_json::json!({"status": "ok"})))
}

/// Read the metrics
#[utoipa::path(operation_id = "metrics", responses((status = 200, description = "Prometheus text", body = String)))]
#[get("/metrics")]
pub async fn metrics(server: Data<Server>, _: Admin) -> HttpResponse {
    HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(server.activity.metrics.render(&server.conversations.counts()))
}

/// What this node and each provider are doing now.
#[derive(Serialize, ToSchema)]
pub struct Load {
    // How much this node has running, such as turns and conversations.
    #[serde(flatten)]
    counts: ActivityCounts,
    providers: Vec<ProviderLoad>,
}

/// Read what the server and each provider are doing now (admins only)
#[utoipa::path(operation_id = "readLoad", responses((status = 200, description = "The counts", body = Load)))]
#[get("/api/load")]
pub async fn load(server: Data<Server>, _: Admin) -> Json<Load> {
    let providers = server.providers.catalog.all().iter().map(|provider| provider.load()).collect();
    Json(Load { counts: server.conversations.counts(), providers })
}
