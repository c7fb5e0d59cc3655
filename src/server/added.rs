//! Adding and removing network providers while the server runs.

use actix_web::web::{Data, Json, Path};
use actix_web::{HttpResponse, delete, get, put};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Admin;
use super::body::Body;
use super::error::ApiError;
use super::{Server, to_the_end};
use crate::config::{self, NewProvider};

#[derive(Serialize, ToSchema)]
pub struct PresetList {
    presets: &'static [config::Preset],
}

/// List well-known providers, as starting points for adding one (admins only)
#[utoipa::path(operation_id = "listPresets", responses((status = 200, description = "Every preset", body = PresetList)))]
#[get("/api/presets")]
pub async fn presets(_: Admin) -> Json<PresetList> {
    Json(PresetList { presets: config::PRESETS })
}

/// Add a network provider, or replace an added one's settings (admins only)
#[utoipa::path(operation_id = "setProvider", params(("provider" = String, Path)), request_body = NewProvider, responses(
    (status = 204, description = "New turns can use it"),
))]
#[put("/api/providers/{provider}")]
pub async fn set(
    server: Data<Server>,
    Admin(by): Admin,
    id: Path<String>,
    Body(new): Body<NewProvider>,
) -> Result<HttpResponse, ApiError> {
    to_the_end(async move {
        server.added.set(&server.directory.services, &by, &id, new).await?;
        Ok(HttpResponse::NoContent().finish())
    })
    .await
}

/// Remove a provider that was added through the API (admins only)
#[utoipa::path(operation_id = "removeProvider", params(("provider" = String, Path)), responses((status = 204, description = "Removed")))]
#[delete("/api/providers/{provider}")]
pub async fn remove(
    server: Data<Server>,
    Admin(by): Admin,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    to_the_end(async move {
        server.added.remove(&server.directory.services, &by, &id).await?;
        Ok(HttpResponse::NoContent().finish())
    })
    .await
}
