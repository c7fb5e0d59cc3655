//! Decodes the events of the Responses API.
//!
//! A response is a list of output items: messages, reasoning and images. The protocol sends the same text
//! up to five times: as deltas, when the text, its part and its item are done, and in the final response.
//! Servers differ in which of these they send. Deltas are used where there are any. Otherwise the text is
//! taken once, from the first closing event that has it.
//!
//! Here a *part* is one entry of an item's `content`. A *closing event* is a `.done` event or the final
//! response. To *take* something is to write it to the output.
//!
//! `Text`, `Count`, `Object` and `List` are lenient field types: each reads a JSON value of the wrong type as
//! if the field were missing. `present` makes a field `Some` whenever its key is there.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Channel, Signature, Stop, Usage};
use crate::protocols::error::ProviderError;
use crate::protocols::json::is_error;
use crate::protocols::lenient::{Count, List, Object, Text, present};
use crate::protocols::llm::output::Output;
use crate::protocols::llm::protocol::{DecodeError, Decoder};
use crate::protocols::llm::usage::TokenDetails;

/// One event of a stream. Which fields are set depends on its kind.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamEvent {
    #[serde(rename = "type")]
    kind: Text,
    item_id: Text,
    output_index: Count,
    content_index: Count,
    delta: Text,
    text: Text,
    refusal: Text,
    part: Object<ContentPart>,
    item: Object<OutputItem>,
    response: Object<ResponseBody>,
    error: Value,
}

/// The final form of a response, which is also the whole body of one that was not streamed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseBody {
    object: Text,
    status: Text,
    #[serde(deserialize_with = "present")]
    output: Option<List<OutputItem>>,
    incomplete_details: Object<IncompleteDetails>,
    usage: Object<ResponsesUsage>,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputItem {
    #[serde(rename = "type")]
    kind: Text,
    id: Text,
    content: List<ContentPart>,
    /// What a reasoning item shows when it does not show its `content`.
    summary: List<ContentPart>,
    encrypted_content: Text,
    /// The image of an `image_generation_call`, in base64.
    result: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContentPart {
    #[serde(rename = "type")]
    kind: Text,
    text: Text,
    refusal: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IncompleteDetails {
    reason: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponsesUsage {
    input_tokens: Count,
    output_tokens: Count,
    input_tokens_details: Object<TokenDetails>,
    output_tokens_details: Object<TokenDetails>,
}

impl OutputItem {
    fn is_reasoning(&self) -> bool {
        &*self.kind == "reasoning"
    }

    /// The answer text in each part of a message item. Any other item has none.
    fn answer_texts(&self) -> impl Iterator<Item = &str> {
        let is_message = matches!(&*self.kind, "message" | "");
        let parts: &[ContentPart] = if is_message { &self.content } else { &[] };
        parts.iter().map(ContentPart::answer_text)
    }

    /// The item's encrypted reasoning, which the provider needs back in a later request.
    fn signature(&self) -> Option<Signature> {
        let encrypted_content = self.encrypted_content.non_empty().filter(|_| self.is_reasoning())?;
        Some(Signature::Responses { item_id: self.id.0.clone(), encrypted_content: encrypted_content.into() })
    }

    fn image(&self) -> Option<&str> {
        if &*self.kind == "image_generation_call" { self.result.non_empty() } else { None }
    }
}

impl ContentPart {
    /// The part's answer text, which is empty if it is another kind of part.
    fn answer_text(&self) -> &str {
        match &*self.kind {
            "output_text" | "text" | "" => &self.text,
            "refusal" => &self.refusal,
            _ => "",
        }
    }
}

/// How an event refers to the item that it is about. A server may leave out the id or the index.
#[derive(Clone, Copy)]
struct ItemRef<'a> {
    id: Option<&'a str>,
    index: Option<u64>,
}

/// The latest item that gave answer text. Items arrive one after another.
#[derive(Default)]
struct TextItem {
    id: Option<String>,
    index: Option<u64>,
    has_deltas: bool,
    /// How many of its parts have been taken from closing events.
    parts_taken: u64,
}

impl TextItem {
    /// Whether `name` refers to this item. Some proxies change an item's id between events, so when the ids
    /// differ the index decides.
    fn is_referred_to_by(&self, name: ItemRef) -> bool {
        if name.id.is_some() && name.id == self.id.as_deref() {
            return true;
        }
        match (name.index, self.index) {
            (Some(index), Some(own_index)) => index == own_index,
            _ => name.id.is_none() || self.id.is_none(),
        }
    }
}

/// How many items of each kind have been passed on. The final response repeats them, perhaps under other
/// ids, so they are recognised by counting.
#[derive(Clone, Copy, Default)]
struct ItemCounts {
    texts: usize,
    signatures: usize,
    images: usize,
}

/// Remembers what has been passed on, so that nothing is written twice.
#[derive(Default)]
pub struct ResponsesDecoder {
    latest_text_item: Option<TextItem>,
    taken: ItemCounts,
    /// Whether the open item is reasoning. Some servers label its parts as if they were answer text.
    in_reasoning_item: bool,
    /// Whether any reasoning has been written. After that, closing events only repeat it.
    has_reasoning: bool,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, name: &str, data: &str, output: &mut Output) -> Result<bool, DecodeError> {
        let event: StreamEvent = serde_json::from_str(data)?;
        let kind = event.kind.non_empty().unwrap_or(name);
        if kind == "error" || is_error(&event.error) {
            // `Reported` tells the caller to read this event as the provider's error. `Ok` says whether the
            // protocol has such an event.
            return Err(DecodeError::Reported);
        }
        let item = ItemRef {
            id: event.item_id.non_empty().or(event.item.id.non_empty()),
            index: event.output_index.0,
        };
        let part_index = event.content_index.0.unwrap_or(0);
        match kind {
            "response.output_text.delta" | "response.refusal.delta" if !event.delta.is_empty() => {
                self.text_item(item).has_deltas = true;
                output.write(Channel::Text, &event.delta);
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                self.has_reasoning |= !event.delta.is_empty();
                output.write(Channel::Reasoning, &event.delta);
            }
            "response.output_item.added" => self.in_reasoning_item = event.item.is_reasoning(),
            "response.output_text.done" => self.take_text(item, part_index, &event.text, output),
            "response.refusal.done" => self.take_text(item, part_index, &event.refusal, output),
            "response.content_part.done" => {
                self.take_text(item, part_index, event.part.answer_text(), output);
            }
            "response.output_item.done" => self.end_item(item, &event.item, output),
            "response.completed" | "response.done" => self.end_response(&event.response, "completed", output),
            "response.incomplete" => self.end_response(&event.response, "incomplete", output),
            "response.failed" => self.end_response(&event.response, "failed", output),
            other => return Ok(other.starts_with("response.")),
        }
        Ok(true)
    }

    fn whole(&mut self, body: &str, output: &mut Output) -> Result<bool, DecodeError> {
        let response: Object<ResponseBody> = serde_json::from_str(body)?;
        let is_response = response.output.is_some() || &*response.object == "response";
        if is_response {
            self.end_response(&response, "completed", output);
        }
        Ok(is_response)
    }
}

impl ResponsesDecoder {
    /// The record of the item that `name` refers to. A new record is started if that is not the latest text
    /// item.
    fn text_item(&mut self, name: ItemRef) -> &mut TextItem {
        if self.latest_text_item.as_ref().is_some_and(|latest| !latest.is_referred_to_by(name)) {
            self.latest_text_item = None;
        }
        self.latest_text_item.get_or_insert_with(|| {
            self.taken.texts += 1;
            TextItem { id: name.id.map(str::to_owned), index: name.index, ..TextItem::default() }
        })
    }

    /// Writes the whole text of one part, unless deltas or an earlier closing event already gave it.
    fn take_text(&mut self, name: ItemRef, part_index: u64, text: &str, output: &mut Output) {
        if text.is_empty() || self.in_reasoning_item {
            return;
        }
        let item = self.text_item(name);
        if !item.has_deltas && part_index >= item.parts_taken {
            item.parts_taken = part_index.saturating_add(1);
            output.write(Channel::Text, text);
        }
    }

    /// Writes the text of a reasoning item, unless there has already been reasoning.
    fn take_reasoning(&mut self, item: &OutputItem, output: &mut Output) {
        if !item.is_reasoning() || self.has_reasoning {
            return;
        }
        let parts = if item.content.is_empty() { &item.summary } else { &item.content };
        for part in parts.iter() {
            self.has_reasoning = true;
            output.write(Channel::Reasoning, &part.text);
        }
    }

    fn end_item(&mut self, name: ItemRef, item: &OutputItem, output: &mut Output) {
        self.in_reasoning_item = false;
        self.take_reasoning(item, output);
        if let Some(signature) = item.signature() {
            self.taken.signatures += 1;
            output.signature(signature);
        }
        if let Some(image) = item.image() {
            self.taken.images += 1;
            output.image(image);
        }
        for (part_index, text) in (0..).zip(item.answer_texts()) {
            self.take_text(name, part_index, text, output);
        }
    }

    /// Reads the final response. `implied_status` is the status that the name of its event implies.
    fn end_response(&mut self, response: &ResponseBody, implied_status: &str, output: &mut Output) {
        self.take_remaining(response.output.as_deref().unwrap_or_default(), output);
        let usage = &response.usage;
        output.count(Usage {
            input_tokens: usage.input_tokens.0,
            output_tokens: usage.output_tokens.0,
            cached_tokens: usage.input_tokens_details.cached_tokens.0,
            reasoning_tokens: usage.output_tokens_details.reasoning_tokens.0,
        });
        output.end = Some(read_end(response, implied_status, output));
        output.terminated = true;
    }

    /// Writes whatever the final response has that no earlier event gave.
    fn take_remaining(&mut self, items: &[OutputItem], output: &mut Output) {
        let mut seen = ItemCounts::default();
        for item in items {
            self.take_reasoning(item, output);
            if let Some(signature) = item.signature() {
                seen.signatures += 1;
                if seen.signatures > self.taken.signatures {
                    output.signature(signature);
                }
            } else if let Some(image) = item.image() {
                seen.images += 1;
                if seen.images > self.taken.images {
                    output.image(image);
                }
            } else if item.answer_texts().any(|text| !text.is_empty()) {
                seen.texts += 1;
                if seen.texts > self.taken.texts {
                    for text in item.answer_texts() {
                        output.write(Channel::Text, text);
                    }
                }
            }
        }
    }
}

/// How the answer ended. The response's own status is believed before the one that its event implies.
fn read_end(response: &ResponseBody, implied_status: &str, output: &Output) -> Result<Stop, ProviderError> {
    let status = match &*response.status {
        known @ ("completed" | "incomplete" | "failed") => known,
        _ => implied_status,
    };
    if status == "failed" || is_error(&response.error) {
        return Err(ProviderError::in_stream(&response.error.to_string()));
    }
    if status == "incomplete" {
        return match &*response.incomplete_details.reason {
            "content_filter" => Err(ProviderError::filtered()),
            "model_context_window_exceeded" => Ok(Stop::Window),
            _ => Ok(Stop::Length),
        };
    }
    // llama.cpp calls a cut answer `completed`, and only its token count gives that away.
    // `budget` is the limit on output tokens that the request stated.
    match (output.usage.output_tokens, output.budget) {
        (Some(used), Some(budget)) if used >= u64::from(budget) => Ok(Stop::Length),
        _ => Ok(Stop::Done),
    }
}
