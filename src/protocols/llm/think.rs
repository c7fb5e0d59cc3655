//! Separates a leading `<think>…</think>` block from the answer, wherever the chunks cut its tags.

use crate::model::Channel;

const OPENING_TAG: &str = "<think>";
const CLOSING_TAG: &str = "</think>";
/// A model that has begun with this many bytes of white space is not about to open a block.
const MAX_LEADING_SPACE: usize = 1024;

/// Sorts streamed text into reasoning and answer. Each method passes its results to `write`.
#[derive(Default)]
pub struct ThinkSplitter {
    phase: Phase,
    /// Text that is held back, because it may be the start of the awaited tag.
    held_back: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// It is not yet known whether the text opens with a block.
    #[default]
    Start,
    /// Inside the block.
    Thinking,
    /// The block has closed, and the white space after it is being dropped.
    AfterBlock,
    /// Everything from here on is answer text.
    Answer,
}

impl ThinkSplitter {
    /// Takes the next chunk of text.
    pub fn push(&mut self, text: &str, write: &mut impl FnMut(Channel, &str)) {
        match self.phase {
            Phase::Answer => write(Channel::Text, text),
            Phase::AfterBlock if text.trim_start().is_empty() => {}
            Phase::AfterBlock => self.enter(Phase::Answer, text.trim_start(), write),
            Phase::Start => {
                let text = std::mem::take(&mut self.held_back) + text;
                if let Some(rest) = text.trim_start().strip_prefix(OPENING_TAG) {
                    self.enter(Phase::Thinking, rest, write);
                } else if OPENING_TAG.starts_with(text.trim_start()) && text.len() < MAX_LEADING_SPACE {
                    self.held_back = text;
                } else {
                    self.enter(Phase::Answer, &text, write);
                }
            }
            Phase::Thinking => {
                let text = std::mem::take(&mut self.held_back) + text;
                if let Some((reasoning, rest)) = text.split_once(CLOSING_TAG) {
                    write(Channel::Reasoning, reasoning);
                    self.enter(Phase::AfterBlock, rest, write);
                    return;
                }
                let tag_start = text.rfind('<').filter(|&start| CLOSING_TAG.starts_with(&text[start..]));
                let (reasoning, partial_tag) = text.split_at(tag_start.unwrap_or(text.len()));
                write(Channel::Reasoning, reasoning);
                partial_tag.clone_into(&mut self.held_back);
            }
        }
    }

    /// Writes out what was held back for a tag that never came.
    pub fn finish(&mut self, write: &mut impl FnMut(Channel, &str)) {
        let channel = if self.phase == Phase::Thinking { Channel::Reasoning } else { Channel::Text };
        write(channel, &std::mem::take(&mut self.held_back));
    }

    /// Moves to `phase`, and reads the `rest` of the current chunk in it.
    fn enter(&mut self, phase: Phase, rest: &str, write: &mut impl FnMut(Channel, &str)) {
        self.phase = phase;
        self.push(rest, write);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocols::Sink;
    use crate::protocols::llm::tests::RecordingSink;

    #[track_caller]
    fn check(content: &str, reasoning: &str, text: &str) {
        let characters: Vec<char> = content.chars().collect();
        for size in 1..=characters.len() {
            let mut splitter = ThinkSplitter::default();
            let mut sink = RecordingSink::default();
            let mut write = |channel, text: &str| sink.write(channel, text);
            for chunk in characters.chunks(size) {
                splitter.push(&String::from_iter(chunk), &mut write);
            }
            splitter.finish(&mut write);
            assert_eq!((&*sink.reasoning(), &*sink.text()), (reasoning, text), "in chunks of {size}");
        }
    }

    #[test]
    fn a_leading_block_is_reasoning_and_the_space_round_it_is_dropped() {
        check("\n <think>1 < 2 </b></think>\n\nSo é ", "1 < 2 </b>", "So é ");
        check("<think>cut off </thi", "cut off </thi", "");
    }

    #[test]
    fn anything_else_is_answer_and_is_not_trimmed() {
        for content in ["  Use <think>x</think>", " \n", "<thin", "<thinker>", "only a close</think> here"] {
            check(content, "", content);
        }
    }
}
