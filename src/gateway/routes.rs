//! The gateway's two routes.
//!
//! A model's full name is `PROVIDER/MODEL`. `PROVIDER` alone stands for that provider's default model.

use actix_web::web::{Data, Json, ReqData};
use actix_web::{HttpResponse, get, post};
use futures_util::future::join_all;
use serde_json::{Value, json};
use utoipa_actix_web::service_config::ServiceConfig;

use super::admission::Target;
use super::fields::field;
use super::reply::GatewayReply;
use super::{agent, passthrough, request, translated};
use crate::conversations::Principal;
use crate::protocols::Fields;
use crate::providers::{CallSource, ChoiceError, DefaultError};
use crate::server::Server;
use crate::server::body::Body;
use crate::server::detach::to_the_end;
use crate::server::error::{ApiError, ErrorKind};

/// Adds the gateway's routes to the server.
pub fn routes(config: &mut ServiceConfig) {
    config.service(complete).service(models);
}

/// Ask any provider, in OpenAI's shape. `model` is `PROVIDER/MODEL`, or `PROVIDER` for its first
#[utoipa::path(operation_id = "chatCompletion", request_body = Object, responses(
    (status = 200, description = "A chat completion, or with `stream` its chunks", body = Object),
))]
#[post("/v1/chat/completions")]
async fn complete(
    server: Data<Server>,
    caller: ReqData<Principal>,
    Body(fields): Body<Fields>,
) -> Result<HttpResponse, ApiError> {
    let Some(full_name) = field::<String>(&fields, "model")? else {
        return Err(ApiError::invalid("name a `model`. GET /v1/models lists them"));
    };
    let target = find_target(server, caller.into_inner(), &full_name).await?;
    let is_streamed = field(&fields, "stream")?.unwrap_or(false);
    // A provider that speaks chat completions itself gets the request unchanged.
    if target.provider.backend.passthrough().is_some() {
        return if is_streamed {
            passthrough::stream(target, fields).await
        } else {
            passthrough::complete(target, fields).await
        };
    }

    let translation = request::translate(&fields, &target)?;
    let reply = GatewayReply::new(full_name);
    let events = if target.provider.is_agent() {
        // Starting writes to the store, so it runs as a task of its own, which goes on if the caller hangs up.
        to_the_end(agent::start(target, translation.request)).await?
    } else {
        translated::start(target, translation.request, translation.max_tokens).await?
    };
    if is_streamed {
        reply.stream(events, translation.stream_options).await
    } else {
        reply.whole(events).await
    }
}

/// Finds the provider and model that `full_name` stands for, and checks that the caller may use them.
async fn find_target(server: Data<Server>, caller: Principal, full_name: &str) -> Result<Target, ApiError> {
    let (provider, model) = match full_name.split_once('/') {
        Some((provider, model)) => (provider, Some(model)),
        None => (full_name, None),
    };
    let chosen = server.providers.choose(&caller.user, provider, model).await;
    // `DefaultError` is any failure of `choose`. `Unlisted` means that no model was named and the provider's list of
    // models could not be fetched. That is the provider's failure, so it is recorded as a failed call.
    if let Err(DefaultError::Choice(ChoiceError::Unlisted(id, error))) = &chosen {
        let provider = server.providers.catalog.get(id)?;
        server.providers.record_failed_call(&caller.user, provider, CallSource::Gateway, error).await;
    }
    let choice = match chosen.map_err(ApiError::from) {
        // OpenAI's API reports an unknown model as a 404 with this error code.
        Err(error) if error.kind == ErrorKind::BadRequest => {
            return Err(ApiError::not_found(error.to_string()).coded("model_not_found"));
        }
        other => other?,
    };
    let provider = server.providers.catalog.get(provider)?;
    if provider.is_assistant() {
        return Err(ApiError::invalid(
            "this is an assistant, and here the caller owns the prompt. Name its provider",
        ));
    }
    Ok(Target { server, caller, provider, model: choice.model })
}

/// List the models that you may use, in OpenAI's shape
#[utoipa::path(operation_id = "listModels", responses((status = 200, description = "Every model", body = Object)))]
#[get("/v1/models")]
async fn models(server: Data<Server>, caller: ReqData<Principal>) -> Json<Value> {
    let mut providers = server.providers.catalog.all().to_vec();
    providers.retain(|provider| !provider.is_assistant() && server.providers.may_use(&caller.user, provider));
    let listings = join_all(providers.iter().map(|provider| provider.models())).await;
    let mut entries = Vec::new();
    for (provider, listing) in providers.iter().zip(listings) {
        for model in listing.models.iter() {
            let id = format!("{}/{model}", provider.id);
            entries.push(json!({"id": id, "object": "model", "created": 0, "owned_by": provider.id}));
        }
    }
    Json(json!({"object": "list", "data": entries}))
}
