//! Anthropic's Messages API.
//!
//! A *signature* is opaque data that comes with a model's reasoning. The provider needs it in order to accept
//! that reasoning in a later request.
//!
//! `Text`, `Count`, `Object` and `List` are lenient field types: each reads a JSON value of the wrong type as
//! if the field were missing. `present` makes a field `Some` whenever its key is there.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::content::Content;
use super::output::Output;
use super::params::{BudgetField, CACHE_CONTROL, IfRejected, RequestParams};
use super::protocol::{DecodeError, Decoder, LlmProtocol};
use crate::model::{Channel, Part, ProviderRequest, Role, Signature, Stop, Usage, embedded};
use crate::protocols::endpoint::Versioned;
use crate::protocols::error::ProviderError;
use crate::protocols::json::is_error;
use crate::protocols::lenient::{Count, List, Object, Text, present};

/// The protocol that `api = "anthropic"` selects.
pub struct Anthropic;

impl LlmProtocol for Anthropic {
    type Decoder = AnthropicDecoder;

    const ROUTE: &'static str = "/messages";
    // `/v1` is added to a base URL unless its last segment is already a version.
    const VERSIONED: Versioned = Versioned::LastSegment;
    /// This is the version that compatible servers copied. Later versions reject `temperature`.
    const HEADERS: &'static [(&'static str, &'static str)] = &[("anthropic-version", "2023-06-01")];
    const KEY_HEADER: Option<&'static str> = Some("x-api-key");

    fn default_params() -> RequestParams {
        // The field that limits the output tokens, and what to do if the provider does not know it.
        let budget = BudgetField { name: "max_tokens", if_rejected: IfRejected::Fail };
        RequestParams { cache_marks: true, ..RequestParams::new(budget, []) }
    }

    fn prompt_fields(request: &ProviderRequest, params: &RequestParams) -> impl Serialize {
        let mut system = request.system.as_deref().map(|text| Content::Plain(text.into()));
        let mut messages = Vec::with_capacity(request.history.len());
        for message in &request.history {
            let content = Content::new(&message.parts, write_block);
            messages.push(AnthropicMessage { role: message.role, content });
        }
        // Anthropic caches a prompt only up to a `cache_control` mark, so the system prompt and the last
        // message get one.
        if params.cache_marks {
            if let Some(system) = &mut system {
                add_cache_mark(system);
            }
            if let Some(last) = messages.last_mut() {
                add_cache_mark(&mut last.content);
            }
        }
        AnthropicPrompt { system, messages }
    }
}

#[derive(Serialize)]
struct AnthropicPrompt<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<Content<'a>>,
    messages: Vec<AnthropicMessage<'a>>,
}

#[derive(Serialize)]
struct AnthropicMessage<'a> {
    role: Role,
    content: Content<'a>,
}

/// Writes one part as a content block, or gives `None` for a part that is not sent.
fn write_block(part: &Part) -> Option<Value> {
    match part {
        Part::Text { text } => Some(json!({"type": "text", "text": text})),
        Part::Image { url } => {
            // `embedded` splits a `data:` URL, and gives `None` for a link.
            let source = match embedded(url) {
                Some((media_type, data)) => json!({"type": "base64", "media_type": media_type, "data": data}),
                None => json!({"type": "url", "url": url}),
            };
            Some(json!({"type": "image", "source": source}))
        }
        Part::Reasoning { text, signature } => match signature.as_deref()? {
            Signature::Anthropic { signature } => {
                Some(json!({"type": "thinking", "thinking": text, "signature": signature}))
            }
            Signature::AnthropicRedacted { data } => Some(json!({"type": "redacted_thinking", "data": data})),
            Signature::Responses { .. } | Signature::Chat { .. } => None,
        },
        Part::Tool(_) | Part::Notice { .. } => None,
    }
}

/// Marks the end of `content` as a point up to which the prompt may be cached. Only a block can carry a mark.
fn add_cache_mark(content: &mut Content) {
    if let Content::Plain(text) = content {
        *content = Content::Blocks(vec![json!({"type": "text", "text": text})]);
    }
    if let Content::Blocks(blocks) = content
        && let Some(last) = blocks.last_mut()
    {
        last[CACHE_CONTROL] = json!({"type": "ephemeral"});
    }
}

/// One event of a stream. Which fields are set depends on its kind.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamEvent {
    #[serde(rename = "type")]
    kind: Text,
    delta: Object<Delta>,
    content_block: Object<ContentBlock>,
    message: Object<ResponseMessage>,
    usage: Object<AnthropicUsage>,
    error: Value,
}

/// What a `content_block_delta` adds to the open block, or a `message_delta` to the message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    #[serde(rename = "type")]
    kind: Text,
    text: Text,
    thinking: Text,
    signature: Text,
    stop_reason: Text,
}

/// A whole content block, or in a stream the start of one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ContentBlock {
    #[serde(rename = "type")]
    kind: Text,
    text: Text,
    thinking: Text,
    signature: Text,
    /// The encrypted reasoning of a `redacted_thinking` block.
    data: Text,
}

/// A response that was not streamed, or the empty message that opens a stream.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseMessage {
    #[serde(deserialize_with = "present")]
    content: Option<List<ContentBlock>>,
    stop_reason: Text,
    usage: Object<AnthropicUsage>,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AnthropicUsage {
    /// Only the input that was neither read from the cache nor written to it.
    input_tokens: Count,
    cache_creation_input_tokens: Count,
    cache_read_input_tokens: Count,
    output_tokens: Count,
}

/// Decodes content blocks, which arrive one after another.
#[derive(Default)]
pub struct AnthropicDecoder {
    /// The signature so far of the open `thinking` block.
    signature: String,
    // Input tokens come as three counts. Each is a running total, which a later event may update or omit.
    uncached_tokens: Option<u64>,
    cache_written_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
}

impl Decoder for AnthropicDecoder {
    fn event(&mut self, name: &str, data: &str, output: &mut Output) -> Result<bool, DecodeError> {
        let event: StreamEvent = serde_json::from_str(data)?;
        let kind = event.kind.non_empty().unwrap_or(name);
        if kind == "error" || is_error(&event.error) {
            // `Reported` tells the caller to read this event as the provider's error. `Ok` says whether the
            // protocol has such an event.
            return Err(DecodeError::Reported);
        }
        match kind {
            "message_start" => self.count(&event.message.usage, output),
            "content_block_start" => self.start_block(&event.content_block, output),
            "content_block_delta" => match &*event.delta.kind {
                "text_delta" | "thinking_delta" | "" => {
                    output.write(Channel::Reasoning, &event.delta.thinking);
                    output.write(Channel::Text, &event.delta.text);
                }
                "signature_delta" => self.extend_signature(&event.delta.signature, output),
                _ => return Ok(false),
            },
            "content_block_stop" => self.end_block(output),
            "message_delta" => {
                self.end_block(output);
                self.count(&event.usage, output);
                read_stop_reason(&event.delta.stop_reason, output);
            }
            "message_stop" => output.terminated = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn whole(&mut self, body: &str, output: &mut Output) -> Result<bool, DecodeError> {
        let message: Object<ResponseMessage> = serde_json::from_str(body)?;
        for block in message.content.as_deref().unwrap_or_default() {
            self.start_block(block, output);
        }
        self.end_block(output);
        self.count(&message.usage, output);
        read_stop_reason(&message.stop_reason, output);
        Ok(message.content.is_some() && !is_error(&message.error))
    }
}

impl AnthropicDecoder {
    /// Ends the open block, if the server did not, and reads whatever the new one starts with.
    fn start_block(&mut self, block: &ContentBlock, output: &mut Output) {
        self.end_block(output);
        match &*block.kind {
            "text" => output.write(Channel::Text, &block.text),
            "thinking" => {
                output.write(Channel::Reasoning, &block.thinking);
                self.extend_signature(&block.signature, output);
            }
            "redacted_thinking" if !block.data.is_empty() => {
                output.signature(Signature::AnthropicRedacted { data: block.data.0.clone() });
            }
            _ => {}
        }
    }

    fn extend_signature(&mut self, fragment: &str, output: &mut Output) {
        output.add_size(fragment.len());
        self.signature.push_str(fragment);
    }

    /// Passes on the signature of the block that has ended. Compatible servers often send none.
    fn end_block(&mut self, output: &mut Output) {
        if !self.signature.is_empty() {
            output.signature(Signature::Anthropic { signature: std::mem::take(&mut self.signature) });
        }
    }

    /// Takes in an event's token counts, and reports the totals so far.
    fn count(&mut self, usage: &AnthropicUsage, output: &mut Output) {
        self.uncached_tokens = usage.input_tokens.0.or(self.uncached_tokens);
        self.cache_written_tokens = usage.cache_creation_input_tokens.0.or(self.cache_written_tokens);
        self.cache_read_tokens = usage.cache_read_input_tokens.0.or(self.cache_read_tokens);
        let input_parts = [self.uncached_tokens, self.cache_written_tokens, self.cache_read_tokens];
        output.count(Usage {
            input_tokens: input_parts.into_iter().flatten().reduce(u64::saturating_add),
            output_tokens: usage.output_tokens.0,
            cached_tokens: self.cache_read_tokens,
            ..Usage::default()
        });
    }
}

/// Records how the answer ended, unless `reason` is empty.
fn read_stop_reason(reason: &str, output: &mut Output) {
    let end = match reason {
        "" => return,
        "max_tokens" => Ok(Stop::Length),
        "model_context_window_exceeded" => Ok(Stop::Window),
        "refusal" => Err(ProviderError::filtered()),
        _ => Ok(Stop::Done),
    };
    output.end = Some(end);
}
