//! Translates a chat completion request for a provider that speaks another protocol.
//!
//! Nothing is dropped in silence. A parameter or a kind of content that has no translation is refused, with an error
//! that names it.

use std::num::NonZeroU32;

use serde_json::{Map, Value};

use super::admission::Target;
use super::fields::field;
use super::reply::StreamOptions;
use crate::model::{HistoryMessage, ProviderRequest, Role, shorten};
use crate::protocols::Fields;
use crate::protocols::json::{items, text};
use crate::providers::Provider;
use crate::server::error::ApiError;
use crate::turn::{is_image_supported, read_image};

/// The most characters of the caller's own text that an error repeats.
const MAX_QUOTED_LENGTH: usize = 100;

/// A caller's request, in the form that every protocol takes.
pub struct Translation {
    pub request: ProviderRequest,
    pub max_tokens: Option<u32>,
    pub stream_options: StreamOptions,
}

/// Translates the top-level `fields` of a caller's request for the provider of `target`.
pub fn translate(fields: &Fields, target: &Target) -> Result<Translation, ApiError> {
    let provider = &*target.provider;
    let mut request = ProviderRequest { model: target.model.clone(), ..ProviderRequest::default() };
    let mut max_tokens = None;
    for (name, value) in fields {
        match name.as_str() {
            _ if can_be_ignored(name, value.get()) => {}
            // The route reads `model` and `stream`, and the other two are read below.
            "model" | "messages" | "stream" | "stream_options" => {}
            "max_tokens" | "max_completion_tokens" if !provider.is_agent() => {
                max_tokens = field(fields, name)?.map(NonZeroU32::get);
            }
            "temperature" | "top_p" if !provider.is_agent() => {
                if let Some(number) = field::<f64>(fields, name)? {
                    // `sampling` holds the parameters that steer how the model picks its tokens.
                    request.sampling.insert(name.clone(), number.into());
                }
            }
            _ => return Err(unsupported(name, provider)),
        }
    }

    for message in field::<Vec<Map<String, Value>>>(fields, "messages")?.unwrap_or_default() {
        add_message(&mut request, message, provider)?;
    }
    if request.history.last().is_none_or(|last| last.role != Role::User) {
        return Err(ApiError::invalid("`messages` must end with one from the user"));
    }
    let options = field::<Value>(fields, "stream_options")?.unwrap_or_default();
    let stream_options = StreamOptions { include_usage: options["include_usage"] == true };
    Ok(Translation { request, max_tokens, stream_options })
}

/// Whether a parameter can be ignored: it has no effect on the model, or this JSON value is its default.
fn can_be_ignored(name: &str, json: &str) -> bool {
    match name {
        _ if json == "null" => true,
        "user" => true,
        "n" => json == "1",
        "store" | "logprobs" => json == "false",
        "tools" => json == "[]",
        "presence_penalty" | "frequency_penalty" => json == "0" || json == "0.0",
        _ => false,
    }
}

/// Adds one entry of `messages` to the request's system prompt or history.
fn add_message(
    request: &mut ProviderRequest,
    message: Map<String, Value>,
    provider: &Provider,
) -> Result<(), ApiError> {
    for (name, value) in &message {
        let is_known = matches!(name.as_str(), "role" | "content" | "reasoning_content");
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        if !is_known && !is_empty {
            return Err(unsupported(&format!("messages[].{name}"), provider));
        }
    }
    let message = Value::Object(message);
    let role = text(&message["role"]);

    // The content is either one string or a list of parts. `items` is empty for anything but a list, and `text` is
    // empty for anything but a string.
    let mut texts = Vec::from_iter(message["content"].as_str());
    let mut images = Vec::new();
    for part in items(&message["content"]) {
        match text(&part["type"]) {
            "text" => texts.push(text(&part["text"])),
            "image_url" if role == "user" => match read_image(text(&part["image_url"]["url"])) {
                Ok(image) if is_image_supported(&image, &provider.backend.capabilities()) => {
                    images.push(image.content());
                }
                _ => return Err(unsupported("this image_url", provider)),
            },
            other => return Err(unsupported(&format!("content of type {other}"), provider)),
        }
    }
    let content = texts.join("\n\n");

    match role {
        "user" => request.history.push(HistoryMessage::with_images(Role::User, content.into(), images)),
        "assistant" => request.history.push(HistoryMessage::new(Role::Assistant, content.into())),
        "system" | "developer" if request.history.is_empty() => match &request.system {
            Some(earlier) => request.system = Some(format!("{earlier}\n\n{content}").into()),
            None if content.is_empty() => {}
            None => request.system = Some(content.into()),
        },
        other => {
            return Err(unsupported(&format!("a message with the role {other} in this place"), provider));
        }
    }
    Ok(())
}

/// The error for a part of the request that has no translation.
fn unsupported(what: &str, provider: &Provider) -> ApiError {
    let Provider { id, api, .. } = provider;
    let message = format!(
        "`{}` cannot be honoured by {id}, whose api is `{api}`. Leave it out",
        shorten(what, MAX_QUOTED_LENGTH)
    );
    ApiError::invalid(message).coded("unsupported_parameter")
}
