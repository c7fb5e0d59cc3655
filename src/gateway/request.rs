//! A chat completion request, for a provider that speaks something else.

use serde_json::{Map, Value};

use super::{Call, field};
use crate::model::{HistoryMessage, ProviderRequest, Role, shorten};
use crate::protocols::Fields;
use crate::protocols::json::{items, text};
use crate::server::error::ApiError;
use crate::turn::{is_taken, read_image};

pub struct Asked {
    pub request: ProviderRequest,
    pub ceiling: Option<u32>,
    pub wants_usage: bool,
}

pub fn read(fields: &Fields, call: &Call) -> Result<Asked, ApiError> {
    let refuse = |what: &str| {
        let message = format!(
            "`{}` cannot be honoured by {}, whose api is `{}`. Leave it out",
            shorten(what, 100),
            call.provider.id,
            call.provider.api
        );
        ApiError::invalid(message).coded("unsupported_parameter")
    };
    let capabilities = call.provider.backend.capabilities();
    let (mut request, mut ceiling) =
        (ProviderRequest { model: call.model.clone(), ..ProviderRequest::default() }, None);
    for (name, raw) in fields {
        match (name.as_str(), raw.get()) {
            // `user` asks nothing of the model, and the rest are what it does anyway.
            ("model" | "messages" | "stream" | "stream_options" | "user", _) | (_, "null") | ("n", "1") => {}
            ("store" | "logprobs", "false")
            | ("tools", "[]")
            | ("presence_penalty" | "frequency_penalty", "0" | "0.0") => {}
            ("max_tokens" | "max_completion_tokens", _) if !capabilities.is_agent => {
                ceiling = field::<std::num::NonZeroU32>(fields, name)?.map(Into::into)
            }
            ("temperature" | "top_p", _) if !capabilities.is_agent => {
                request.sampling.extend(field::<f64>(fields, name)?.map(|value| (name.clone(), value.into())))
            }
            _ => return Err(refuse(name)),
        }
    }

    for message in field::<Vec<Map<String, Value>>>(fields, "messages")?.unwrap_or_default() {
        let is_other = |(name, value): &(&String, &Value)| {
            !matches!(name.as_str(), "role" | "content" | "reasoning_content")
                && !value.is_null()
                && **value != Value::Array(Vec::new())
        };
        if let Some((name, _)) = message.iter().find(is_other) {
            return Err(refuse(&format!("messages[].{name}")));
        }
        let message = Value::Object(message);
        let (mut words, mut images) = (Vec::from_iter(message["content"].as_str()), Vec::new());
        for part in items(&message["content"]) {
            match (text(&part["type"]), text(&message["role"])) {
                ("text", _) => words.push(text(&part["text"])),
                ("image_url", "user") => {
                    let image = read_image(text(&part["image_url"]["url"]))
                        .ok()
                        .filter(|image| is_taken(image, &capabilities));
                    images.push(image.ok_or_else(|| refuse("this image_url"))?.content());
                }
                (other, _) => return Err(refuse(&format!("content of type {other}"))),
            }
        }
        let words = words.join("\n\n");
        let role = match text(&message["role"]) {
            "system" | "developer" if request.history.is_empty() => {
                let all =
                    request.system.as_deref().into_iter().chain([&*words]).collect::<Vec<_>>().join("\n\n");
                request.system = (!all.is_empty()).then(|| all.into());
                continue;
            }
            "user" => Role::User,
            "assistant" => Role::Assistant,
            other => return Err(refuse(&format!("a message with the role {other} in this place"))),
        };
        request.history.push(HistoryMessage { role, text: words.into(), images });
    }
    if request.history.last().is_none_or(|last| last.role != Role::User) {
        return Err(ApiError::invalid("`messages` must end with one from the user"));
    }
    let wants_usage =
        field::<Value>(fields, "stream_options")?.is_some_and(|options| options["include_usage"] == true);
    Ok(Asked { request, ceiling, wants_usage })
}
