//! A message's content on the wire: a plain string, unless it needs a list of parts.

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::HistoryMessage;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Content<'a> {
    Plain(&'a str),
    Parts(Vec<Value>),
}

impl<'a> Content<'a> {
    /// Images go first, where models read them best.
    pub fn new(entry: &'a HistoryMessage, text_type: &str, image: impl Fn(&str) -> Value) -> Self {
        if entry.images.is_empty() {
            return Self::Plain(&entry.text);
        }
        let text = json!({"type": text_type, "text": entry.text});
        Self::Parts(entry.images.iter().map(|url| image(url)).chain([text]).collect())
    }

    /// In the spelling of chat completions.
    pub fn chat(entry: &'a HistoryMessage) -> Self {
        Self::new(entry, "text", |url| json!({"type": "image_url", "image_url": {"url": url}}))
    }
}
