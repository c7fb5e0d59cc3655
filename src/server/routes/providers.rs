//! Routes that list the providers, ping one, and set a user's default.
//!
//! A ping is a very small call that checks whether a provider works.

use std::sync::Arc;

use actix_web::web::{Data, Json, Path, ReqData};
use actix_web::{get, post, put};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::conversations::Principal;
use crate::model::{AuditEntry, ModelChoice, TurnError, UserRole, now};
use crate::providers::{PingError, Provider};
use crate::server::Server;
use crate::server::body::Body;
use crate::server::error::{ApiError, ErrorKind};

/// How long admins are warned of a step that an agent took without asking, in milliseconds.
const UNASKED_WARNING_MS: u64 = 7 * 24 * 60 * 60 * 1000;

/// The providers that the caller may use.
#[derive(Serialize, ToSchema)]
pub struct ProviderList {
    /// The reachable providers come first. Otherwise the order is the configured one.
    providers: Vec<ProviderView>,
    /// One entry for each model, in the same order.
    choices: Vec<ModelChoice>,
    /// What your new conversations get. Null if that provider's models cannot be listed.
    default: Option<ModelChoice>,
}

/// One provider, with its models and health.
#[derive(Serialize, ToSchema)]
pub struct ProviderView {
    id: Arc<str>,
    /// The protocol. `sim` is a simulator, not a model.
    api: &'static str,
    /// Whether it is an agent, which takes actions and keeps a session.
    agent: bool,
    /// Whether an admin added it through the API, and so can remove it.
    added: bool,
    /// The last list that could be fetched, with the default model first.
    models: Vec<Arc<str>>,
    /// Whether it is an assistant: a provider and model under another name, with a prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    assistant: bool,
    /// Whether its latest use worked. Null before the first.
    reachable: Option<bool>,
    /// Why listing its models, or the ping, failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<TurnError>,
    /// In the list, for admins: the latest step of the last seven days that this agent took without asking.
    #[serde(skip_serializing_if = "Option::is_none")]
    unasked: Option<AuditEntry>,
}

/// Describes `provider`, fetching its models if need be. Only [`list`] fills in `unasked`.
async fn view(provider: &Arc<Provider>) -> ProviderView {
    let listing = provider.models().await;
    ProviderView {
        id: provider.id.clone(),
        api: provider.api,
        agent: provider.is_agent(),
        added: provider.added,
        assistant: provider.is_assistant(),
        models: listing.models.to_vec(),
        reachable: provider.reachable(),
        error: listing.error,
        unasked: None,
    }
}

/// List the providers that you may use, and their models
#[utoipa::path(operation_id = "listProviders", responses((status = 200, description = "Every provider", body = ProviderList)))]
#[get("/api/providers")]
pub async fn list(server: Data<Server>, principal: ReqData<Principal>) -> Json<ProviderList> {
    let all = server.providers.catalog.all();
    let usable = all.iter().filter(|provider| server.providers.may_use(&principal.user, provider));
    let mut providers = join_all(usable.map(view)).await;
    if server.accounts.users.person(&principal.user).is_some_and(|person| person.role == UserRole::Admin) {
        let since = now().saturating_sub(UNASKED_WARNING_MS);
        for agent in providers.iter_mut().filter(|provider| provider.agent) {
            // A store error only hides the warning. The list is useful without it, and the audit log has the entry.
            agent.unasked = server.store.last_unasked(&agent.id, since).await.unwrap_or_default();
        }
    }
    // `false` sorts first, so the reachable providers lead. The sort is stable.
    providers.sort_by_key(|provider| provider.reachable != Some(true));
    let mut choices = Vec::new();
    for provider in &providers {
        for model in &provider.models {
            choices.push(ModelChoice { provider: provider.id.clone(), model: model.clone() });
        }
    }
    let default = server.providers.default_to_show(&principal.user).await.ok();
    Json(ProviderList { providers, choices, default })
}

/// The provider and model for the caller's new conversations.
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
    principal: ReqData<Principal>,
    Body(new): Body<NewDefault>,
) -> Result<Json<ModelChoice>, ApiError> {
    let choice = server.providers.choose(&principal.user, &new.provider, new.model.as_deref()).await?;
    server.providers.set_default(&principal.user, choice.clone()).await?;
    Ok(Json(choice))
}

/// Ask a provider's default model for at most 16 tokens
#[utoipa::path(operation_id = "pingProvider", params(("provider" = String, Path)), responses(
    (status = 200, description = "The provider, with `error` if it did not answer", body = ProviderView),
))]
#[post("/api/providers/{provider}/ping")]
pub async fn ping(
    server: Data<Server>,
    principal: ReqData<Principal>,
    id: Path<String>,
) -> Result<Json<ProviderView>, ApiError> {
    let provider =
        server.providers.catalog.get(&id).map_err(|error| ApiError::not_found(error.to_string()))?;
    let result = server.providers.ping(&principal.user, &provider).await;
    let error = match result {
        Ok(()) => {
            // A provider that works becomes the person's default, unless they have settled on one.
            server.providers.adopt_pinged_provider(&principal.user, &id).await?;
            None
        }
        Err(PingError::Failed(error)) => Some(error),
        Err(PingError::NotAdmitted(error)) => return Err(error.into()),
        Err(busy @ PingError::Busy) => return Err(ApiError::new(ErrorKind::RateLimit, busy.to_string())),
    };
    Ok(Json(ProviderView { reachable: Some(error.is_none()), error, ..view(&provider).await }))
}
