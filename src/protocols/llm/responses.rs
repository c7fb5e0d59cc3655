//! OpenAI's Responses API.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::content::Content;
use super::params::{BudgetField, IfRefused, RequestParams};
use super::reader::{DecodeError, Decoder, Reply};
use super::stream::Wire;
use crate::model::{Channel, ProviderRequest, Role, Stop, Usage};
use crate::protocols::error::ProviderError;
use crate::protocols::json::{is_error, items, text};

pub struct Responses;

#[derive(Serialize)]
struct Transcript<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<&'a str>,
    input: Vec<HistoryMessage<'a>>,
}

#[derive(Serialize)]
struct HistoryMessage<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    role: Role,
    content: Content<'a>,
}

impl Wire for Responses {
    type Decoder = ResponsesDecoder;

    const ROUTE: &'static str = "/responses";

    fn terms() -> RequestParams {
        // Unless told otherwise, OpenAI keeps every conversation.
        let budget = BudgetField { name: "max_output_tokens", if_refused: IfRefused::Drop };
        RequestParams::new(budget, [("store", Value::Bool(false))])
    }

    fn transcript(request: &ProviderRequest, _: &RequestParams) -> impl Serialize {
        let input = request.history.iter().map(|entry| HistoryMessage {
            // llama.cpp refuses an assistant's item without its type.
            r#type: (entry.role == Role::Assistant).then_some("message"),
            role: entry.role,
            content: Content::new(
                entry,
                "input_text",
                |url| json!({"type": "input_image", "image_url": url, "detail": "auto"}),
            ),
        });
        Transcript { instructions: request.system.as_deref(), input: input.collect() }
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Event {
    r#type: Value,
    item_id: Value,
    output_index: Value,
    content_index: Value,
    delta: Value,
    text: Value,
    refusal: Value,
    part: Value,
    item: Value,
    response: Value,
    error: Value,
}

/// Deltas are the answer. An item that had none is taken, once, from whichever closing event has it.
#[derive(Default)]
pub struct ResponsesDecoder {
    /// The latest item that gave answer text. Items arrive one after another.
    current: Option<Item>,
    /// How many items have given answer text.
    spoken: usize,
    in_reasoning_item: bool,
    reasoned: bool,
}

#[derive(Default)]
struct Item {
    id: Option<String>,
    index: Option<u64>,
    streamed: bool,
    parts_taken: u64,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, name: &str, data: &str, reply: &mut Reply) -> Result<bool, DecodeError> {
        let event: Event = serde_json::from_str(data)?;
        let (id, index) = (event.item_id.as_str().or(event.item["id"].as_str()), event.output_index.as_u64());
        let part_number = event.content_index.as_u64().unwrap_or(0);
        match event.r#type.as_str().unwrap_or(name) {
            "error" => return Err(DecodeError::Reported),
            _ if is_error(&event.error) => return Err(DecodeError::Reported),
            "response.output_text.delta" | "response.refusal.delta" if !text(&event.delta).is_empty() => {
                self.item(id, index).streamed = true;
                reply.write(Channel::Text, text(&event.delta));
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                self.reasoned |= !text(&event.delta).is_empty();
                reply.write(Channel::Reasoning, text(&event.delta));
            }
            "response.output_item.added" => self.in_reasoning_item = event.item["type"] == "reasoning",
            "response.output_text.done" => self.take(id, index, part_number, text(&event.text), reply),
            "response.refusal.done" => self.take(id, index, part_number, text(&event.refusal), reply),
            "response.content_part.done" => self.take(id, index, part_number, answer_in(&event.part), reply),
            "response.output_item.done" => {
                self.in_reasoning_item = false;
                self.take_reasoning(&event.item, reply);
                for (number, text) in (0..).zip(answer_parts(&event.item)) {
                    self.take(id, index, number, text, reply);
                }
            }
            "response.completed" | "response.done" => self.end(&event.response, "completed", reply),
            "response.incomplete" => self.end(&event.response, "incomplete", reply),
            "response.failed" => self.end(&event.response, "failed", reply),
            other => return Ok(other.starts_with("response.")),
        }
        Ok(true)
    }

    fn whole(&mut self, body: &str, reply: &mut Reply) -> Result<bool, DecodeError> {
        let response: Value = serde_json::from_str(body)?;
        let is_response = response.get("output").is_some() || response["object"] == "response";
        if is_response {
            self.end(&response, "completed", reply);
        }
        Ok(is_response)
    }
}

impl ResponsesDecoder {
    /// Either name may be missing, and some proxies change an item's id between events.
    fn item(&mut self, id: Option<&str>, index: Option<u64>) -> &mut Item {
        let is_other = |item: &mut Item| match (index.zip(item.index), id.zip(item.id.as_deref())) {
            (_, Some((id, known))) if id == known => false,
            (Some((index, known)), _) => index != known,
            (None, ids) => ids.is_some(),
        };
        self.current.take_if(is_other);
        self.current.get_or_insert_with(|| {
            self.spoken += 1;
            Item { id: id.map(str::to_owned), index, ..Item::default() }
        })
    }

    fn take(
        &mut self,
        id: Option<&str>,
        index: Option<u64>,
        part_number: u64,
        text: &str,
        reply: &mut Reply,
    ) {
        if text.is_empty() || self.in_reasoning_item {
            return;
        }
        let item = self.item(id, index);
        if !item.streamed && part_number >= item.parts_taken {
            item.parts_taken = part_number.saturating_add(1);
            reply.write(Channel::Text, text);
        }
    }

    fn take_reasoning(&mut self, item: &Value, reply: &mut Reply) {
        if item["type"] == "reasoning" && !self.reasoned {
            let parts = [&item["content"], &item["summary"]].into_iter().map(items).find(|p| !p.is_empty());
            for part in parts.unwrap_or_default() {
                self.reasoned = true;
                reply.write(Channel::Reasoning, text(&part["text"]));
            }
        }
    }

    /// `named` is the status that the event's name implies; the response's own is believed first.
    fn end(&mut self, response: &Value, named: &str, reply: &mut Reply) {
        let output = items(&response["output"]);
        output.iter().for_each(|item| self.take_reasoning(item, reply));
        let with_text = output.iter().filter(|item| answer_parts(item).any(|text| !text.is_empty()));
        with_text.skip(self.spoken).flat_map(answer_parts).for_each(|text| reply.write(Channel::Text, text));

        let usage = &response["usage"];
        reply.count(Usage {
            input_tokens: usage["input_tokens"].as_u64(),
            output_tokens: usage["output_tokens"].as_u64(),
            cached_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64(),
            reasoning_tokens: usage["output_tokens_details"]["reasoning_tokens"].as_u64(),
        });
        // llama.cpp calls a cut answer `completed`, and only the count reveals it.
        let spent =
            reply.budget.zip(reply.usage.output_tokens).is_some_and(|(budget, used)| used >= budget.into());
        let status =
            response["status"].as_str().filter(|s| matches!(*s, "completed" | "incomplete" | "failed"));
        reply.terminated = true;
        reply.end = Some(match (status.unwrap_or(named), text(&response["incomplete_details"]["reason"])) {
            (status, _) if status == "failed" || is_error(&response["error"]) => {
                Err(ProviderError::in_stream(&response["error"].to_string()))
            }
            ("incomplete", "content_filter") => Err(ProviderError::filtered()),
            ("incomplete", "model_context_window_exceeded") => Ok(Stop::Window),
            ("incomplete", _) => Ok(Stop::Length),
            _ if spent => Ok(Stop::Length),
            _ => Ok(Stop::Done),
        });
    }
}

/// The answer text in each part of an output item; empty for a part that has none.
fn answer_parts(item: &Value) -> impl Iterator<Item = &str> {
    let is_message = matches!(text(&item["type"]), "message" | "");
    items(&item["content"]).iter().filter(move |_| is_message).map(answer_in)
}

fn answer_in(part: &Value) -> &str {
    match text(&part["type"]) {
        "output_text" | "text" | "" => text(&part["text"]),
        "refusal" => text(&part["refusal"]),
        _ => "",
    }
}
