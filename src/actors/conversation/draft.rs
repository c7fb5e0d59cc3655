//! An answer while it is being written: how much of it has been shown, and how much saved.

use indexmap::IndexMap;

use crate::model::{
    Channel, Event, Part, StepRecord, THINKING_CLOSE, THINKING_OPEN, Thinking, ToolStatus, ToolStep,
};
use crate::turn::visible_end;

#[derive(Default)]
pub struct Draft {
    thinking: Thinking,
    /// Whether the text may end in choices, which are never shown as text.
    hides_choices: bool,
    text: String,
    /// How many bytes of the text viewers have had.
    shown: usize,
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
    pub fn new(thinking: Thinking, hides_choices: bool) -> Self {
        Self { thinking, hides_choices, ..Self::default() }
    }

    pub fn recovered(checkpoints: &[Part], thinking: Thinking) -> Self {
        let mut draft = Self { checkpointed: true, ..Self::new(thinking, false) };
        for part in checkpoints {
            match part {
                Part::Text { text } => draft.append(Channel::Text, text, |_| ()),
                Part::Reasoning { text, .. } => draft.append(Channel::Reasoning, text, |_| ()),
                Part::Tool(record) => draft.report(record.step.clone()),
                Part::Image { .. } | Part::Notice { .. } => {}
            }
        }
        draft
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    pub fn is_checkpointed(&self) -> bool {
        self.checkpointed
    }

    pub fn append(&mut self, channel: Channel, text: &str, emit: impl FnOnce(Event)) {
        if channel == Channel::Text {
            self.text.push_str(text);
            return self.show(false, emit);
        }
        match self.thinking {
            Thinking::Omit => emit(Event::Reasoning { text: text.into() }),
            // The one block is closed. The final message has this in its place.
            Thinking::Inline if self.shown > 0 => {}
            Thinking::Inline if self.reasoning.is_empty() => {
                emit(Event::Delta { text: [THINKING_OPEN, text].concat().into() })
            }
            Thinking::Inline => emit(Event::Delta { text: text.into() }),
        }
        self.reasoning.push_str(text);
    }

    /// No more text will come, so what was held back in case it began a marker is text.
    pub fn show_rest(&mut self, emit: impl FnOnce(Event)) {
        self.show(true, emit);
    }

    /// The last of the deltas, which closes a `<thinking>` block that no answer followed.
    pub fn close(&mut self, mut emit: impl FnMut(Event)) {
        self.show_rest(&mut emit);
        if self.is_block_open() {
            emit(Event::Delta { text: THINKING_CLOSE.into() });
        }
    }

    pub fn report(&mut self, step: ToolStep) {
        self.tool_reports += 1;
        self.tools.insert(step.id.clone(), (self.tool_reports, step));
    }

    /// As far as viewers have seen.
    pub fn parts(&self) -> Vec<Part> {
        self.parts_after(Mark::default(), &self.text[..self.shown])
    }

    /// The parts of the finished answer, with `text` in place of what was streamed.
    pub fn final_parts(&self, text: Option<&str>) -> Vec<Part> {
        let mut parts = self.parts_after(Mark::default(), text.unwrap_or(&self.text));
        for part in &mut parts {
            if let Part::Tool(record) = part
                && record.step.status == ToolStatus::Running
            {
                record.step.status = ToolStatus::Stopped;
            }
        }
        parts
    }

    /// What no checkpoint holds yet, if anything. It stays unsaved until [`Self::saved`] says otherwise.
    pub fn unsaved(&mut self) -> Option<(Vec<Part>, Mark)> {
        let parts =
            Some(self.parts_after(self.saved, &self.text[..self.shown])).filter(|parts| !parts.is_empty())?;
        self.checkpointed = true;
        let (number, reasoning) = (self.saved.number + 1, self.reasoning.len());
        Some((parts, Mark { number, text: self.shown, reasoning, tool_reports: self.tool_reports }))
    }

    pub fn saved(&mut self, mark: Mark) {
        self.saved = mark;
    }

    fn show(&mut self, has_ended: bool, emit: impl FnOnce(Event)) {
        let unshown = &self.text[self.shown..];
        let text = if self.hides_choices { &unshown[..visible_end(unshown, has_ended)] } else { unshown };
        if !text.is_empty() {
            emit(Event::Delta {
                text: if self.is_block_open() { [THINKING_CLOSE, text].concat().into() } else { text.into() },
            });
            self.shown += text.len();
        }
    }

    fn is_block_open(&self) -> bool {
        self.thinking == Thinking::Inline && self.shown == 0 && !self.reasoning.is_empty()
    }

    fn parts_after(&self, mark: Mark, text: &str) -> Vec<Part> {
        let prose =
            [(Channel::Reasoning, &self.reasoning[mark.reasoning..]), (Channel::Text, &text[mark.text..])];
        let prose = prose
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(channel, text)| Part::new(channel, text));
        let tools = self.tools.values().filter(|(report, _)| *report > mark.tool_reports);
        prose
            .chain(
                tools
                    .map(|(_, step)| Part::Tool(Box::new(StepRecord { step: step.clone(), decision: None }))),
            )
            .collect()
    }
}
