//! OpenAI's chat completions, as the many compatible servers speak it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::chunk_template::ChunkTemplate;
use super::content::Content;
use super::params::{BudgetField, IfRefused, RequestParams};
use super::reader::{DecodeError, Decoder, Reply};
use super::stream::Wire;
use super::think::ThinkSplitter;
use crate::model::{Channel, ProviderRequest, Role, Stop, TurnErrorKind, Usage};
use crate::protocols::error::ProviderError;
use crate::protocols::json::{is_error, items, text};

pub struct Chat;

#[derive(Serialize)]
struct Transcript<'a> {
    messages: Vec<HistoryMessage<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "role", content = "content", rename_all = "snake_case")]
enum HistoryMessage<'a> {
    System(&'a str),
    User(Content<'a>),
    Assistant(&'a str),
}

impl Wire for Chat {
    type Decoder = ChatDecoder;

    const ROUTE: &'static str = "/chat/completions";

    fn terms() -> RequestParams {
        // OpenAI's reasoning models demand the newer name, which not every other server knows.
        let budget =
            BudgetField { name: "max_tokens", if_refused: IfRefused::Rename("max_completion_tokens") };
        RequestParams::new(budget, [("stream_options", json!({"include_usage": true}))])
    }

    fn transcript(request: &ProviderRequest, _: &RequestParams) -> impl Serialize {
        let history = request.history.iter().map(|entry| match entry.role {
            Role::User => HistoryMessage::User(Content::chat(entry)),
            Role::Assistant => HistoryMessage::Assistant(&entry.text),
        });
        Transcript {
            messages: request
                .system
                .as_deref()
                .map(HistoryMessage::System)
                .into_iter()
                .chain(history)
                .collect(),
        }
    }
}

/// Leaves are `Value`s, since any of them may be missing, null or of an unexpected type.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Option<Choice>>>,
    usage: Value,
    x_groq: Value,
    error: Value,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    message: Option<Box<Delta>>,
    finish_reason: Value,
    usage: Value,
    error: Value,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Delta {
    content: Value,
    refusal: Value,
    reasoning_content: Value,
    reasoning: Value,
    reasoning_details: Value,
}

impl Chunk {
    fn only_text(&self) -> Option<&str> {
        let [
            Some(Choice {
                index: None | Some(0),
                delta: Some(delta),
                message: None,
                finish_reason,
                usage,
                error,
            }),
        ] = self.choices.as_deref()?
        else {
            return None;
        };
        let Delta { content, refusal, reasoning_content, reasoning, reasoning_details } = delta;
        let others = [
            &self.usage,
            &self.x_groq,
            &self.error,
            finish_reason,
            usage,
            error,
            refusal,
            reasoning_content,
            reasoning,
            reasoning_details,
        ];
        content.as_str().filter(|text| !text.is_empty() && others.into_iter().all(Value::is_null))
    }
}

#[derive(Default)]
pub struct ChatDecoder {
    think: ThinkSplitter,
    has_text: bool,
    chunk_template: ChunkTemplate,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, _: &str, data: &str, reply: &mut Reply) -> Result<bool, DecodeError> {
        if let Some(text) = self.chunk_template.fit(data) {
            self.think.push(&text, &mut |channel, text| reply.write(channel, text));
            return Ok(true);
        }
        let chunk: Chunk = serde_json::from_str(data)?;
        let mut choices = chunk.choices.iter().flatten().flatten();
        // With `n` in `extra_body` there are several answers, which must not be mixed.
        let choice = choices.find(|choice| choice.index.unwrap_or(0) == 0);
        if let Some(choice) = choice {
            self.choice(choice, reply);
        }
        count(&chunk.x_groq["usage"], reply);
        count(&chunk.usage, reply);
        if is_error(&chunk.error) || choice.is_some_and(|choice| is_error(&choice.error)) {
            return Err(DecodeError::Reported);
        }
        if let Some(text) = chunk.only_text() {
            self.chunk_template.take_from(data, r#""content":"#, text);
        }
        Ok(choice.is_some())
    }

    fn whole(&mut self, body: &str, reply: &mut Reply) -> Result<bool, DecodeError> {
        self.event("", body, reply)
    }

    fn finish(&mut self, reply: &mut Reply) {
        self.think.finish(&mut |channel, text| reply.write(channel, text));
    }
}

impl ChatDecoder {
    fn choice(&mut self, choice: &Choice, reply: &mut Reply) {
        choice.delta.iter().for_each(|delta| self.delta(delta, reply));
        // Perplexity repeats the whole `message` beside its deltas.
        if let Some(message) = choice.message.as_ref().filter(|_| !self.has_text) {
            self.delta(message, reply);
        }
        count(&choice.usage, reply);
        let end = match text(&choice.finish_reason) {
            "" => return,
            "length" => Ok(Stop::Length),
            "model_context_window_exceeded" => Ok(Stop::Window),
            "content_filter" | "sensitive" => Err(ProviderError::filtered()),
            reason @ ("error" | "network_error" | "abort") => Err(ProviderError::new(
                TurnErrorKind::Upstream,
                format!("The provider ended its answer with `{reason}`"),
            )),
            _ => Ok(Stop::Done),
        };
        // Some servers follow the real reason with a plain `stop` on their usage chunk.
        if matches!(reply.end, None | Some(Ok(Stop::Done))) {
            reply.end = Some(end);
        }
    }

    fn delta(&mut self, delta: &Delta, reply: &mut Reply) {
        // One delta may carry the same reasoning under several spellings.
        match [&delta.reasoning_content, &delta.reasoning].into_iter().map(text).find(|text| !text.is_empty())
        {
            Some(reasoning) => reply.write(Channel::Reasoning, reasoning),
            None => items(&delta.reasoning_details).iter().for_each(|detail| match text(&detail["type"]) {
                "reasoning.summary" => reply.write(Channel::Reasoning, text(&detail["summary"])),
                "reasoning.text" | "" => reply.write(Channel::Reasoning, text(&detail["text"])),
                _ => {}
            }),
        }
        self.has_text |= !text(&delta.content).is_empty() || !items(&delta.content).is_empty();
        let mut out = |channel, text: &str| reply.write(channel, text);
        for part in items(&delta.content) {
            match text(&part["type"]) {
                "thinking" => {
                    out(Channel::Reasoning, text(&part["thinking"]));
                    items(&part["thinking"])
                        .iter()
                        .for_each(|inner| out(Channel::Reasoning, text(&inner["text"])));
                }
                "text" | "" => self.think.push(text(&part["text"]), &mut out),
                _ => {}
            }
        }
        for answer in [&delta.content, &delta.refusal].into_iter().filter_map(Value::as_str) {
            self.think.push(answer, &mut out);
        }
    }
}

fn count(usage: &Value, reply: &mut Reply) {
    if usage.is_object() {
        reply.count(read_usage(usage));
    }
}

pub fn read_usage(usage: &Value) -> Usage {
    let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
    Usage {
        input_tokens: usage["prompt_tokens"].as_u64(),
        output_tokens: usage["completion_tokens"].as_u64(),
        cached_tokens: cached.or(usage["prompt_cache_hit_tokens"].as_u64()),
        reasoning_tokens: usage["completion_tokens_details"]["reasoning_tokens"].as_u64(),
    }
}
