//! Conversations from a JSONL file. Only the user's side is taken, since the answers are to be real.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;

use crate::protocols::json::{items, text};

const LARGEST: u64 = 1 << 30;

pub struct Dialogue {
    pub system: Option<Arc<str>>,
    /// At least one.
    pub messages: Vec<Arc<str>>,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Dialogue>> {
    let name = path.display();
    let mut file =
        BufReader::new(File::open(path).with_context(|| format!("cannot read {name}"))?.take(LARGEST));
    let mut dialogues = Vec::new();
    for (line, number) in file.by_ref().lines().zip(1..) {
        let line = line.with_context(|| format!("cannot read {name}, line {number}. Save it as UTF-8"))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            dialogues.push(dialogue(line).with_context(|| format!("{name}, line {number}"))?);
        }
    }
    ensure!(file.get_ref().limit() > 0, "{name} is larger than 1 GiB. Use a part of it");
    ensure!(!dialogues.is_empty(), "{name} holds no conversation");
    Ok(dialogues)
}

fn dialogue(line: &str) -> anyhow::Result<Dialogue> {
    let record: Value = serde_json::from_str(line).map_err(|error| {
        anyhow!("it is not JSON, at column {}. Put each conversation on one line of its own", error.column())
    })?;
    let (mut system, mut messages) = (None, Vec::<Arc<str>>::new());
    messages.extend(
        [&record["prompt"]].into_iter().chain(items(&record["turns"])).map(|turn| content(turn).into()),
    );
    // OpenAI's spelling, and ShareGPT's.
    for message in items(&record["messages"]).iter().chain(items(&record["conversations"])) {
        let said = content(message.get("content").unwrap_or(&message["value"]));
        match &*text(message.get("role").unwrap_or(&message["from"])).trim().to_lowercase() {
            "user" | "human" => messages.push(said.into()),
            "system" | "developer" => system = Some(said.into()),
            "assistant" | "gpt" | "chatgpt" | "bard" | "bing" | "model" | "tool" | "function" => {}
            other => return Err(anyhow!("a message has the role {other:?}. Use user, assistant or system")),
        }
    }
    messages.retain(|message| !message.trim().is_empty());
    ensure!(
        !messages.is_empty(),
        "it has no user's message. Give it `prompt`, `turns`, `messages` or `conversations`"
    );
    Ok(Dialogue { system, messages })
}

fn content(value: &Value) -> String {
    value.as_str().map_or_else(|| items(value).iter().map(|part| text(&part["text"])).collect(), Into::into)
}
