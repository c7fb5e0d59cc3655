//! Finds a tool call's output and exit code. ACP has no single place for either.
//!
//! | Agent | Output | Exit code |
//! | --- | --- | --- |
//! | claude | `rawOutput`, as text | None, but the status is `failed` |
//! | codex, pi | chunks in `_meta.terminal_output` | `_meta.terminal_exit.exit_code` |
//! | OpenCode | `content` | `rawOutput.metadata.exit` |
//!
//! The agents are Claude Code, Codex, pi and OpenCode. The other columns name fields of their reports on a tool
//! call. `_meta` is where ACP lets an agent put fields of its own.

use agent_client_protocol_schema::v1::{ContentBlock, Meta, ToolCallContent, ToolCallUpdateFields, ToolKind};
use serde::Deserialize;
use serde_json::Value;

use crate::protocols::agents::decode::lenient;
use crate::protocols::agents::opencode::ToolMetadata;

/// How many bytes are kept at each end of a terminal's output.
const TERMINAL_END_BYTES: usize = 512 << 10;
/// Stands in for the middle of an output that was too long.
const CUT_MARK: &str = "\n[…]\n";

/// What an agent has reported about the terminal in which a call runs.
#[derive(Default)]
pub struct Terminal {
    output: String,
    /// Whether the command exited with a code other than 0, or was killed by a signal.
    has_failed: bool,
}

/// The fields of a report's `_meta` that describe its terminal.
#[derive(Deserialize)]
struct TerminalMeta {
    #[serde(default, deserialize_with = "lenient")]
    terminal_output: Option<TerminalChunk>,
    #[serde(default, deserialize_with = "lenient")]
    terminal_output_delta: Option<TerminalChunk>,
    #[serde(default, deserialize_with = "lenient")]
    terminal_exit: Option<TerminalExit>,
}

#[derive(Deserialize)]
struct TerminalChunk {
    data: String,
}

#[derive(Deserialize)]
struct TerminalExit {
    exit_code: Option<i64>,
    signal: Option<Value>,
}

/// The fields that agents put in a `rawOutput` object.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RawOutput {
    #[serde(deserialize_with = "lenient")]
    output: Option<String>,
    #[serde(deserialize_with = "lenient")]
    formatted_output: Option<String>,
    #[serde(deserialize_with = "lenient")]
    error: Option<String>,
    #[serde(alias = "exitCode", deserialize_with = "lenient")]
    exit_code: Option<i64>,
    /// OpenCode's details on a command: its exit code, and whether it ran out of time.
    #[serde(deserialize_with = "lenient")]
    metadata: Option<ToolMetadata>,
}

impl Terminal {
    /// Takes in the `_meta` of a report on the call.
    pub fn update(&mut self, meta: &Meta) {
        let Ok(meta) = TerminalMeta::deserialize(meta) else { return };
        // Under either name, a chunk is new output to append.
        if let Some(chunk) = meta.terminal_output.or(meta.terminal_output_delta) {
            self.append(&chunk.data);
        }
        if let Some(exit) = meta.terminal_exit {
            self.has_failed = exit.exit_code.is_some_and(|code| code != 0) || exit.signal.is_some();
        }
    }

    fn append(&mut self, text: &str) {
        self.output.push_str(text);
        // The start and the end are kept. The middle may grow to the same size first, so that cutting is rare.
        if self.output.len() > 3 * TERMINAL_END_BYTES {
            let start = self.output.floor_char_boundary(TERMINAL_END_BYTES);
            let end = self.output.floor_char_boundary(self.output.len() - TERMINAL_END_BYTES);
            self.output.replace_range(start..end, CUT_MARK);
        }
    }
}

/// Whether the call ran a command that did not succeed. Several agents call such a step `completed`.
pub fn command_failed(call: &ToolCallUpdateFields, terminal: &Terminal) -> bool {
    if terminal.has_failed {
        return true;
    }
    // The output of any other kind of tool could have these fields with another meaning.
    if call.kind != Some(ToolKind::Execute) {
        return false;
    }
    let raw = raw_fields(call);
    raw.exit_code.is_some_and(|code| code != 0)
        || raw.metadata.is_some_and(|metadata| metadata.command_failed())
}

/// The output or error of a call that has ended, if the agent reported any.
pub fn text(call: &ToolCallUpdateFields, terminal: &Terminal) -> Option<String> {
    if !terminal.output.is_empty() {
        return Some(terminal.output.clone());
    }
    // This goes before `content`, where claude leaves the description of a command that printed nothing.
    if let Some(Value::String(text)) = &call.raw_output {
        return Some(text.clone());
    }
    let blocks: Vec<_> = call.content.iter().flatten().filter_map(block_text).collect();
    if !blocks.is_empty() {
        return Some(blocks.join("\n"));
    }
    let raw = raw_fields(call);
    if let Some(text) = raw.output.or(raw.formatted_output).or(raw.error) {
        return Some(text);
    }
    // Only OpenCode sends `metadata`. With no output beside it, there is nothing worth showing.
    if raw.metadata.is_some() {
        return None;
    }
    call.raw_output.as_ref().map(Value::to_string)
}

/// The call's `rawOutput`, if that is an object. Otherwise every field is `None`.
fn raw_fields(call: &ToolCallUpdateFields) -> RawOutput {
    match &call.raw_output {
        Some(raw @ Value::Object(_)) => RawOutput::deserialize(raw).unwrap_or_default(),
        _ => RawOutput::default(),
    }
}

/// A block of output as text. An image appears as its media type.
fn block_text(block: &ToolCallContent) -> Option<String> {
    let ToolCallContent::Content(block) = block else { return None };
    match &block.content {
        ContentBlock::Text(content) => Some(content.text.clone()),
        ContentBlock::Image(image) => Some(format!("[{}]", image.mime_type)),
        ContentBlock::ResourceLink(link) => Some(link.uri.clone()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use agent_client_protocol_schema::v1::ToolCallUpdate;
    use serde_json::json;

    use super::*;

    #[test]
    fn output_and_exit_code_are_found_wherever_an_agent_puts_them() {
        let content = json!([{"type": "content", "content": {"type": "text", "text": "out"}}]);
        let in_terminal = |code| json!({"terminal_output": {"data": "out"}, "terminal_exit": {"exit_code": code, "signal": null}});
        for (mut report, has_failed) in [
            (json!({"rawOutput": "out", "content": []}), false),
            (json!({"_meta": in_terminal(0)}), false),
            (json!({"_meta": in_terminal(2)}), true),
            (json!({"content": content, "rawOutput": {"metadata": {"exit": 0}}}), false),
            (json!({"content": content, "rawOutput": {"metadata": {"exit": 1}}}), true),
            (json!({"rawOutput": {"output": "out", "metadata": {"exit": null}}}), true),
            (json!({"rawOutput": {"formatted_output": "out", "exit_code": 1}}), true),
        ] {
            report["toolCallId"] = "1".into();
            report["kind"] = "execute".into();
            let call = ToolCallUpdate::deserialize(&report).unwrap();
            let mut terminal = Terminal::default();
            terminal.update(&call.meta.unwrap_or_default());
            assert_eq!(text(&call.fields, &terminal).as_deref(), Some("out"), "{report}");
            assert_eq!(command_failed(&call.fields, &terminal), has_failed, "{report}");
        }
    }

    #[test]
    fn endless_terminal_output_keeps_only_its_start_and_its_end() {
        let mut terminal = Terminal::default();
        terminal.append("first");
        for _ in 0..100 {
            terminal.append(&"é".repeat(50_000));
        }
        terminal.append("last");
        assert!(terminal.output.starts_with("first") && terminal.output.ends_with("last"));
        assert!(terminal.output.len() <= 3 * TERMINAL_END_BYTES);
        assert_eq!(terminal.output.matches(CUT_MARK).count(), 1);
    }
}
