//! Which providers there are, and whether they answer.

use std::sync::Arc;

use actix_web::web::{Data, Json, Path, ReqData};
use actix_web::{get, post, put};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::defaults;
use crate::model::{AuditEntry, ModelChoice, TurnError, UserRole, now};
use crate::providers::Provider;
use crate::server::Server;
use crate::server::access::Caller;
use crate::server::body::Body;
use crate::server::error::ApiError;

/// About what a ping takes each way.
const PING_BYTES: usize = 64;
/// How long admins are warned of a step that an agent took without asking, in milliseconds.
const UNASKED_WARNING_MS: u64 = 7 * 24 * 60 * 60 * 1000;

#[derive(Serialize, ToSchema)]
pub struct ProviderList {
    /// The reachable ones first, and otherwise as configured.
    providers: Vec<ProviderView>,
    /// One entry for each model, in the same order.
    choices: Vec<ModelChoice>,
    /// What your new conversations get. Null if that provider's models cannot be listed.
    default: Option<ModelChoice>,
}

#[derive(Serialize, ToSchema)]
pub struct ProviderView {
    id: Arc<str>,
    /// The protocol. `sim` is a simulator, not a model.
    api: &'static str,
    /// It acts, and keeps a session.
    agent: bool,
    /// An admin added it through the API, and can remove it.
    added: bool,
    /// The default comes first.
    models: Vec<Arc<str>>,
    /// A provider and model under another name, with a prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    assistant: bool,
    /// How its latest use went; null before the first.
    reachable: Option<bool>,
    /// Why listing its models, or the ping, failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<TurnError>,
    /// In the list, for admins: the latest step of the last seven days that this agent took without asking.
    #[serde(skip_serializing_if = "Option::is_none")]
    unasked: Option<AuditEntry>,
}

async fn view(provider: &Arc<Provider>) -> ProviderView {
    let models = provider.models().await;
    ProviderView {
        id: provider.id.clone(),
        api: provider.api,
        agent: provider.backend.agent().is_some(),
        added: provider.added,
        assistant: provider.prompt.is_some(),
        models: models.as_deref().unwrap_or_default().to_vec(),
        reachable: provider.reachable(),
        error: models.err(),
        unasked: None,
    }
}

/// List the providers that you may use, and their models
#[utoipa::path(operation_id = "listProviders", responses((status = 200, description = "Every provider", body = ProviderList)))]
#[get("/api/providers")]
pub async fn list(server: Data<Server>, caller: ReqData<Caller>) -> Json<ProviderList> {
    let mut providers = join_all(
        server
            .providers
            .catalog
            .all()
            .iter()
            .filter(|provider| server.providers.may_use(&caller.user, provider))
            .map(view),
    )
    .await;
    if server.accounts.users.person(&caller.user).is_some_and(|person| person.role == UserRole::Admin) {
        let since = now().saturating_sub(UNASKED_WARNING_MS);
        for agent in providers.iter_mut().filter(|provider| provider.agent) {
            // The list is of use without the warning, and the audit log has the same entry.
            agent.unasked = server.store.last_unasked(&agent.id, since).await.unwrap_or_default();
        }
    }
    providers.sort_by_key(|provider| provider.reachable != Some(true));
    let choices = providers.iter().flat_map(|provider| {
        provider
            .models
            .iter()
            .map(|model| ModelChoice { provider: provider.id.clone(), model: model.clone() })
    });
    Json(ProviderList {
        choices: choices.collect(),
        providers,
        default: defaults::of(&server, &caller.user).await.ok(),
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDefault {
    provider: String,
    /// Default: the provider's first.
    model: Option<String>,
}

/// Choose what your new conversations get
#[utoipa::path(operation_id = "setDefaultProvider", request_body = NewDefault, responses(
    (status = 200, description = "Your default", body = ModelChoice),
))]
#[put("/api/providers/default")]
pub async fn set_default(
    server: Data<Server>,
    caller: ReqData<Caller>,
    Body(new): Body<NewDefault>,
) -> Result<Json<ModelChoice>, ApiError> {
    let choice = defaults::choose(&server, &caller.user, &new.provider, new.model.as_deref()).await?;
    defaults::set(&server, &caller.user, choice.clone()).await?;
    Ok(Json(choice))
}

/// Ask a provider's default model for at most 16 tokens
#[utoipa::path(operation_id = "pingProvider", params(("provider" = String, Path)), responses(
    (status = 200, description = "The provider, with `error` if it did not answer", body = ProviderView),
))]
#[post("/api/providers/{provider}/ping")]
pub async fn ping(
    server: Data<Server>,
    caller: ReqData<Caller>,
    id: Path<String>,
) -> Result<Json<ProviderView>, ApiError> {
    let provider = server.providers.catalog.get(&id).map_err(|e| ApiError::not_found(e.to_string()))?;
    let model = provider.choose_model(None).await.unwrap_or_default();
    let mut reservation = server.providers.admit(&caller.user, &id, &model, || (0, 0)).await?;
    let error = provider.ping().await.err();
    if error.is_none() && provider.backend.agent().is_none() {
        reservation.sending(PING_BYTES);
        reservation.received(PING_BYTES);
    }
    if error.is_none() {
        defaults::pinged(&server, &caller.user, &id).await?;
    }
    Ok(Json(ProviderView { reachable: Some(error.is_none()), error, ..view(&provider).await }))
}
