//! Which providers there are, and whether they answer.

use std::sync::Arc;

use actix_web::web::{Data, Json, Path};
use actix_web::{get, post};
use futures_util::future::join_all;
use serde::Serialize;
use utoipa::ToSchema;

use super::Server;
use super::error::ApiError;
use crate::actors::Provider;
use crate::model::Failure;

#[derive(Serialize, ToSchema)]
pub struct ProviderList {
    /// The default comes first.
    providers: Vec<ProviderView>,
}

#[derive(Serialize, ToSchema)]
pub struct ProviderView {
    id: Arc<str>,
    /// The protocol. `sim` is a simulator, not a model.
    api: &'static str,
    /// The default comes first.
    models: Vec<Arc<str>>,
    /// How its latest use went; null before the first.
    reachable: Option<bool>,
    /// Why listing its models, or the ping, failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

async fn view(provider: &Arc<Provider>) -> ProviderView {
    let models = provider.models().await;
    ProviderView {
        id: provider.id.clone(),
        api: provider.api,
        models: models.as_deref().unwrap_or_default().to_vec(),
        reachable: provider.reachable(),
        error: models.err(),
    }
}

/// List the providers and their models
#[utoipa::path(operation_id = "listProviders", responses((status = 200, description = "Every provider", body = ProviderList)))]
#[get("/api/providers")]
pub async fn list(server: Data<Server>) -> Json<ProviderList> {
    Json(ProviderList { providers: join_all(server.directory.services.catalog.0.iter().map(view)).await })
}

/// Ask a provider's default model for at most 16 tokens
#[utoipa::path(operation_id = "pingProvider", params(("provider" = String, Path)), responses(
    (status = 200, description = "The provider, with `error` if it did not answer", body = ProviderView),
))]
#[post("/api/providers/{provider}/ping")]
pub async fn ping(server: Data<Server>, id: Path<String>) -> Result<Json<ProviderView>, ApiError> {
    let provider =
        server.directory.services.catalog.get(&id).map_err(|e| ApiError::not_found(e.to_string()))?;
    let error = provider.ping().await.err();
    Ok(Json(ProviderView { reachable: Some(error.is_none()), error, ..view(provider).await }))
}
