//! Reads conversations from a JSONL data set. Only the user messages and the system prompt are kept, since the
//! provider under test writes the answers.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;

use crate::protocols::json::{items, text};

const MAX_FILE_BYTES: u64 = 1 << 30;

/// One line of a data set.
pub struct DatasetConversation {
    /// The system prompt.
    pub system: Option<Arc<str>>,
    /// The user messages, in order. There is at least one.
    pub messages: Vec<Arc<str>>,
}

/// Reads the whole data set. Fails if any line is malformed, or if there is no conversation.
pub fn read(path: &Path) -> anyhow::Result<Vec<DatasetConversation>> {
    let name = path.display();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    let mut reader = BufReader::new(file.take(MAX_FILE_BYTES));
    let mut conversations = Vec::new();
    for (line, number) in reader.by_ref().lines().zip(1..) {
        let line = line.with_context(|| format!("cannot read {name}, line {number}. Save it as UTF-8"))?;
        // Some editors put a byte order mark at the start of a file.
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            conversations.push(parse_line(line).with_context(|| format!("{name}, line {number}"))?);
        }
    }
    // `limit` is what remains of `MAX_FILE_BYTES`. If nothing remains, the reader stopped there.
    let bytes_to_spare = reader.get_ref().limit();
    ensure!(bytes_to_spare > 0, "{name} is larger than 1 GiB. Use a part of it");
    ensure!(!conversations.is_empty(), "{name} holds no conversation");
    Ok(conversations)
}

/// Parses a line that has `prompt`, `turns`, OpenAI's `messages` or ShareGPT's `conversations`.
fn parse_line(line: &str) -> anyhow::Result<DatasetConversation> {
    let record: Value = serde_json::from_str(line).map_err(|error| {
        anyhow!("it is not JSON, at column {}. Put each conversation on one line of its own", error.column())
    })?;
    let mut system = None;
    // A key that is absent gives an empty text or list, and empty messages are dropped below.
    let mut messages = vec![content_text(&record["prompt"])];
    messages.extend(items(&record["turns"]).iter().map(content_text));
    for message in items(&record["messages"]).iter().chain(items(&record["conversations"])) {
        // OpenAI's format has `role` and `content`, and ShareGPT's has `from` and `value`.
        let role = text(message.get("role").unwrap_or(&message["from"])).trim().to_lowercase();
        let content = content_text(message.get("content").unwrap_or(&message["value"]));
        match role.as_str() {
            "user" | "human" => messages.push(content),
            "system" | "developer" => system = Some(content),
            "assistant" | "gpt" | "chatgpt" | "bard" | "bing" | "model" | "tool" | "function" => {}
            other => bail!("a message has the role {other:?}. Use user, assistant or system"),
        }
    }
    messages.retain(|message| !message.trim().is_empty());
    ensure!(
        !messages.is_empty(),
        "it has no user's message. Give it `prompt`, `turns`, `messages` or `conversations`"
    );
    Ok(DatasetConversation { system, messages })
}

/// The text of a message's content, which is a string or a list of parts. It is empty for anything else.
fn content_text(content: &Value) -> Arc<str> {
    if let Some(whole) = content.as_str() {
        return whole.into();
    }
    let joined: String = items(content).iter().map(|part| text(&part["text"])).collect();
    joined.into()
}
