//! A scripted answer as Anthropic's Messages API writes it.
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

pub struct Anthropic {
    model: String,
}

impl Dialect for Anthropic {
    fn new(model: &str) -> Self {
        Self { model: model.into() }
    }

    fn open(&mut self, script: &Script) -> String {
        let counts = TokenCounts { output: 0, ..TokenCounts::of(script) };
        Self::event(json!({"type": "message_start", "message": self.message(Vec::new(), None, counts)}))
    }

    fn token(&mut self, answer: &AnswerSoFar, channel: Channel, text: &str) -> String {
        let index = answer.block_index(channel);
        let mut events = String::new();
        if answer.starts_block(channel) {
            let block = content_block(channel, "");
            events += &close_block(answer);
            events +=
                &Self::event(json!({"type": "content_block_start", "index": index, "content_block": block}));
        }
        let delta = match channel {
            Channel::Text => json!({"type": "text_delta", "text": text}),
            Channel::Reasoning => json!({"type": "thinking_delta", "thinking": text}),
        };
        events + &Self::event(json!({"type": "content_block_delta", "index": index, "delta": delta}))
    }

    fn close(&mut self, answer: &AnswerSoFar, script: &Script) -> String {
        let delta = json!({"stop_reason": stop_reason(script)});
        let usage = json!({"output_tokens": TokenCounts::of(script).output});
        close_block(answer)
            + &Self::event(json!({"type": "message_delta", "delta": delta, "usage": usage}))
            + &Self::event(json!({"type": "message_stop"}))
    }

    fn whole(&self, answer: &AnswerSoFar, script: &Script) -> Value {
        let content = answer.blocks().map(|block| content_block(block.channel, block.text)).collect();
        self.message(content, Some(stop_reason(script)), TokenCounts::of(script))
    }
}

impl Anthropic {
    fn message(&self, content: Vec<Value>, stop_reason: Option<&str>, counts: TokenCounts) -> Value {
        json!({
            "id": "msg_sim",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": stop_reason,
            "usage": {"input_tokens": counts.input, "output_tokens": counts.output},
        })
    }
}

fn content_block(channel: Channel, text: &str) -> Value {
    match channel {
        Channel::Text => json!({"type": "text", "text": text}),
        Channel::Reasoning => json!({"type": "thinking", "thinking": text, "signature": ""}),
    }
}

/// The event that closes the open content block, if there is one. A block holds either reasoning or text.
fn close_block(answer: &AnswerSoFar) -> String {
    match answer.open_block() {
        Some(block) => Anthropic::event(json!({"type": "content_block_stop", "index": block.index})),
        None => String::new(),
    }
}

fn stop_reason(script: &Script) -> &'static str {
    match script.ending {
        Ending::Length => "max_tokens",
        Ending::Filtered => "refusal",
        _ => "end_turn",
    }
}
