//! OpenAI's chat completions, for every backend. The caller owns the history and the parameters.
//!
//! A `chat` provider gets the request as it is. For the others it is translated, and whatever
//! cannot be is refused by name. Dropping a response cancels its call.

mod agent;
mod direct;
mod reply;
mod request;
mod translated;

use std::sync::Arc;

use actix_web::web::{Data, Json, ReqData};
use actix_web::{HttpResponse, get, post};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::task::task_tracker::TaskTrackerToken;
use utoipa_actix_web::service_config::ServiceConfig;

use crate::accounts::UsageReservation;
use crate::activity::CapacityPermit;
use crate::actors::CommandError;
use crate::protocols::{Fields, http};
use crate::providers::{Provider, ProviderPermit};
use crate::server::Server;
use crate::server::access::Caller;
use crate::server::body::Body;
use crate::server::detach::to_the_end;
use crate::server::error::{ApiError, ErrorKind};
use crate::server::routes::defaults;
use reply::stopped;

/// One call, once its provider is known.
struct Call {
    server: Data<Server>,
    caller: Caller,
    provider: Arc<Provider>,
    model: Arc<str>,
    streams: bool,
    /// The most tokens that the caller asks for, or 0.
    most_output: u64,
}

/// What a call holds while it runs.
struct Admitted {
    reservation: UsageReservation,
    http: http::Client,
    _place: ProviderPermit,
    _berth: CapacityPermit,
    _running: TaskTrackerToken,
}

impl Call {
    async fn admit(&self, size: usize) -> Result<Admitted, ApiError> {
        let server = &self.server;
        if server.activity.is_shutting_down() {
            return Err(CommandError::ShuttingDown.into());
        }
        let (capacity, provider) = (&server.activity.capacity, &self.provider);
        let _berth = capacity
            .has_room_for_turn(&provider.id)
            .then(|| capacity.turn(&provider.id))
            .ok_or(CommandError::Full)?;
        let (http, _running) = (provider.client_here()?, server.activity.turns.token());
        let mut reservation = server
            .providers
            .admit(&self.caller.user, &self.provider.id, &self.model, || (size, self.most_output))
            .await?;
        let waiting = self.caller.credential.revoked.run_until_cancelled(self.provider.admit(
            &server.store,
            &self.caller.user,
            drop,
        ));
        let _place = waiting.await.ok_or_else(stopped)?;
        reservation.sending(size);
        Ok(Admitted { reservation, http, _place, _berth, _running })
    }
}

/// Ask any provider, in OpenAI's shape. `model` is `PROVIDER/MODEL`, or `PROVIDER` for its first
#[utoipa::path(operation_id = "chatCompletion", request_body = Object, responses(
    (status = 200, description = "A chat completion, or with `stream` its chunks", body = Object),
))]
#[post("/v1/chat/completions")]
pub async fn complete(
    server: Data<Server>,
    caller: ReqData<Caller>,
    Body(fields): Body<Fields>,
) -> Result<HttpResponse, ApiError> {
    let caller = caller.into_inner();
    let named: String = field(&fields, "model")?
        .ok_or_else(|| ApiError::invalid("name a `model`. GET /v1/models lists them"))?;
    let (provider, model) =
        named.split_once('/').map_or((&*named, None), |(provider, model)| (provider, Some(model)));
    let unknown = |error: ApiError| match error.kind {
        ErrorKind::BadRequest => ApiError::not_found(error.to_string()).coded("model_not_found"),
        _ => error,
    };
    let model = defaults::choose(&server, &caller.user, provider, model).await.map_err(unknown)?.model;
    let (provider, streams) =
        (server.providers.catalog.get(provider)?, field(&fields, "stream")?.unwrap_or(false));
    if provider.prompt.is_some() {
        return Err(ApiError::invalid(
            "this is an assistant, and here the caller owns the prompt. Name its provider",
        ));
    }
    let count =
        |name| field::<f64>(&fields, name).map(|count| count.unwrap_or(0.0).min(u32::MAX.into()) as u64);
    let most_output = count("max_tokens")?.max(count("max_completion_tokens")?) * count("n")?.clamp(1, 1024);
    let call = Call { server: server.clone(), caller, provider, model, streams, most_output };
    if call.provider.backend.passthrough().is_some() {
        return direct::pass(call, fields).await;
    }
    let asked = request::read(&fields, &call)?;
    let reply = reply::Reply::new(named, streams, asked.wants_usage);
    match call.provider.backend.agent() {
        Some(_) => reply.send(to_the_end(agent::ask(call, asked.request)).await?).await,
        None => reply.send(translated::ask(call, asked.request, asked.ceiling).await?).await,
    }
}

/// List the models that you may use, in OpenAI's shape
#[utoipa::path(operation_id = "listModels", responses((status = 200, description = "Every model", body = Object)))]
#[get("/v1/models")]
pub async fn models(server: Data<Server>, caller: ReqData<Caller>) -> Json<Value> {
    let list = async |provider: &Arc<Provider>| -> Vec<_> {
        let entry = |model| json!({"id": format!("{}/{model}", provider.id), "object": "model", "created": 0, "owned_by": provider.id});
        provider.models().await.unwrap_or_default().iter().map(entry).collect()
    };
    let all = server.providers.catalog.all();
    let usable = all
        .iter()
        .filter(|provider| provider.prompt.is_none() && server.providers.may_use(&caller.user, provider));
    Json(json!({"object": "list", "data": join_all(usable.map(list)).await.concat()}))
}

/// Adds the gateway's routes to the server.
pub fn routes(config: &mut ServiceConfig) {
    config.service(complete).service(models);
}

/// Null is the same as absent.
fn field<T: DeserializeOwned>(fields: &Fields, name: &str) -> Result<Option<T>, ApiError> {
    let parsed = fields.get(name).map_or(Ok(None), |raw| serde_json::from_str(raw.get()));
    parsed.map_err(|error| {
        ApiError::invalid(format!("`{name}`: {}", crate::model::shorten(&error.to_string(), 300)))
    })
}
