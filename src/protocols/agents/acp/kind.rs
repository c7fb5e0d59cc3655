//! Recognises the ACP agents that need special treatment.

use std::path::Path;

use serde::Deserialize;

use crate::protocols::agents::decode::lenient;
use crate::protocols::agents::mentions;
use crate::protocols::agents::opencode::Version;

/// Which coding agent a provider's command runs: Claude Code, Codex, Gemini CLI, OpenCode, pi or another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentKind {
    Claude,
    Codex,
    Gemini,
    /// With OpenCode's major version, 1 or 2.
    OpenCode(Version),
    Pi,
    Unknown,
}

/// How an agent identifies itself. The type in ACP's own crate drops all of this if the version is missing. An
/// agent that never asks for approval, such as pi, would then go unrecognised and be allowed to run.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct AgentInfo {
    #[serde(deserialize_with = "lenient")]
    pub name: String,
    #[serde(deserialize_with = "lenient")]
    title: String,
    #[serde(deserialize_with = "lenient")]
    version: String,
}

impl AgentKind {
    /// Identifies the agent by the names in its own `info`, or else in its `command`, which may be any wrapper.
    pub fn recognise(info: &AgentInfo, command: &str) -> Self {
        let reported = format!("{} {}", info.name, info.title);
        let file_names = file_names(command);
        // `mentions` looks for a whole word, in any case.
        if mentions(&reported, "opencode") || (info.name.is_empty() && mentions(&file_names, "opencode")) {
            // A missing version and the releases before 1.0 count as version 1.
            let is_v1 = matches!(info.version.split('.').next(), Some("" | "0" | "1"));
            return Self::OpenCode(if is_v1 { Version::V1 } else { Version::V2 });
        }
        if mentions(&reported, "pi") || file_names.contains("pi-acp") {
            return Self::Pi;
        }
        for words in [&reported, &file_names] {
            for (name, kind) in [("claude", Self::Claude), ("codex", Self::Codex), ("gemini", Self::Gemini)] {
                if mentions(words, name) {
                    return kind;
                }
            }
        }
        Self::Unknown
    }

    pub fn is_opencode(self) -> bool {
        matches!(self, Self::OpenCode(_))
    }
}

/// Whether a word of `command` names `agent`. Folder names do not count, since they can be anything.
pub fn command_mentions(command: &str, agent: &str) -> bool {
    mentions(&file_names(command), agent)
}

/// `command` with each path cut down to its last component.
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
            (json!({"name": "OpenCode", "version": "2.2.5"}), "run.sh", AgentKind::OpenCode(Version::V2)),
            (json!({"name": "OpenCode", "version": "1.19.5"}), "claude.sh", AgentKind::OpenCode(Version::V1)),
            (json!({"name": "pi-acp"}), "bwrap --ro-bind /usr /usr agent", AgentKind::Pi),
            (json!({"name": "@agentclientprotocol/codex-acp"}), "agent", AgentKind::Codex),
            (json!({}), "npx pi-acp@0.0.34", AgentKind::Pi),
            (json!({}), "/usr/bin/gemini --acp", AgentKind::Gemini),
            (json!({"name": "mine"}), "/home/pi/claude/agent --home /home/pi", AgentKind::Unknown),
        ] {
            assert_eq!(
                AgentKind::recognise(&AgentInfo::deserialize(&info).unwrap(), command),
                kind,
                "{info} {command}"
            );
        }
    }
}
