//! The signatures that vendors attach to a model's reasoning.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A vendor's opaque proof that its model wrote a reasoning part, or that reasoning in encrypted form.
///
/// A vendor needs it back, unchanged, to go on with an answer after a tool call. The variant says which
/// protocol can carry it; the message that holds the part says which provider and model issued it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "snake_case")]
pub enum Signature {
    /// The signature of an Anthropic `thinking` block.
    Anthropic { signature: String },
    /// An Anthropic `redacted_thinking` block, which has no readable text.
    AnthropicRedacted { data: String },
    /// A `reasoning` item of the Responses API.
    Responses { item_id: String, encrypted_content: String },
    /// The `reasoning_details` of a chat completion, in the order that they arrived.
    Chat { details: Vec<Value> },
}

impl Signature {
    /// The size of the vendor's data in bytes, which counts towards the size of an answer.
    pub fn size(&self) -> usize {
        match self {
            Self::Anthropic { signature } => signature.len(),
            Self::AnthropicRedacted { data } => data.len(),
            Self::Responses { item_id, encrypted_content } => item_id.len() + encrypted_content.len(),
            Self::Chat { details } => details.iter().map(|detail| detail.to_string().len()).sum(),
        }
    }
}
