//! OpenAI's chat completions protocol, as the many compatible servers speak it.
//!
//! `Text`, `TextOrList`, `Object` and `List` are lenient field types: each reads a JSON value of the wrong
//! type as if the field were missing.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::chunk_template::ChunkTemplate;
use super::content::Content;
use super::output::Output;
use super::params::{BudgetField, IfRejected, RequestParams};
use super::protocol::{DecodeError, Decoder, LlmProtocol};
use super::reasoning_details::{PendingDetails, ReasoningDetail};
use super::think::ThinkSplitter;
use super::usage::ChatUsage;
use crate::model::{Channel, HistoryMessage, Part, ProviderRequest, Role, Signature, Stop, TurnErrorKind};
use crate::protocols::error::ProviderError;
use crate::protocols::json::is_error;
use crate::protocols::lenient::{List, Object, Text, TextOrList};

/// The protocol that `api = "chat"` selects.
pub struct Chat;

impl LlmProtocol for Chat {
    type Decoder = ChatDecoder;

    const ROUTE: &'static str = "/chat/completions";
    const IS_CHAT_COMPLETIONS: bool = true;

    fn default_params() -> RequestParams {
        // OpenAI's reasoning models demand the newer name, which not every other server knows.
        // The field that limits the output tokens, and what to do if the provider does not know it.
        let budget =
            BudgetField { name: "max_tokens", if_rejected: IfRejected::Rename("max_completion_tokens") };
        RequestParams::new(budget, [("stream_options", json!({"include_usage": true}))])
    }

    fn prompt_fields(request: &ProviderRequest, _: &RequestParams) -> impl Serialize {
        let system = request.system.as_deref().map(|content| ChatMessage::System { content });
        let history = request.history.iter().map(ChatMessage::new);
        ChatPrompt { messages: system.into_iter().chain(history).collect() }
    }
}

#[derive(Serialize)]
struct ChatPrompt<'a> {
    messages: Vec<ChatMessage<'a>>,
}

/// One entry of a request's `messages`.
#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum ChatMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        content: Content<'a>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        reasoning_details: Vec<&'a Value>,
    },
}

impl<'a> ChatMessage<'a> {
    fn new(message: &'a HistoryMessage) -> Self {
        if message.role == Role::User {
            return Self::User { content: Content::chat(message) };
        }
        // A signature is opaque data that a provider needs back in order to accept its earlier reasoning.
        let mut reasoning_details = Vec::new();
        for part in &message.parts {
            if let Part::Reasoning { signature: Some(signature), .. } = part
                && let Signature::Chat { details } = &**signature
            {
                reasoning_details.extend(details);
            }
        }
        Self::Assistant { content: Content::Plain(message.text()), reasoning_details }
    }
}

/// One event of a stream, or a whole response that was not streamed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Option<Choice>>>,
    usage: Option<Box<Object<ChatUsage>>>,
    x_groq: Option<Box<Object<GroqExtension>>>,
    error: Value,
}

/// Where Groq puts its usage.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GroqExtension {
    usage: Object<ChatUsage>,
}

/// One of the answers in a chunk. There are several only if `extra_body` sets `n`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    /// The whole answer, in a response that was not streamed.
    message: Option<Box<Delta>>,
    finish_reason: Text,
    usage: Option<Box<Object<ChatUsage>>>,
    error: Value,
}

/// What a choice adds to its answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: TextOrList<ContentPart>,
    /// The model's words when it declines to answer.
    refusal: Text,
    /// Reasoning, as DeepSeek and SGLang name it.
    reasoning_content: Text,
    /// Reasoning, as OpenRouter and Ollama name it.
    reasoning: Text,
    reasoning_details: List<ReasoningDetail>,
    /// Images that the model made, as OpenRouter sends them.
    images: List<ImagePart>,
}

/// One item of a `content` that is an array, as Mistral sends it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ContentPart {
    #[serde(rename = "type")]
    kind: Text,
    text: Text,
    thinking: TextOrList<ContentPart>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImagePart {
    image_url: Object<ImageUrl>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImageUrl {
    url: Text,
}

impl Chunk {
    /// The chunk's text, if the chunk says nothing else.
    fn only_text(&self) -> Option<&str> {
        let [Some(choice)] = self.choices.as_deref()? else { return None };
        let delta = choice.delta.as_ref()?;
        let has_nothing_else = self.usage.is_none()
            && self.x_groq.is_none()
            && self.error.is_null()
            && choice.is_first()
            && choice.message.is_none()
            && choice.finish_reason.is_empty()
            && choice.usage.is_none()
            && choice.error.is_null()
            && delta.refusal.is_empty()
            && delta.reasoning_content.is_empty()
            && delta.reasoning.is_empty()
            && delta.reasoning_details.is_empty()
            && delta.images.is_empty();
        if has_nothing_else { delta.content.text.non_empty() } else { None }
    }
}

impl Choice {
    fn is_first(&self) -> bool {
        self.index.unwrap_or(0) == 0
    }
}

/// Decodes the first choice of each chunk.
#[derive(Default)]
pub struct ChatDecoder {
    /// Separates a leading `<think>` block, which is reasoning, from the text.
    think: ThinkSplitter,
    /// Reads a chunk without parsing it, if only its text differs from the last parsed chunk.
    template: ChunkTemplate,
    /// Signed or encrypted reasoning, which is collected until the reasoning ends.
    reasoning_details: PendingDetails,
    /// Whether any text or image has arrived.
    has_content: bool,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, _: &str, data: &str, output: &mut Output) -> Result<bool, DecodeError> {
        if let Some(text) = self.template.extract(data) {
            self.write_text(&text, output);
            return Ok(true);
        }
        let chunk: Chunk = serde_json::from_str(data)?;
        if let Some(text) = chunk.only_text() {
            self.template.learn(data, r#""content":"#, text);
        }

        let mut has_error = is_error(&chunk.error);
        // Both `choices` and each of its items may be null.
        let first_choice = chunk.choices.into_iter().flatten().flatten().find(Choice::is_first);
        let has_choice = first_choice.is_some();
        if let Some(choice) = first_choice {
            has_error |= is_error(&choice.error);
            self.read_choice(choice, output);
        }
        if let Some(extension) = chunk.x_groq {
            output.count(extension.usage.to_usage());
        }
        if let Some(usage) = chunk.usage {
            output.count(usage.to_usage());
        }
        // `Reported` tells the caller to read this event as the provider's error. `Ok` says whether the
        // protocol has such an event.
        if has_error { Err(DecodeError::Reported) } else { Ok(has_choice) }
    }

    fn whole(&mut self, body: &str, output: &mut Output) -> Result<bool, DecodeError> {
        self.event("", body, output)
    }

    fn finish(&mut self, output: &mut Output) {
        self.think.finish(&mut |channel, text| output.write(channel, text));
        self.reasoning_details.flush(output);
    }
}

impl ChatDecoder {
    fn read_choice(&mut self, choice: Choice, output: &mut Output) {
        if let Some(delta) = choice.delta {
            self.read_delta(delta, output);
        }
        // Perplexity repeats the whole `message` beside its deltas, so `message` is read only if the deltas
        // had no content.
        if let Some(message) = choice.message
            && !self.has_content
        {
            self.read_delta(*message, output);
        }
        if let Some(usage) = choice.usage {
            output.count(usage.to_usage());
        }
        // Some servers follow the real reason with a plain `stop` on their usage chunk, which must not win.
        if let Some(reason) = choice.finish_reason.non_empty()
            && matches!(output.end, None | Some(Ok(Stop::Done)))
        {
            output.end = Some(read_finish_reason(reason));
        }
    }

    fn read_delta(&mut self, delta: Delta, output: &mut Output) {
        // One delta may carry the same reasoning under several names, so only the first is used.
        if let Some(reasoning) = delta.reasoning_content.non_empty().or(delta.reasoning.non_empty()) {
            output.write(Channel::Reasoning, reasoning);
        } else {
            for reasoning in delta.reasoning_details.iter().filter_map(ReasoningDetail::readable) {
                output.write(Channel::Reasoning, reasoning);
            }
        }
        for fragment in delta.reasoning_details.0 {
            self.reasoning_details.push(fragment, output);
        }

        let content = delta.content;
        self.has_content |= !content.text.is_empty() || !content.items.is_empty() || !delta.images.is_empty();
        for part in content.items.iter() {
            match &*part.kind {
                "thinking" => {
                    output.write(Channel::Reasoning, &part.thinking.text);
                    for inner in part.thinking.items.iter() {
                        output.write(Channel::Reasoning, &inner.text);
                    }
                }
                "text" | "" => self.write_text(&part.text, output),
                _ => {}
            }
        }
        self.write_text(&content.text, output);
        self.write_text(&delta.refusal, output);
        for image in delta.images.iter() {
            self.reasoning_details.flush(output);
            output.image(&image.image_url.url);
        }
    }

    /// Writes answer text. This protocol has no event for the end of reasoning, so the text marks it.
    fn write_text(&mut self, text: &str, output: &mut Output) {
        if !text.is_empty() {
            self.reasoning_details.flush(output);
            self.think.push(text, &mut |channel, text| output.write(channel, text));
        }
    }
}

fn read_finish_reason(reason: &str) -> Result<Stop, ProviderError> {
    match reason {
        "length" => Ok(Stop::Length),
        "model_context_window_exceeded" => Ok(Stop::Window),
        "content_filter" | "sensitive" => Err(ProviderError::filtered()),
        "error" | "network_error" | "abort" => {
            let message = format!("The provider ended its answer with `{reason}`");
            Err(ProviderError::new(TurnErrorKind::Upstream, message))
        }
        _ => Ok(Stop::Done),
    }
}
