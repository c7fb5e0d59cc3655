//! The ACP agents that greenroom knows something about.

use std::path::Path;

use serde_json::Value;

use crate::protocols::agents::mentions;
use crate::protocols::agents::opencode::Version;
use crate::protocols::json::text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Claude,
    Codex,
    Gemini,
    OpenCode(Version),
    Pi,
    Unknown,
}

impl Kind {
    /// `info` is the agent's `agentInfo`. It counts for more than `command`, which may be any wrapper.
    pub fn recognise(info: &Value, command: &str) -> Self {
        let reported = format!("{} {}", text(&info["name"]), text(&info["title"]));
        let is_v1 = matches!(text(&info["version"]).split('.').next(), Some("" | "0" | "1"));
        let opencode = Self::OpenCode(if is_v1 { Version::V1 } else { Version::V2 });
        let names = [("claude", Self::Claude), ("codex", Self::Codex), ("gemini", Self::Gemini)];
        let named_in = |words: &str| names.into_iter().find(|(name, _)| mentions(words, name));

        if mentions(&reported, "opencode")
            || (info["name"].is_null() && command_mentions(command, "opencode"))
        {
            opencode
        } else if mentions(&reported, "pi") || file_names(command).contains("pi-acp") {
            Self::Pi
        } else {
            named_in(&reported)
                .or_else(|| named_in(&file_names(command)))
                .map_or(Self::Unknown, |(_, kind)| kind)
        }
    }
}

/// Whether a word of `command` names `agent`. Folders do not count, since their names say nothing of it.
pub fn command_mentions(command: &str, agent: &str) -> bool {
    mentions(&file_names(command), agent)
}

fn file_names(command: &str) -> String {
    let names = command.split_whitespace().filter_map(|word| Path::new(word).file_name()?.to_str());
    names.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_agent_is_known_by_its_report_before_its_command() {
        for (info, command, kind) in [
            (json!({"name": "OpenCode", "version": "2.2.5"}), "run.sh", Kind::OpenCode(Version::V2)),
            (json!({"name": "OpenCode", "version": "1.19.5"}), "claude.sh", Kind::OpenCode(Version::V1)),
            (json!({"name": "pi-acp"}), "bwrap --ro-bind /usr /usr agent", Kind::Pi),
            (json!({"name": "@agentclientprotocol/codex-acp"}), "agent", Kind::Codex),
            (Value::Null, "npx pi-acp@0.0.34", Kind::Pi),
            (Value::Null, "/usr/bin/gemini --acp", Kind::Gemini),
            (json!({"name": "mine"}), "/home/pi/claude/agent --home /home/pi", Kind::Unknown),
        ] {
            assert_eq!(Kind::recognise(&info, command), kind, "{info} {command}");
        }
    }
}
