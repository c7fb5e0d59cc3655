//! Separates a leading `<think>…</think>` block from the answer, wherever the chunks cut its tags.

use crate::model::Channel;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
/// A model that has written this much white space is not about to open a block.
const LONGEST_LEAD: usize = 1024;

#[derive(Default)]
pub struct ThinkSplitter {
    phase: Phase,
    /// Text that may yet turn out to be the start of the awaited tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Start,
    Thinking,
    AfterBlock,
    Answer,
}

impl ThinkSplitter {
    pub fn push(&mut self, text: &str, out: &mut impl FnMut(Channel, &str)) {
        match self.phase {
            Phase::Answer => out(Channel::Text, text),
            Phase::AfterBlock if text.trim_start().is_empty() => {}
            Phase::AfterBlock => self.enter(Phase::Answer, text.trim_start(), out),
            Phase::Start => {
                let text = std::mem::take(&mut self.held) + text;
                match text.trim_start().strip_prefix(OPEN) {
                    Some(rest) => self.enter(Phase::Thinking, rest, out),
                    None if OPEN.starts_with(text.trim_start()) && text.len() < LONGEST_LEAD => {
                        self.held = text
                    }
                    None => self.enter(Phase::Answer, &text, out),
                }
            }
            Phase::Thinking => {
                let text = std::mem::take(&mut self.held) + text;
                if let Some((reasoning, rest)) = text.split_once(CLOSE) {
                    out(Channel::Reasoning, reasoning);
                    return self.enter(Phase::AfterBlock, rest, out);
                }
                let tag_start = text.rfind('<').filter(|&at| CLOSE.starts_with(&text[at..]));
                let (reasoning, held) = text.split_at(tag_start.unwrap_or(text.len()));
                out(Channel::Reasoning, reasoning);
                held.clone_into(&mut self.held);
            }
        }
    }

    /// Releases what was held back for a tag that never came.
    pub fn finish(&mut self, out: &mut impl FnMut(Channel, &str)) {
        let channel = if self.phase == Phase::Thinking { Channel::Reasoning } else { Channel::Text };
        out(channel, &std::mem::take(&mut self.held));
    }

    fn enter(&mut self, phase: Phase, rest: &str, out: &mut impl FnMut(Channel, &str)) {
        self.phase = phase;
        self.push(rest, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocols::Sink;
    use crate::protocols::llm::reader::tests::Heard;

    #[track_caller]
    fn check(content: &str, reasoning: &str, text: &str) {
        let characters: Vec<char> = content.chars().collect();
        for size in 1..=characters.len() {
            let (mut splitter, mut heard) = (ThinkSplitter::default(), Heard::default());
            let mut out = |channel, text: &str| heard.write(channel, text);
            characters.chunks(size).for_each(|chunk| splitter.push(&String::from_iter(chunk), &mut out));
            splitter.finish(&mut out);
            assert_eq!((&*heard.reasoning, &*heard.text), (reasoning, text), "in chunks of {size}");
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
