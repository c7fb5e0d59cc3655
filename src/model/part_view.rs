//! The parts of an answer as clients see them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Part, StepDecision, StepRecord, ToolStep};

/// The most bytes of a step's result that a page of messages or an event carries.
const MAX_RESULT_BYTES: usize = 16 << 10;

/// Stands where the middle of a long result was left out.
const CUT_MARK: &str = "\n[…]\n";

/// One piece of an answer.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PartView {
    Text {
        text: Arc<str>,
    },
    Reasoning {
        text: Arc<str>,
    },
    Tool {
        /// The id of an entry of the message's `tools`.
        id: String,
    },
    Notice {
        text: Arc<str>,
    },
    Image {
        /// A `data:` URL.
        url: Arc<str>,
    },
}

impl PartView {
    /// Returns the views of `parts`.
    ///
    /// The list is empty if there is at most one reasoning followed by one text, because `MessageView` already has
    /// those in its `reasoning` and `text` fields.
    pub(super) fn list(parts: &[Part]) -> Vec<Self> {
        let mut visible = parts.iter().filter(|part| is_visible(part)).peekable();
        visible.next_if(|part| matches!(part, Part::Reasoning { .. }));
        visible.next_if(|part| matches!(part, Part::Text { .. }));
        let has_other_parts = visible.next().is_some();
        if !has_other_parts {
            return Vec::new();
        }
        parts.iter().filter(|part| is_visible(part)).map(Self::new).collect()
    }

    fn new(part: &Part) -> Self {
        match part {
            Part::Text { text } => Self::Text { text: text.clone() },
            Part::Reasoning { text, .. } => Self::Reasoning { text: text.clone() },
            Part::Tool(record) => Self::Tool { id: record.step.id.clone() },
            Part::Notice { text } => Self::Notice { text: text.clone() },
            Part::Image { url } => Self::Image { url: url.clone() },
        }
    }
}

/// Returns `false` for a reasoning with no text, for which the vendor sent only an opaque signature.
fn is_visible(part: &Part) -> bool {
    !matches!(part, Part::Reasoning { text, .. } if text.is_empty())
}

/// Something from the server that changes how an answer should be read.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NoticeView {
    pub text: Arc<str>,
}

/// A tool call, with the decision on it and its result.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepView {
    #[serde(flatten)]
    pub step: ToolStep,
    /// Whether the middle of `result` is left out. The step's own route gives all of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub result_cut: bool,
    /// Present once the step's approval or question is settled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<StepDecision>,
}

impl StepView {
    /// Creates the view for pages and events, in which a long result is cut.
    pub fn new(record: &StepRecord) -> Self {
        let step = &record.step;
        let Some(result) = step.result.as_deref().filter(|result| result.len() > MAX_RESULT_BYTES) else {
            return Self::whole(record);
        };
        let step = ToolStep {
            id: step.id.clone(),
            name: step.name.clone(),
            status: step.status,
            // The start of the step's command or arguments.
            preview: step.preview.clone(),
            arguments: step.arguments.clone(),
            result: Some(cut_middle(result)),
        };
        Self { step, result_cut: true, decision: record.decision.clone() }
    }

    /// Creates a view with all of the result.
    pub fn whole(record: &StepRecord) -> Self {
        Self { step: record.step.clone(), result_cut: false, decision: record.decision.clone() }
    }
}

/// Keeps both ends of a long result, since a command's error is usually at its end.
fn cut_middle(result: &str) -> String {
    let half = (MAX_RESULT_BYTES - CUT_MARK.len()) / 2;
    let start = &result[..result.floor_char_boundary(half)];
    let end = &result[result.ceil_char_boundary(result.len() - half)..];
    [start, CUT_MARK, end].concat()
}
