//! A message's `content` field in a request: a plain string where that is enough, or else a list of blocks.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{HistoryMessage, Part};

/// The `content` of one message.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Content<'a> {
    /// Text alone. Some servers accept nothing else.
    Plain(Cow<'a, str>),
    Blocks(Vec<Value>),
}

impl<'a> Content<'a> {
    /// The content for `parts`. `block` writes one part in the protocol's form, or gives `None` for a part
    /// that the protocol does not carry in `content`.
    pub fn new(parts: &'a [Part], block: impl Fn(&Part) -> Option<Value>) -> Self {
        match parts {
            [Part::Text { text }] => Self::Plain(Cow::Borrowed(text)),
            _ => Self::Blocks(parts.iter().filter_map(block).collect()),
        }
    }

    /// The content of `message` in chat completions, which needs blocks only for images.
    pub fn chat(message: &'a HistoryMessage) -> Self {
        if !message.has_images() {
            return Self::Plain(message.text());
        }
        Self::new(&message.parts, |part| match part {
            Part::Text { text } => Some(json!({"type": "text", "text": text})),
            Part::Image { url } => Some(json!({"type": "image_url", "image_url": {"url": url}})),
            Part::Reasoning { .. } | Part::Tool(_) | Part::Notice { .. } => None,
        })
    }
}
