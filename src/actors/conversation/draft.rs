//! An answer while it is being written, and how much of it has been saved.

use std::borrow::Cow;

use indexmap::IndexMap;

use crate::model::{Channel, Event, Part, THINKING_CLOSE, THINKING_OPEN, Thinking, ToolStatus, ToolStep};

#[derive(Default)]
pub struct Draft {
    text: String,
    reasoning: String,
    /// By id, each with the number of its latest report.
    tools: IndexMap<String, (usize, ToolStep)>,
    tool_reports: usize,
    saved: Mark,
    /// Whether the store may hold checkpoints, counting one that is still on its way.
    checkpointed: bool,
}

/// How far a checkpoint reaches.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub number: u32,
    text: usize,
    reasoning: usize,
    tool_reports: usize,
}

impl Draft {
    pub fn recovered(checkpoints: &[Part]) -> Self {
        let mut draft = Self { checkpointed: true, ..Self::default() };
        checkpoints.iter().filter_map(Part::content).for_each(|(channel, text)| draft.append(channel, text));
        checkpoints.iter().filter_map(Part::tool).for_each(|step| draft.report(step.clone()));
        draft
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_checkpointed(&self) -> bool {
        self.checkpointed
    }

    pub fn append(&mut self, channel: Channel, text: &str) {
        match channel {
            Channel::Text => self.text.push_str(text),
            Channel::Reasoning => self.reasoning.push_str(text),
        }
    }

    pub fn report(&mut self, step: ToolStep) {
        self.tool_reports += 1;
        self.tools.insert(step.id.clone(), (self.tool_reports, step));
    }

    pub fn is_blank(&self) -> bool {
        self.text.is_empty() && self.tools.is_empty()
    }

    /// The parts of the finished answer, with `text` in place of what was streamed.
    pub fn final_parts(&self, text: Option<&str>) -> Vec<Part> {
        let mut parts = self.parts();
        for part in &mut parts {
            if let Part::Tool(step) = part
                && step.status == ToolStatus::Running
            {
                step.status = ToolStatus::Stopped;
            }
        }
        if let Some(text) = text {
            parts.retain(|part| !matches!(part, Part::Text { .. }));
            parts.push(Part::new(Channel::Text, text));
        }
        parts
    }

    /// The event that shows `text`, which is about to be appended.
    pub fn event<'a>(&self, thinking: Thinking, channel: Channel, text: &'a str) -> Option<Event<'a>> {
        let text: Cow<str> = match (thinking, channel) {
            (Thinking::Omit, Channel::Reasoning) => return Some(Event::Reasoning { text: text.into() }),
            // The one block is closed. The final message has this in its place.
            (Thinking::Inline, Channel::Reasoning) if !self.text.is_empty() => return None,
            (Thinking::Inline, Channel::Reasoning) if self.reasoning.is_empty() => {
                [THINKING_OPEN, text].concat().into()
            }
            (Thinking::Inline, Channel::Text) if self.is_thinking() => [THINKING_CLOSE, text].concat().into(),
            _ => text.into(),
        };
        Some(Event::Delta { text })
    }

    /// There is reasoning, and no answer yet.
    pub fn is_thinking(&self) -> bool {
        self.text.is_empty() && !self.reasoning.is_empty()
    }

    pub fn parts(&self) -> Vec<Part> {
        self.parts_after(Mark::default())
    }

    /// What no checkpoint holds yet, if anything. It stays unsaved until [`Self::saved`] says otherwise.
    pub fn unsaved(&mut self) -> Option<(Vec<Part>, Mark)> {
        let parts = Some(self.parts_after(self.saved)).filter(|parts| !parts.is_empty())?;
        self.checkpointed = true;
        Some((
            parts,
            Mark {
                number: self.saved.number + 1,
                text: self.text.len(),
                reasoning: self.reasoning.len(),
                tool_reports: self.tool_reports,
            },
        ))
    }

    pub fn saved(&mut self, mark: Mark) {
        self.saved = mark;
    }

    fn parts_after(&self, mark: Mark) -> Vec<Part> {
        let parts = [
            (Channel::Reasoning, &self.reasoning[mark.reasoning..]),
            (Channel::Text, &self.text[mark.text..]),
        ];
        let prose = parts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(channel, text)| Part::new(channel, text));
        let tools = self.tools.values().filter(|(report, _)| *report > mark.tool_reports);
        prose.chain(tools.map(|(_, step)| Part::Tool(step.clone().into()))).collect()
    }
}
