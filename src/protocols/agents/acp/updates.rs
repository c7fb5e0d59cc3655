//! The `session/update` notifications that a turn acts on, and the reports on tool calls inside them.

use std::path::PathBuf;

use agent_client_protocol_schema::v1::{ContentChunk, SessionId, ToolCallUpdate};
use serde::Deserialize;
use serde_json::Value;

use crate::protocols::agents::decode::decode;

/// The parameters of `session/update`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpdateParams {
    pub session_id: Option<SessionId>,
    pub update: Update,
}

/// What a `session/update` notification reports.
///
/// `SessionUpdate` in ACP's own crate rejects a kind that it does not know, and a new tool call with no title.
/// Such a call must still be checked against the operator's rules, so here a call's first report is read as
/// loosely as its later ones.
#[derive(Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum Update {
    /// More of the answer.
    AgentMessageChunk(ContentChunk),
    /// More of the model's reasoning.
    AgentThoughtChunk(ContentChunk),
    #[serde(rename = "tool_call")]
    ToolCallStarted(ToolReport),
    #[serde(rename = "tool_call_update")]
    ToolCallChanged(ToolReport),
    #[serde(other)]
    Other,
}

/// A report on a tool call. A field that it leaves out keeps its earlier value.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct ToolReport {
    pub call: ToolCallUpdate,
    /// The error message, if a field that a card would show is malformed, and so is missing from `call`.
    pub defect: Option<String>,
}

/// The fields of a tool call that a card is made from. `ToolCallUpdate` silently drops any that is malformed,
/// such as one diff among several, so each report is also read as this type to find that out.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only checked, never read")]
struct CardFields<'a> {
    name: Option<&'a str>,
    title: Option<&'a str>,
    kind: Option<&'a str>,
    content: Option<Vec<CardBlock>>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[expect(dead_code, reason = "only checked, never read")]
enum CardBlock {
    Diff {
        path: PathBuf,
        old_text: Option<String>,
        new_text: String,
    },
    #[serde(other)]
    Other,
}

impl TryFrom<Value> for ToolReport {
    type Error = serde_json::Error;

    fn try_from(json: Value) -> Result<Self, Self::Error> {
        let defect = decode::<CardFields>("a tool call", &json).err().map(|error| error.message);
        Ok(Self { call: ToolCallUpdate::deserialize(json)?, defect })
    }
}

/// Whether `chunk` comes from a subagent, a helper that the agent has started. OpenCode 2 sends a subagent's
/// text under the parent's session id, and marks it only in `_meta`.
pub fn is_from_subagent(chunk: &ContentChunk) -> bool {
    #[derive(Deserialize)]
    struct ChunkMeta {
        #[serde(rename = "opencode/child-session")]
        child_session: Option<serde::de::IgnoredAny>,
    }
    let meta = chunk.meta.as_ref().and_then(|meta| ChunkMeta::deserialize(meta).ok());
    meta.is_some_and(|meta| meta.child_session.is_some())
}
