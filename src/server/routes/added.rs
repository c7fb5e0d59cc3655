//! Routes that add and remove network providers while the server runs.
//!
//! A network provider is one that is reached at a URL, as opposed to a program that greenroom starts.

use actix_web::web::{Data, Json, Path};
use actix_web::{HttpResponse, delete, get, put};
use serde::Serialize;
use utoipa::ToSchema;

use crate::config;
use crate::protocols::{APIS, ApiKind};
use crate::providers::ProviderChange;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::body::Body;
use crate::server::error::ApiError;

/// The choices for adding a provider.
#[derive(Serialize, ToSchema)]
pub struct PresetList {
    presets: &'static [config::Preset],
    /// The protocols that an added provider may speak.
    apis: Vec<&'static str>,
}

/// List well-known providers, as starting points for adding one (admins only)
#[utoipa::path(operation_id = "listPresets", responses((status = 200, description = "Every preset", body = PresetList)))]
#[get("/api/presets")]
pub async fn presets(_: Admin) -> Json<PresetList> {
    let apis = APIS.iter().filter(|api| matches!(api.kind, ApiKind::Network(_))).map(|api| api.name);
    Json(PresetList { presets: config::PRESETS, apis: apis.collect() })
}

/// Add a network provider, or change some of an added one's settings (admins only)
#[utoipa::path(operation_id = "setProvider", params(("provider" = String, Path)), request_body = ProviderChange, responses(
    (status = 204, description = "New turns can use it"),
))]
#[put("/api/providers/{provider}")]
pub async fn set(
    server: Data<Server>,
    Admin(by): Admin,
    id: Path<String>,
    Body(change): Body<ProviderChange>,
) -> Result<HttpResponse, ApiError> {
    // `added` manages the providers that are added through the API. `by` is the admin, for the audit log.
    server.added.set(&by, &id, change).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Remove a provider that was added through the API (admins only)
#[utoipa::path(operation_id = "removeProvider", params(("provider" = String, Path)), responses((status = 204, description = "Removed")))]
#[delete("/api/providers/{provider}")]
pub async fn remove(
    server: Data<Server>,
    Admin(by): Admin,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    server.added.remove(&by, &id).await?;
    Ok(HttpResponse::NoContent().finish())
}
