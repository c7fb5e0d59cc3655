//! An answer while it is being written: its parts in order, their events, and what checkpoints hold of them.
//!
//! One rule builds the parts, whether from a provider's output or from checkpoints after a crash: text extends the
//! last part if that is of its kind, a step with a known id is replaced in place, and anything else is a new part.
//! Clients apply the same rule to the events.
//!
//! An *offer of choices* is JSON with which a model may end its text. Clients get it as buttons: see `turn/choices`.

use std::collections::HashMap;
use std::sync::Arc;

use super::final_text::replace_text;
use crate::model::{
    Channel, Event, Part, Signature, StepRecord, StepView, THINKING_CLOSE, THINKING_OPEN, Thinking,
    ToolStatus, ToolStep,
};
use crate::turn::showable_len;

/// Past this many parts, text and reasoning that alternate no longer start new ones. A part costs far more than a
/// token, so a provider that alternated with every token could otherwise multiply the size of its answer.
const MAX_ALTERNATING_PARTS: usize = 4096;
/// Notices past this number are announced, but not stored.
const MAX_NOTICES: usize = 64;

/// The parts of a running answer, as far as subscribers have seen them.
#[derive(Default)]
pub struct Draft {
    /// Whether reasoning gets events of its own (`Omit`), or is sent in the text as a `<thinking>` block (`Inline`).
    thinking: Thinking,
    parts: Vec<DraftPart>,
    /// The index in `parts` of each step, by its id.
    step_indexes: HashMap<String, usize>,
    /// The notices in `parts`.
    notices: Vec<Arc<str>>,
    /// Whether the text may end in an offer of choices, which is never shown as text.
    hides_choices: bool,
    /// The end of the text, kept out of `parts` and events for as long as it may be such an offer.
    held_text: String,
    /// The point that `parts` has reached.
    written: Mark,
    /// How far the stored checkpoints reach.
    saved: Mark,
    /// Whether the store may hold checkpoints, counting one that is still on its way.
    has_checkpoints: bool,
}

/// A point in the writing of a draft.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    /// The number of the checkpoint that reaches this point.
    pub number: u32,
    /// How many changes the parts have had.
    revision: usize,
    text_bytes: usize,
    reasoning_bytes: usize,
}

impl Mark {
    fn bytes(&mut self, channel: Channel) -> &mut usize {
        match channel {
            Channel::Text => &mut self.text_bytes,
            Channel::Reasoning => &mut self.reasoning_bytes,
        }
    }
}

struct DraftPart {
    content: Content,
    /// The revision of the draft at which this part last changed.
    revision: usize,
}

/// A [`Part`] in a form that can grow.
enum Content {
    Written {
        channel: Channel,
        text: String,
        /// The vendor's signature of this reasoning. Text has none.
        signature: Option<Box<Signature>>,
    },
    Step(Box<StepRecord>),
    /// A notice or an image.
    Fixed(Part),
}

impl Content {
    /// Returns whether more of `channel` may be added to this part. Reasoning that the vendor has signed is closed.
    fn is_open_for(&self, channel: Channel) -> bool {
        matches!(self, Self::Written { channel: own, signature: None, .. } if *own == channel)
    }

    /// Returns the part, without the first `skipped` bytes of its text or reasoning.
    fn to_part(&self, skipped: usize) -> Part {
        match self {
            Self::Written { channel: Channel::Text, text, .. } => Part::Text { text: text[skipped..].into() },
            Self::Written { channel: Channel::Reasoning, text, signature } => {
                Part::Reasoning { text: text[skipped..].into(), signature: signature.clone() }
            }
            Self::Step(record) => Part::Tool(record.clone()),
            Self::Fixed(part) => part.clone(),
        }
    }
}

impl Draft {
    pub fn new(thinking: Thinking) -> Self {
        Self { thinking, ..Self::default() }
    }

    /// Rebuilds a draft from the parts of its checkpoints, in order, or from those of a finished answer.
    pub fn from_stored(parts: &[Part], thinking: Thinking) -> Self {
        let mut draft = Self::new(thinking);
        for part in parts {
            match part {
                Part::Text { text } => draft.append(Channel::Text, text),
                Part::Reasoning { text, signature } => {
                    draft.append(Channel::Reasoning, text);
                    if let Some(signature) = signature {
                        draft.sign(signature.clone());
                    }
                }
                Part::Tool(record) => draft.put_step(StepRecord::clone(record), |_| {}),
                Part::Image { url } => draft.add_image(url.clone(), |_| {}),
                Part::Notice { text } => draft.add_notice(text, |_| {}),
            }
        }
        // All of this is stored already, and a draft that is rebuilt writes no checkpoint of its own.
        draft.saved = Mark { revision: usize::MAX, ..draft.written };
        draft.has_checkpoints = true;
        draft
    }

    /// Keeps an offer of choices at the end of the text out of the events.
    pub fn hide_choices(&mut self) {
        self.hides_choices = true;
    }

    /// Adds text or reasoning. Every token passes through here, and allocates only when a part has to grow.
    pub fn write(&mut self, channel: Channel, text: &str, emit: impl FnOnce(Event)) {
        if channel == Channel::Reasoning {
            return self.show_reasoning(text, emit);
        }
        // `showable_len` is the length of the text that is certainly not part of an offer.
        let may_be_choices =
            self.hides_choices && (!self.held_text.is_empty() || showable_len(text, false) < text.len());
        if may_be_choices {
            self.held_text.push_str(text);
            self.show_held_text(showable_len(&self.held_text, false), emit);
        } else {
            self.show_text(text, emit);
        }
    }

    /// Shows text that was held back only because more text could have made it an offer of choices.
    pub fn release_held_text(&mut self, emit: impl FnOnce(Event)) {
        let has_ended = true;
        self.show_held_text(showable_len(&self.held_text, has_ended), emit);
    }

    /// Emits the last deltas. They close a `<thinking>` block that no text has followed.
    pub fn close(&mut self, mut emit: impl FnMut(Event)) {
        self.release_held_text(&mut emit);
        if self.is_thinking_block_open() {
            emit(Event::Delta { text: THINKING_CLOSE.into() });
        }
    }

    /// Signs and ends the last part if that is unsigned reasoning. Otherwise the signature is a part of its own.
    pub fn sign(&mut self, signature: Box<Signature>) {
        let revision = self.next_revision();
        match self.parts.last_mut() {
            Some(DraftPart {
                content: Content::Written { channel: Channel::Reasoning, signature: unsigned @ None, .. },
                revision: changed_at,
            }) => {
                *unsigned = Some(signature);
                *changed_at = revision;
            }
            _ => self.push(Content::Written {
                channel: Channel::Reasoning,
                text: String::new(),
                signature: Some(signature),
            }),
        }
    }

    pub fn add_image(&mut self, url: Arc<str>, mut emit: impl FnMut(Event)) {
        self.release_held_text(&mut emit);
        emit(Event::Image { url: (*url).into() });
        self.push(Content::Fixed(Part::Image { url }));
    }

    /// Adds a notice. One that the answer already has is announced again, but stored only once.
    pub fn add_notice(&mut self, text: &str, emit: impl FnOnce(Event)) {
        let stored = self.notices.len() < MAX_NOTICES && self.notices.iter().all(|known| **known != *text);
        emit(Event::Notice { text: text.into(), stored });
        if stored {
            let text: Arc<str> = text.into();
            self.notices.push(text.clone());
            self.push(Content::Fixed(Part::Notice { text }));
        }
    }

    /// Takes a protocol's report of a step. The step keeps its decision, and any details that the report lacks.
    pub fn report_step(&mut self, step: ToolStep, emit: impl FnMut(Event)) {
        // A record is the step with the id of its card and the decision on that card, if it has them.
        let mut record = StepRecord { step, card: None, decision: None };
        if let Some(known) = self.step(&record.step.id) {
            record.card = known.card;
            record.decision = known.decision.clone();
            record.step.arguments = record.step.arguments.or_else(|| known.step.arguments.clone());
            record.step.result = record.step.result.or_else(|| known.step.result.clone());
        }
        self.put_step(record, emit);
    }

    /// Replaces the step with the same id, or else appends `record`.
    pub fn put_step(&mut self, record: StepRecord, mut emit: impl FnMut(Event)) {
        let known_index = self.step_indexes.get(&record.step.id).copied();
        if known_index.is_none() {
            self.release_held_text(&mut emit);
        }
        emit(Event::Tool(StepView::new(&record)));
        if let Some(index) = known_index {
            let revision = self.next_revision();
            self.parts[index] = DraftPart { content: Content::Step(Box::new(record)), revision };
        } else {
            self.step_indexes.insert(record.step.id.clone(), self.parts.len());
            self.push(Content::Step(Box::new(record)));
        }
    }

    pub fn step(&self, id: &str) -> Option<&StepRecord> {
        match &self.parts[*self.step_indexes.get(id)?].content {
            Content::Step(record) => Some(record),
            _ => None,
        }
    }

    pub fn has_steps_or_images(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part.content, Content::Step(_) | Content::Fixed(Part::Image { .. })))
    }

    /// Returns all the text that the provider has streamed, with any that is held back.
    pub fn streamed_text(&self) -> String {
        let mut streamed = String::with_capacity(self.written.text_bytes + self.held_text.len());
        for part in &self.parts {
            if let Content::Written { channel: Channel::Text, text, .. } = &part.content {
                streamed.push_str(text);
            }
        }
        streamed + &self.held_text
    }

    /// Returns the parts as far as subscribers have seen them.
    pub fn parts(&self) -> Vec<Part> {
        self.parts.iter().map(|part| part.content.to_part(0)).collect()
    }

    /// Returns the parts of the finished answer, with `final_text` in place of the streamed text if it is given.
    pub fn final_parts(&self, final_text: Option<&str>) -> Vec<Part> {
        let mut parts = self.parts();
        for part in &mut parts {
            if let Part::Tool(record) = part
                && record.step.status == ToolStatus::Running
            {
                record.step.status = ToolStatus::Stopped;
            }
        }
        match final_text {
            Some(text) => replace_text(parts, text),
            None if self.held_text.is_empty() => parts,
            None => replace_text(parts, &self.streamed_text()),
        }
    }

    pub fn has_checkpoints(&self) -> bool {
        self.has_checkpoints
    }

    pub fn has_unsaved(&self) -> bool {
        self.written.revision > self.saved.revision
    }

    /// Returns what no stored checkpoint holds, if anything, and the mark to pass to [`Draft::saved`].
    pub fn checkpoint(&mut self) -> Option<(Vec<Part>, Mark)> {
        if !self.has_unsaved() {
            return None;
        }
        let mut unsaved = Vec::new();
        // Text and reasoning only grow at their ends, so the saved bytes are the first of each.
        let mut to_skip = self.saved;
        for part in &self.parts {
            let mut skipped = 0;
            if let Content::Written { channel, text, .. } = &part.content {
                skipped = text.len().min(*to_skip.bytes(*channel));
                *to_skip.bytes(*channel) -= skipped;
            }
            if part.revision <= self.saved.revision {
                continue;
            }
            unsaved.push(match &part.content {
                // A running step's output may grow for an hour, and each checkpoint would hold all of it again.
                Content::Step(record) if record.step.status == ToolStatus::Running => {
                    // The view has a long result cut short.
                    let StepView { step, decision, .. } = StepView::new(record);
                    Part::Tool(Box::new(StepRecord { step, card: record.card, decision }))
                }
                content => content.to_part(skipped),
            });
        }
        self.has_checkpoints = true;
        Some((unsaved, Mark { number: self.saved.number + 1, ..self.written }))
    }

    /// Notes that the checkpoint that came with `mark` is stored.
    pub fn saved(&mut self, mark: Mark) {
        self.saved = mark;
    }

    fn show_reasoning(&mut self, text: &str, emit: impl FnOnce(Event)) {
        match self.thinking {
            Thinking::Omit => emit(Event::Reasoning { text: text.into() }),
            // The one `<thinking>` block has been closed. The final message has this reasoning inside it.
            Thinking::Inline if self.written.text_bytes > 0 => {}
            Thinking::Inline if self.is_thinking_block_open() => emit(Event::Delta { text: text.into() }),
            Thinking::Inline => emit(Event::Delta { text: [THINKING_OPEN, text].concat().into() }),
        }
        self.append(Channel::Reasoning, text);
    }

    fn show_text(&mut self, text: &str, emit: impl FnOnce(Event)) {
        if text.is_empty() {
            return;
        }
        if self.is_thinking_block_open() {
            emit(Event::Delta { text: [THINKING_CLOSE, text].concat().into() });
        } else {
            emit(Event::Delta { text: text.into() });
        }
        self.append(Channel::Text, text);
    }

    /// Shows the first `bytes` of the held text.
    fn show_held_text(&mut self, bytes: usize, emit: impl FnOnce(Event)) {
        // The buffer is put back, so that its capacity is used again.
        let mut held_text = std::mem::take(&mut self.held_text);
        self.show_text(&held_text[..bytes], emit);
        held_text.drain(..bytes);
        self.held_text = held_text;
    }

    fn is_thinking_block_open(&self) -> bool {
        self.thinking == Thinking::Inline && self.written.text_bytes == 0 && self.written.reasoning_bytes > 0
    }

    /// Adds `added` to the open part of `channel`, or starts a part with it.
    fn append(&mut self, channel: Channel, added: &str) {
        if added.is_empty() {
            return;
        }
        *self.written.bytes(channel) += added.len();
        let Some(index) = self.open_part(channel) else {
            return self.push(Content::Written { channel, text: added.to_owned(), signature: None });
        };
        let revision = self.next_revision();
        let part = &mut self.parts[index];
        part.revision = revision;
        if let Content::Written { text, .. } = &mut part.content {
            text.push_str(added);
        }
    }

    /// Returns the index of the part that more of `channel` extends, if there is one.
    fn open_part(&self, channel: Channel) -> Option<usize> {
        let count = self.parts.len();
        match self.parts.as_slice() {
            [.., last] if last.content.is_open_for(channel) => Some(count - 1),
            // With too many parts, the part before the last is extended instead.
            [.., previous, DraftPart { content: Content::Written { channel: last_channel, .. }, .. }]
                if count >= MAX_ALTERNATING_PARTS
                    && *last_channel != channel
                    && previous.content.is_open_for(channel) =>
            {
                Some(count - 2)
            }
            _ => None,
        }
    }

    fn push(&mut self, content: Content) {
        let revision = self.next_revision();
        self.parts.push(DraftPart { content, revision });
    }

    fn next_revision(&mut self) -> usize {
        self.written.revision += 1;
        self.written.revision
    }
}
