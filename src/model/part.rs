//! The parts that a message is made of, in the order in which they were written.
//!
//! Parts are stored as JSON, both in messages and in the checkpoints of a running answer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Signature, StepRecord};

/// One piece of a message. An answer may have any number of each kind, in any order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        text: Arc<str>,
    },
    Reasoning {
        /// Empty if the vendor sent only a signature.
        text: Arc<str>,
        /// The vendor's proof that its model wrote this reasoning. Clients never see it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signature: Option<Box<Signature>>,
    },
    Tool(Box<StepRecord>),
    /// An image that the model or agent produced.
    Image {
        /// A `data:` URL.
        url: Arc<str>,
    },
    /// Something from the server that changes how the answer should be read.
    Notice {
        text: Arc<str>,
    },
}

impl Part {
    /// Creates a text, or a reasoning with no signature.
    pub fn new(channel: Channel, text: &str) -> Self {
        match channel {
            Channel::Text => Self::Text { text: text.into() },
            Channel::Reasoning => Self::Reasoning { text: text.into(), signature: None },
        }
    }

    /// Returns this part's text, if the part is of the kind that `channel` names: a text or a reasoning.
    pub fn written(&self, channel: Channel) -> Option<&Arc<str>> {
        match (self, channel) {
            (Self::Text { text }, Channel::Text) | (Self::Reasoning { text, .. }, Channel::Reasoning) => {
                Some(text)
            }
            _ => None,
        }
    }

    /// Returns the step, if this part is one.
    pub fn tool(&self) -> Option<&StepRecord> {
        if let Self::Tool(record) = self { Some(record) } else { None }
    }

    /// Returns the text of the notice, if this part is one.
    pub fn notice(&self) -> Option<&Arc<str>> {
        if let Self::Notice { text } = self { Some(text) } else { None }
    }

    /// Returns roughly how many bytes the part takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Text { text } | Self::Notice { text } => text.len(),
            Self::Reasoning { text, signature } => {
                text.len() + signature.as_deref().map_or(0, Signature::size)
            }
            Self::Tool(record) => record.step.size(),
            Self::Image { url } => url.len(),
        }
    }
}

/// The two kinds of text that a model streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Text,
    Reasoning,
}
