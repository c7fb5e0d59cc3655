//! How each protocol spells a scripted answer, fully enough for its vendor's own client library.

use serde_json::{Value, json};

use crate::model::Channel;
use crate::protocols::sim::{Ending, Script};

/// The answer so far. Reasoning always comes first.
#[derive(Default)]
pub struct Written {
    reasoning: String,
    text: String,
}

impl Written {
    pub fn push(&mut self, channel: Channel, text: &str) {
        match channel {
            Channel::Reasoning => self.reasoning.push_str(text),
            Channel::Text => self.text.push_str(text),
        }
    }

    /// The blocks so far, in order. The last is still open.
    fn blocks(&self) -> impl Iterator<Item = (Channel, &str)> {
        [(Channel::Reasoning, &*self.reasoning), (Channel::Text, &*self.text)]
            .into_iter()
            .filter(|b| !b.1.is_empty())
    }

    fn open_block(&self) -> Option<(usize, (Channel, &str))> {
        self.blocks().enumerate().last()
    }

    /// The index of the block that `channel` writes to, and whether it has yet to be opened.
    fn place(&self, channel: Channel) -> (usize, bool) {
        match self.open_block() {
            Some((index, (open, _))) if open == channel => (index, false),
            _ => (self.blocks().count(), true),
        }
    }
}

pub trait Dialect: 'static {
    fn new(model: &str) -> Self;
    fn open(&mut self, script: &Script) -> String;
    /// `written` does not hold this token yet.
    fn token(&mut self, written: &Written, channel: Channel, text: &str) -> String;
    fn close(&mut self, written: &Written, script: &Script) -> String;
    fn whole(&self, written: &Written, script: &Script) -> Value;

    fn event(data: Value) -> String {
        format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default())
    }
}

/// Picks the protocol's word for an answer that is complete, cut for length or filtered.
fn by_ending(script: &Script, [done, length, filtered]: [&'static str; 3]) -> &'static str {
    match script.ending {
        Ending::Length => length,
        Ending::Filtered => filtered,
        _ => done,
    }
}

fn counts(script: &Script) -> (u64, u64) {
    (script.usage.input_tokens.unwrap_or(0), script.usage.output_tokens.unwrap_or(0))
}

pub struct Chat {
    model: String,
}

impl Chat {
    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": "chatcmpl-sim", "object": object, "created": 0, "model": self.model, "choices": choices})
    }

    fn chunk(&self, delta: Value, finish: Option<&str>) -> String {
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
        Self::event(self.envelope("chat.completion.chunk", choices))
    }

    fn with_usage(mut envelope: Value, script: &Script) -> Value {
        let (input, output) = counts(script);
        envelope["usage"] =
            json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        envelope
    }

    fn finish_reason(script: &Script) -> &'static str {
        by_ending(script, ["stop", "length", "content_filter"])
    }
}

impl Dialect for Chat {
    fn new(model: &str) -> Self {
        Self { model: model.into() }
    }

    fn open(&mut self, _: &Script) -> String {
        self.chunk(json!({"role": "assistant", "content": ""}), None)
    }

    fn token(&mut self, _: &Written, channel: Channel, text: &str) -> String {
        let field = if channel == Channel::Text { "content" } else { "reasoning_content" };
        self.chunk(json!({field: text}), None)
    }

    fn close(&mut self, _: &Written, script: &Script) -> String {
        let usage = Self::with_usage(self.envelope("chat.completion.chunk", json!([])), script);
        self.chunk(json!({}), Some(Self::finish_reason(script))) + &Self::event(usage) + "data: [DONE]\n\n"
    }

    fn whole(&self, written: &Written, script: &Script) -> Value {
        let message =
            json!({"role": "assistant", "content": written.text, "reasoning_content": written.reasoning});
        let choices = json!([{"index": 0, "message": message, "finish_reason": Self::finish_reason(script)}]);
        Self::with_usage(self.envelope("chat.completion", choices), script)
    }

    fn event(data: Value) -> String {
        format!("data: {data}\n\n")
    }
}

pub struct Responses {
    model: String,
    sequence: u64,
}

impl Responses {
    fn numbered(&mut self, kind: &str, mut fields: Value) -> String {
        fields["type"] = format!("response.{kind}").into();
        fields["sequence_number"] = self.sequence.into();
        self.sequence += 1;
        Self::event(fields)
    }

    /// An event about the one part of the item at `index`.
    fn about_part(&mut self, kind: &str, index: usize, field: &str, value: Value) -> String {
        let id = format!("item_{index}");
        let fields =
            json!({"item_id": id, "output_index": index, "content_index": 0, "logprobs": [], field: value});
        self.numbered(kind, fields)
    }

    fn text_kind(channel: Channel) -> &'static str {
        if channel == Channel::Text { "output_text" } else { "reasoning_text" }
    }

    fn part(channel: Channel, text: &str) -> Value {
        json!({"type": Self::text_kind(channel), "text": text, "annotations": []})
    }

    fn item(index: usize, channel: Channel, text: Option<&str>) -> Value {
        let content: Vec<_> = text.iter().map(|text| Self::part(channel, text)).collect();
        let (id, status) =
            (format!("item_{index}"), if text.is_some() { "completed" } else { "in_progress" });
        match channel {
            Channel::Text => {
                json!({"id": id, "type": "message", "role": "assistant", "status": status, "content": content})
            }
            Channel::Reasoning => json!({"id": id, "type": "reasoning", "summary": [], "content": content}),
        }
    }

    fn close_item(&mut self, written: &Written) -> String {
        let Some((index, (channel, text))) = written.open_block() else { return String::new() };
        self.about_part(&format!("{}.done", Self::text_kind(channel)), index, "text", text.into())
            + &self.about_part("content_part.done", index, "part", Self::part(channel, text))
            + &self.numbered(
                "output_item.done",
                json!({"output_index": index, "item": Self::item(index, channel, Some(text))}),
            )
    }

    fn response(&self, status: &str, output: Vec<Value>) -> Value {
        json!({"id": "resp_sim", "object": "response", "created_at": 0, "model": self.model, "status": status,
            "output": output, "tools": [], "tool_choice": "auto", "parallel_tool_calls": false})
    }

    fn status(script: &Script) -> &'static str {
        by_ending(script, ["completed", "incomplete", "incomplete"])
    }
}

impl Dialect for Responses {
    fn new(model: &str) -> Self {
        Self { model: model.into(), sequence: 0 }
    }

    fn open(&mut self, _: &Script) -> String {
        self.numbered("created", json!({"response": self.response("in_progress", Vec::new())}))
    }

    fn token(&mut self, written: &Written, channel: Channel, text: &str) -> String {
        let (index, is_new) = written.place(channel);
        let mut events = String::new();
        if is_new {
            events += &self.close_item(written);
            events += &self.numbered(
                "output_item.added",
                json!({"output_index": index, "item": Self::item(index, channel, None)}),
            );
            events += &self.about_part("content_part.added", index, "part", Self::part(channel, ""));
        }
        events + &self.about_part(&format!("{}.delta", Self::text_kind(channel)), index, "delta", text.into())
    }

    fn close(&mut self, written: &Written, script: &Script) -> String {
        self.close_item(written)
            + &self.numbered(Self::status(script), json!({"response": self.whole(written, script)}))
    }

    fn whole(&self, written: &Written, script: &Script) -> Value {
        let items = written
            .blocks()
            .enumerate()
            .map(|(index, (channel, text))| Self::item(index, channel, Some(text)));
        let mut response = self.response(Self::status(script), items.collect());
        let (input, output) = counts(script);
        response["usage"] =
            json!({"input_tokens": input, "output_tokens": output, "total_tokens": input + output});
        if let reason @ ("max_output_tokens" | "content_filter") =
            by_ending(script, ["", "max_output_tokens", "content_filter"])
        {
            response["incomplete_details"] = json!({"reason": reason});
        }
        response
    }
}

pub struct Anthropic {
    model: String,
}

impl Anthropic {
    fn block(channel: Channel, text: &str) -> Value {
        match channel {
            Channel::Text => json!({"type": "text", "text": text}),
            Channel::Reasoning => json!({"type": "thinking", "thinking": text, "signature": ""}),
        }
    }

    fn close_block(written: &Written) -> String {
        let stop = |(index, _)| Self::event(json!({"type": "content_block_stop", "index": index}));
        written.open_block().map(stop).unwrap_or_default()
    }

    fn message(&self, content: Vec<Value>, stop_reason: Option<&str>, (input, output): (u64, u64)) -> Value {
        json!({"id": "msg_sim", "type": "message", "role": "assistant", "model": self.model, "content": content,
            "stop_reason": stop_reason, "usage": {"input_tokens": input, "output_tokens": output}})
    }

    fn stop_reason(script: &Script) -> &'static str {
        by_ending(script, ["end_turn", "max_tokens", "refusal"])
    }
}

impl Dialect for Anthropic {
    fn new(model: &str) -> Self {
        Self { model: model.into() }
    }

    fn open(&mut self, script: &Script) -> String {
        Self::event(
            json!({"type": "message_start", "message": self.message(Vec::new(), None, (counts(script).0, 0))}),
        )
    }

    fn token(&mut self, written: &Written, channel: Channel, text: &str) -> String {
        let (index, is_new) = written.place(channel);
        let mut events = String::new();
        if is_new {
            events += &Self::close_block(written);
            events += &Self::event(
                json!({"type": "content_block_start", "index": index, "content_block": Self::block(channel, "")}),
            );
        }
        let delta = match channel {
            Channel::Text => json!({"type": "text_delta", "text": text}),
            Channel::Reasoning => json!({"type": "thinking_delta", "thinking": text}),
        };
        events + &Self::event(json!({"type": "content_block_delta", "index": index, "delta": delta}))
    }

    fn close(&mut self, written: &Written, script: &Script) -> String {
        let (delta, usage) =
            (json!({"stop_reason": Self::stop_reason(script)}), json!({"output_tokens": counts(script).1}));
        Self::close_block(written)
            + &Self::event(json!({"type": "message_delta", "delta": delta, "usage": usage}))
            + &Self::event(json!({"type": "message_stop"}))
    }

    fn whole(&self, written: &Written, script: &Script) -> Value {
        let blocks = written.blocks().map(|(channel, text)| Self::block(channel, text));
        self.message(blocks.collect(), Some(Self::stop_reason(script)), counts(script))
    }
}
