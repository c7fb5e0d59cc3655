//! A scripted answer as OpenAI's chat completions writes it.
//!
//! A [`Script`] is the plan of one simulated answer: its tokens, their timing, and how it ends.
//!
//! A [`Dialect`] writes it in one protocol: `open`, `token` and `close` give the server-sent events before, for and
//! after the tokens, and `whole` gives a response that is not streamed. A token's [`Channel`] says whether it is
//! reasoning or text.

use serde_json::{Value, json};

use super::dialect::{AnswerSoFar, Dialect, TokenCounts};
use crate::model::Channel;
use crate::protocols::sim::{Ending, Script};

pub struct Chat {
    model: String,
}

impl Dialect for Chat {
    fn new(model: &str) -> Self {
        Self { model: model.into() }
    }

    fn open(&mut self, _: &Script) -> String {
        self.chunk(json!({"role": "assistant", "content": ""}), None)
    }

    fn token(&mut self, _: &AnswerSoFar, channel: Channel, text: &str) -> String {
        let field = if channel == Channel::Text { "content" } else { "reasoning_content" };
        self.chunk(json!({field: text}), None)
    }

    fn close(&mut self, _: &AnswerSoFar, script: &Script) -> String {
        let finish = self.chunk(json!({}), Some(finish_reason(script)));
        let usage = Self::event(with_usage(self.envelope("chat.completion.chunk", json!([])), script));
        format!("{finish}{usage}data: [DONE]\n\n")
    }

    fn whole(&self, answer: &AnswerSoFar, script: &Script) -> Value {
        let message =
            json!({"role": "assistant", "content": answer.text, "reasoning_content": answer.reasoning});
        let choices = json!([{"index": 0, "message": message, "finish_reason": finish_reason(script)}]);
        with_usage(self.envelope("chat.completion", choices), script)
    }

    /// This protocol's events have no names.
    fn event(data: Value) -> String {
        format!("data: {data}\n\n")
    }
}

impl Chat {
    /// The fields that every chunk and every whole response has.
    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": "chatcmpl-sim", "object": object, "created": 0, "model": self.model, "choices": choices})
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> String {
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
        Self::event(self.envelope("chat.completion.chunk", choices))
    }
}

fn with_usage(mut envelope: Value, script: &Script) -> Value {
    let TokenCounts { input, output } = TokenCounts::of(script);
    envelope["usage"] =
        json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
    envelope
}

fn finish_reason(script: &Script) -> &'static str {
    match script.ending {
        Ending::Length => "length",
        Ending::Filtered => "content_filter",
        _ => "stop",
    }
}
