//! The `reasoning_details` of a chat completion, in which OpenRouter and others carry a vendor's signed or
//! encrypted reasoning.
//!
//! A stream sends one fragment of a detail for each token, but a request must send whole details back.
//! This module joins the fragments.
//!
//! `Text` and `Count` are lenient field types: each reads a JSON value of the wrong type as if the field were
//! missing.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::output::Output;
use crate::model::Signature;
use crate::protocols::lenient::{Count, Text};

/// Roughly the memory that one parsed JSON value takes, apart from the bytes of its strings.
const VALUE_OVERHEAD: usize = 64;

/// One entry of `reasoning_details`, or a fragment of one.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ReasoningDetail {
    #[serde(rename = "type", skip_serializing_if = "Text::is_empty")]
    kind: Text,
    #[serde(skip_serializing_if = "Count::is_missing")]
    index: Count,
    #[serde(skip_serializing_if = "Text::is_empty")]
    text: Text,
    #[serde(skip_serializing_if = "Text::is_empty")]
    summary: Text,
    /// Arrives with the last fragment of a signed text.
    #[serde(skip_serializing_if = "Text::is_empty")]
    signature: Text,
    /// Fields such as `id`, `format` and encrypted `data`, which are kept as they came.
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl ReasoningDetail {
    /// The reasoning that a person can read, or `None` if this kind of detail is opaque.
    pub fn readable(&self) -> Option<&str> {
        match &*self.kind {
            "reasoning.summary" => Some(&self.summary),
            "reasoning.text" | "" => Some(&self.text),
            _ => None,
        }
    }

    fn is_continued_by(&self, fragment: &Self) -> bool {
        self.readable().is_some()
            && self.signature.is_empty()
            && self.kind == fragment.kind
            && self.index == fragment.index
    }
}

/// The details that have arrived since the last text or image of the answer.
#[derive(Default)]
pub struct PendingDetails(Vec<ReasoningDetail>);

impl PendingDetails {
    /// Adds a fragment, and counts what is kept of it towards the size of the answer.
    pub fn push(&mut self, fragment: ReasoningDetail, output: &mut Output) {
        if fragment.readable() == Some("") && fragment.signature.is_empty() {
            return;
        }
        match self.0.last_mut().filter(|last| last.is_continued_by(&fragment)) {
            Some(last) => {
                output.add_size(fragment.text.len() + fragment.summary.len() + fragment.signature.len());
                last.text.0.push_str(&fragment.text);
                last.summary.0.push_str(&fragment.summary);
                last.signature = fragment.signature;
                for (name, value) in fragment.other {
                    if !value.is_null() && last.other.get(&name).is_none_or(Value::is_null) {
                        output.add_size(name.len() + memory_size(&value));
                        last.other.insert(name, value);
                    }
                }
            }
            None => {
                output.add_size(size_of::<ReasoningDetail>() + memory_size(&json!(fragment)));
                self.0.push(fragment);
            }
        }
    }

    /// Passes the details on as the signature of the reasoning that has just ended, if there are any.
    pub fn flush(&mut self, output: &mut Output) {
        if !self.0.is_empty() {
            let details = self.0.drain(..).map(|detail| json!(detail)).collect();
            output.signature(Signature::Chat { details });
        }
    }
}

/// Roughly how much memory `value` takes. Many small values take far more than their JSON does.
fn memory_size(value: &Value) -> usize {
    let contents: usize = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(memory_size).sum(),
        Value::Object(fields) => fields.iter().map(|(name, value)| name.len() + memory_size(value)).sum(),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    VALUE_OVERHEAD + contents
}
