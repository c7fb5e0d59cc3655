//! An operator's rules for one agent's approvals.

use serde::Deserialize;

use super::{Ask, Circle, Subject};

/// In a pattern, `*` stands for any text.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalPolicy {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
    /// If there are any, only they may allow a command.
    pub approvers: Circle,
    pub self_approval: bool,
}

impl Default for ApprovalPolicy {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            ask: Vec::new(),
            deny: Vec::new(),
            approvers: Circle::default(),
            self_approval: true,
        }
    }
}

/// The pattern that decides a request.
#[derive(Debug, PartialEq)]
pub enum Rule<'a> {
    Allow(&'a str),
    /// A person decides, whatever has been granted.
    Ask,
    Deny(&'a str),
}

impl ApprovalPolicy {
    /// `deny` outranks `ask`, which outranks `allow`. The first two look into each part of a compound command.
    pub fn rule(&self, ask: &Ask) -> Option<Rule<'_>> {
        let Subject::Approval { command, .. } = &ask.subject else { return None };
        let text = command.as_deref().unwrap_or(&ask.text);
        let spaced = |part: &str| unquoted(part).split_whitespace().collect::<Vec<_>>().join(" ");
        let parts: Vec<_> =
            text.split([';', '&', '|', '\n', '(', ')', '`', '{', '}']).chain([text]).map(spaced).collect();
        let in_any_part = |pattern: &&String| parts.iter().any(|part| matches(pattern, part));
        if let Some(pattern) = self.deny.iter().find(in_any_part) {
            return Some(Rule::Deny(pattern));
        }
        if self.ask.iter().any(|pattern| in_any_part(&pattern)) {
            return Some(Rule::Ask);
        }
        // Only these mean nothing to a shell beyond what they show.
        let is_plain = |c: char| c.is_alphanumeric() || " -_./:=,@+%\"'".contains(c);
        let simple = command.as_deref().filter(|command| command.chars().all(is_plain)).map(spaced)?;
        self.allow.iter().find(|pattern| matches(pattern, &simple)).map(|pattern| Rule::Allow(pattern))
    }
}

/// A shell reads `git "push"` as `git push`.
fn unquoted(text: &str) -> String {
    text.replace(['"', '\'', '\\'], "")
}

fn matches(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatch::new(&unquoted(pattern.trim())).matches(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Choice;

    #[test]
    fn an_allow_rule_passes_only_a_simple_command_and_the_stricter_rule_wins() {
        let rules = serde_json::json!({"allow": ["git *"], "ask": ["git push*"], "deny": ["rm *"]});
        let policy: ApprovalPolicy = serde_json::from_value(rules).unwrap();
        let rule = |command: &str| {
            let subject = Subject::Approval {
                tool: "bash".into(),
                command: Some(command.into()),
                folder: None,
                widest: Choice::Once,
            };
            policy.rule(&Ask { text: command.into(), subject, patience: Default::default() })
        };
        assert_eq!(rule("git  log -n 3"), Some(Rule::Allow("git *")));
        assert_eq!(rule("git push origin"), Some(Rule::Ask));
        assert_eq!(rule("git 'pu'\"sh\" origin"), Some(Rule::Ask));
        assert_eq!(rule("git log && rm -r a"), Some(Rule::Deny("rm *")));
        for tail in [
            "; id", "& id", "| sh", "\nid", "$(id)", "`id`", "> a", "<(id)", "$HOME", "{a,b}", "*", "\\\nid",
            "~",
        ] {
            assert_eq!(rule(&format!("git log {tail}")), None, "{tail}");
        }
    }
}
