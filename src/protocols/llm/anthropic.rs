//! Anthropic's Messages API.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::content::Content;
use super::params::{BudgetField, IfRefused, RequestParams};
use super::reader::{DecodeError, Decoder, Reply};
use super::stream::Wire;
use crate::model::{Channel, ProviderRequest, Role, Stop, Usage, embedded};
use crate::protocols::endpoint::Versioned;
use crate::protocols::error::ProviderError;
use crate::protocols::json::{is_error, items, text};

pub struct Anthropic;

#[derive(Serialize)]
struct Transcript<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<Content<'a>>,
    messages: Vec<HistoryMessage<'a>>,
}

#[derive(Serialize)]
struct HistoryMessage<'a> {
    role: Role,
    content: Content<'a>,
}

impl Wire for Anthropic {
    type Decoder = AnthropicDecoder;

    const ROUTE: &'static str = "/messages";
    const VERSIONED: Versioned = Versioned::LastSegment;
    /// The version that compatible servers copied. Later ones refuse `temperature`.
    const HEADERS: &'static [(&'static str, &'static str)] = &[("anthropic-version", "2023-06-01")];
    const KEY_HEADER: Option<&'static str> = Some("x-api-key");

    fn terms() -> RequestParams {
        let budget = BudgetField { name: "max_tokens", if_refused: IfRefused::Fail };
        RequestParams { cache_marks: true, ..RequestParams::new(budget, []) }
    }

    /// Nothing is cached without a mark, so the system prompt and the last message get one.
    fn transcript(request: &ProviderRequest, terms: &RequestParams) -> impl Serialize {
        let mut messages: Vec<_> = request
            .history
            .iter()
            .map(|entry| HistoryMessage { role: entry.role, content: Content::new(entry, "text", image) })
            .collect();
        let mut system = request.system.as_deref().map(Content::Plain);
        if terms.cache_marks {
            system.iter_mut().chain(messages.last_mut().map(|last| &mut last.content)).for_each(mark);
        }
        Transcript { system, messages }
    }
}

fn image(url: &str) -> Value {
    let source = match embedded(url) {
        Some((media_type, data)) => json!({"type": "base64", "media_type": media_type, "data": data}),
        None => json!({"type": "url", "url": url}),
    };
    json!({"type": "image", "source": source})
}

fn mark(content: &mut Content) {
    if let Content::Plain(text) = content {
        *content = Content::Parts(vec![json!({"type": "text", "text": text})]);
    }
    if let Content::Parts(parts) = content
        && let Some(last) = parts.last_mut()
    {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Event {
    r#type: Value,
    delta: Value,
    content_block: Value,
    message: Value,
    usage: Value,
    error: Value,
}

/// Anthropic counts input in three parts, each a running total of its own.
#[derive(Default)]
pub struct AnthropicDecoder {
    fresh: Option<u64>,
    cache_written: Option<u64>,
    cache_read: Option<u64>,
}

impl Decoder for AnthropicDecoder {
    fn event(&mut self, name: &str, data: &str, reply: &mut Reply) -> Result<bool, DecodeError> {
        let event: Event = serde_json::from_str(data)?;
        let delta = &event.delta;
        match event.r#type.as_str().unwrap_or(name) {
            "error" => return Err(DecodeError::Reported),
            _ if is_error(&event.error) => return Err(DecodeError::Reported),
            "content_block_delta" if matches!(text(&delta["type"]), "text_delta" | "thinking_delta" | "") => {
                reply.write(Channel::Reasoning, text(&delta["thinking"]));
                reply.write(Channel::Text, text(&delta["text"]));
            }
            "content_block_start" => block(&event.content_block, reply),
            "message_start" => self.count(&event.message["usage"], reply),
            "message_delta" => {
                self.count(&event.usage, reply);
                stop(&delta["stop_reason"], reply);
            }
            "message_stop" => reply.terminated = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn whole(&mut self, body: &str, reply: &mut Reply) -> Result<bool, DecodeError> {
        let message: Value = serde_json::from_str(body)?;
        items(&message["content"]).iter().for_each(|content| block(content, reply));
        self.count(&message["usage"], reply);
        stop(&message["stop_reason"], reply);
        Ok(message.get("content").is_some() && !is_error(&message["error"]))
    }
}

impl AnthropicDecoder {
    fn count(&mut self, usage: &Value, reply: &mut Reply) {
        self.fresh = usage["input_tokens"].as_u64().or(self.fresh);
        self.cache_written = usage["cache_creation_input_tokens"].as_u64().or(self.cache_written);
        self.cache_read = usage["cache_read_input_tokens"].as_u64().or(self.cache_read);
        let input = [self.fresh, self.cache_written, self.cache_read].into_iter().flatten();
        reply.count(Usage {
            input_tokens: input.reduce(u64::saturating_add),
            output_tokens: usage["output_tokens"].as_u64(),
            cached_tokens: self.cache_read,
            ..Usage::default()
        });
    }
}

fn block(block: &Value, reply: &mut Reply) {
    match text(&block["type"]) {
        "text" => reply.write(Channel::Text, text(&block["text"])),
        "thinking" => reply.write(Channel::Reasoning, text(&block["thinking"])),
        _ => {}
    }
}

fn stop(reason: &Value, reply: &mut Reply) {
    reply.end = Some(match text(reason) {
        "" => return,
        "max_tokens" => Ok(Stop::Length),
        "model_context_window_exceeded" => Ok(Stop::Window),
        "refusal" => Err(ProviderError::filtered()),
        _ => Ok(Stop::Done),
    });
}
