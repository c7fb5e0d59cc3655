//! What the simulator needs from each LLM protocol, and the record of an answer that they all work from.
//!
//! A [`Script`] is the plan of one simulated answer: its tokens, their timing, and how it ends.

use serde_json::Value;

use crate::model::Channel;
use crate::protocols::sim::Script;

/// Writes one response in one protocol. The methods that return a `String` give server-sent events.
pub trait Dialect: 'static {
    fn new(model: &str) -> Self;

    /// The events that come before the first token.
    fn open(&mut self, script: &Script) -> String;

    /// The events for one token, which `answer` does not hold yet.
    fn token(&mut self, answer: &AnswerSoFar, channel: Channel, text: &str) -> String;

    /// The events that come after the last token.
    fn close(&mut self, answer: &AnswerSoFar, script: &Script) -> String;

    /// The body of a response that is not streamed.
    fn whole(&self, answer: &AnswerSoFar, script: &Script) -> Value;

    /// Writes `data` as one event, which is named after its `type`.
    fn event(data: Value) -> String {
        format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default())
    }
}

/// The tokens that have been produced so far. A script's reasoning always comes before its text.
#[derive(Default)]
pub struct AnswerSoFar {
    pub(super) reasoning: String,
    pub(super) text: String,
}

/// The reasoning or the text of an answer: a content block to Anthropic, and an output item to Responses.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    /// Its place among the answer's blocks, from 0.
    pub index: usize,
    pub channel: Channel,
    pub text: &'a str,
}

impl AnswerSoFar {
    pub fn push(&mut self, channel: Channel, text: &str) {
        match channel {
            Channel::Reasoning => self.reasoning.push_str(text),
            Channel::Text => self.text.push_str(text),
        }
    }

    /// The blocks that have begun, in order.
    pub(super) fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        let all = [(Channel::Reasoning, &*self.reasoning), (Channel::Text, &*self.text)];
        let begun = all.into_iter().filter(|(_, text)| !text.is_empty());
        begun.enumerate().map(|(index, (channel, text))| Block { index, channel, text })
    }

    /// The block that the latest token went to, which has not been closed.
    pub(super) fn open_block(&self) -> Option<Block<'_>> {
        self.blocks().last()
    }

    /// Whether a token on `channel` starts a new block.
    pub(super) fn starts_block(&self, channel: Channel) -> bool {
        self.open_block().is_none_or(|open| open.channel != channel)
    }

    /// The index of the block that a token on `channel` goes to.
    pub(super) fn block_index(&self, channel: Channel) -> usize {
        match self.open_block() {
            Some(open) if open.channel == channel => open.index,
            _ => self.blocks().count(),
        }
    }
}

/// The token counts of a response.
#[derive(Clone, Copy)]
pub(super) struct TokenCounts {
    pub input: u64,
    pub output: u64,
}

impl TokenCounts {
    /// The counts that `script` plans to report for its whole answer.
    pub fn of(script: &Script) -> Self {
        Self {
            input: script.usage.input_tokens.unwrap_or(0),
            output: script.usage.output_tokens.unwrap_or(0),
        }
    }
}
