//! A scripted answer as OpenAI's Responses API writes it. Each output item has exactly one content part.
//!
//! A [`Script`] is the plan of one simulated answer: its tokens, their timing, and how it ends.
//!
//! A [`Dialect`] writes it in one protocol: `open`, `token` and `close` give the server-sent events before, for and
//! after the tokens, and `whole` gives a response that is not streamed. A token's [`Channel`] says whether it is
//! reasoning or text.

use serde_json::{Value, json};

use super::dialect::{AnswerSoFar, Block, Dialect, TokenCounts};
use crate::model::Channel;
use crate::protocols::sim::{Ending, Script};

pub struct Responses {
    model: String,
    /// The `sequence_number` of the next event.
    next_sequence_number: u64,
}

impl Dialect for Responses {
    fn new(model: &str) -> Self {
        Self { model: model.into(), next_sequence_number: 0 }
    }

    fn open(&mut self, _: &Script) -> String {
        self.numbered_event("created", json!({"response": self.response("in_progress", Vec::new())}))
    }

    fn token(&mut self, answer: &AnswerSoFar, channel: Channel, text: &str) -> String {
        let index = answer.block_index(channel);
        let mut events = String::new();
        if answer.starts_block(channel) {
            let item = output_item(index, channel, None);
            events += &self.close_item(answer);
            events += &self.numbered_event("output_item.added", json!({"output_index": index, "item": item}));
            events += &self.part_event("content_part.added", index, "part", content_part(channel, ""));
        }
        events + &self.part_event(&format!("{}.delta", part_type(channel)), index, "delta", text.into())
    }

    fn close(&mut self, answer: &AnswerSoFar, script: &Script) -> String {
        let response = self.whole(answer, script);
        self.close_item(answer) + &self.numbered_event(status(script), json!({"response": response}))
    }

    fn whole(&self, answer: &AnswerSoFar, script: &Script) -> Value {
        let items = answer.blocks().map(|block| output_item(block.index, block.channel, Some(block.text)));
        let mut response = self.response(status(script), items.collect());
        let TokenCounts { input, output } = TokenCounts::of(script);
        response["usage"] =
            json!({"input_tokens": input, "output_tokens": output, "total_tokens": input + output});
        if let Some(reason) = incomplete_reason(script) {
            response["incomplete_details"] = json!({"reason": reason});
        }
        response
    }
}

impl Responses {
    /// The event `response.KIND`, with `fields` and the next sequence number.
    fn numbered_event(&mut self, kind: &str, mut fields: Value) -> String {
        fields["type"] = format!("response.{kind}").into();
        fields["sequence_number"] = self.next_sequence_number.into();
        self.next_sequence_number += 1;
        Self::event(fields)
    }

    /// An event about the content part of the item at `index`, which carries `value` in `field`.
    fn part_event(&mut self, kind: &str, index: usize, field: &str, value: Value) -> String {
        let id = item_id(index);
        let fields =
            json!({"item_id": id, "output_index": index, "content_index": 0, "logprobs": [], field: value});
        self.numbered_event(kind, fields)
    }

    /// The events that close the open item, if there is one: for its text, its part and the item itself.
    fn close_item(&mut self, answer: &AnswerSoFar) -> String {
        let Some(Block { index, channel, text }) = answer.open_block() else { return String::new() };
        let item = output_item(index, channel, Some(text));
        self.part_event(&format!("{}.done", part_type(channel)), index, "text", text.into())
            + &self.part_event("content_part.done", index, "part", content_part(channel, text))
            + &self.numbered_event("output_item.done", json!({"output_index": index, "item": item}))
    }

    fn response(&self, status: &str, output: Vec<Value>) -> Value {
        json!({
            "id": "resp_sim",
            "object": "response",
            "created_at": 0,
            "model": self.model,
            "status": status,
            "output": output,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": false,
        })
    }
}

fn item_id(index: usize) -> String {
    format!("item_{index}")
}

/// The item at `index`. `text` is its whole text, or `None` for an item that has only just begun.
fn output_item(index: usize, channel: Channel, text: Option<&str>) -> Value {
    let id = item_id(index);
    let content: Vec<_> = text.iter().map(|text| content_part(channel, text)).collect();
    let status = if text.is_some() { "completed" } else { "in_progress" };
    match channel {
        Channel::Text => {
            json!({"id": id, "type": "message", "role": "assistant", "status": status, "content": content})
        }
        Channel::Reasoning => json!({"id": id, "type": "reasoning", "summary": [], "content": content}),
    }
}

fn content_part(channel: Channel, text: &str) -> Value {
    json!({"type": part_type(channel), "text": text, "annotations": []})
}

fn part_type(channel: Channel) -> &'static str {
    if channel == Channel::Text { "output_text" } else { "reasoning_text" }
}

/// Why the response is incomplete, if it is.
fn incomplete_reason(script: &Script) -> Option<&'static str> {
    match script.ending {
        Ending::Length => Some("max_output_tokens"),
        Ending::Filtered => Some("content_filter"),
        _ => None,
    }
}

/// The response's status, which is also the name of its last event.
fn status(script: &Script) -> &'static str {
    if incomplete_reason(script).is_some() { "incomplete" } else { "completed" }
}
