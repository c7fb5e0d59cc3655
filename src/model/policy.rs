//! An operator's rules for one agent's approvals: which are allowed or denied with no card, and who may allow the rest.
//!
//! A `deny` or `ask` pattern is tried on several *candidates*: texts that are taken from the action, such as each
//! command of a pipeline, or the tool's name. `shell` takes a shell command apart into these. In this file, a *call*
//! is an agent's call of a tool that is not a shell.

use serde::Deserialize;
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::shell::{self, SimpleCommand};
use super::{Action, CardContent, CardSubject, Choice, UserSelector};

/// A provider's `[approvals]` table. In a `deny` or `ask` pattern, `*` stands for any text. An `allow` pattern
/// matches whole words.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalPolicy {
    /// Patterns for what is allowed with no card.
    pub allow: Vec<String>,
    /// Patterns for what always goes to a person.
    pub ask: Vec<String>,
    /// Patterns for what is denied with no card.
    pub deny: Vec<String>,
    /// If this names anyone, only those people may allow a command.
    pub approvers: UserSelector,
    /// Whether a person may allow a command that their own message led to.
    pub self_approval: bool,
}

impl Default for ApprovalPolicy {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            ask: Vec::new(),
            deny: Vec::new(),
            approvers: UserSelector::default(),
            self_approval: true,
        }
    }
}

/// The pattern that matches an approval, and the list that it is in.
#[derive(Debug, PartialEq)]
pub enum Rule<'a> {
    Allow(&'a str),
    /// A person decides, whatever has been granted.
    Ask(&'a str),
    Deny(&'a str),
}

/// What an agent reports of a step's input.
pub enum StepInput<'a> {
    Command(&'a str),
    /// The arguments of a tool that is not a shell.
    Arguments(&'a Map<String, Value>),
}

impl ApprovalPolicy {
    /// The rule that matches a card, if any. `deny` outranks `ask`, which outranks `allow`. The first two look
    /// into each command of a compound command.
    pub fn rule(&self, card: &CardContent) -> Option<Rule<'_>> {
        let CardSubject::Approval { tool, command, .. } = &card.subject else { return None };
        if self.restricts_steps()
            && let Some(rule) = self.restriction(&approval_candidates(tool, command.as_ref(), &card.text))
        {
            return Some(rule);
        }
        // Nothing is allowed by a rule unless the agent says exactly what it will do.
        self.allow_pattern(tool, command.as_ref()?).map(Rule::Allow)
    }

    /// The `deny` or `ask` rule that matches a step.
    pub fn step_rule(&self, tool: &str, input: StepInput) -> Option<Rule<'_>> {
        let mut candidates = match input {
            StepInput::Command(command) => shell::candidates(command),
            StepInput::Arguments(arguments) => call_candidates(tool, arguments),
        };
        candidates.push(shell::normalize(tool));
        self.restriction(&candidates)
    }

    /// Whether there is any `deny` or `ask` pattern. Only then can an agent break this policy by not asking.
    pub fn restricts_steps(&self) -> bool {
        !self.deny.is_empty() || !self.ask.is_empty()
    }

    /// Takes out of a card's choices any grant that could never apply under this policy.
    pub fn limit_grants(&self, card: CardContent) -> CardContent {
        if matches!(self.rule(&card), Some(Rule::Ask(_))) {
            // From narrow to wide, the choices are `Once` (no grant), `Session` (a grant for this conversation) and
            // `Always` (a grant for all). An `ask` rule overrides any grant, so none is offered.
            card.at_most(Choice::Once)
        } else if !self.self_approval {
            // An `Always` grant covers only its giver's own messages, and this policy forbids self-approval.
            card.at_most(Choice::Session)
        } else {
            card
        }
    }

    /// The first `deny` pattern, or else the first `ask` pattern, that matches any of `candidates`.
    fn restriction(&self, candidates: &[String]) -> Option<Rule<'_>> {
        let matches_any_candidate = |pattern: &&String| {
            let pattern = WildMatch::new(&shell::normalize(pattern));
            candidates.iter().any(|candidate| pattern.matches(candidate))
        };
        if let Some(pattern) = self.deny.iter().find(matches_any_candidate) {
            return Some(Rule::Deny(pattern));
        }
        self.ask.iter().find(matches_any_candidate).map(|pattern| Rule::Ask(pattern))
    }

    /// The first `allow` pattern that matches `action`.
    fn allow_pattern(&self, tool: &str, action: &Action) -> Option<&str> {
        let mut patterns = self.allow.iter().map(String::as_str);
        match action {
            Action::Command(text) => {
                let command = SimpleCommand::parse(text)?;
                patterns.find(|pattern| command.matches(pattern))
            }
            // `target` is the file or address that the call acts on, if it has just one.
            Action::Call { target, .. } => {
                patterns.find(|pattern| allows_call(pattern.trim(), tool, target.as_deref()))
            }
        }
    }
}

/// The candidates of an approval whose card shows `text`.
fn approval_candidates(tool: &str, action: Option<&Action>, text: &str) -> Vec<String> {
    let mut candidates = match action {
        Some(Action::Command(command)) => shell::candidates(command),
        Some(Action::Call { .. }) | None => shell::candidates(text),
    };
    candidates.push(shell::normalize(tool));
    if let Some(Action::Call { target, arguments }) = action {
        candidates.extend(call_candidates(tool, &serde_json::from_str(arguments).unwrap_or_default()));
        candidates.extend(target.as_deref().map(shell::normalize));
    }
    candidates
}

/// The candidates of a tool that is not a shell. Its arguments are not split like a command, since a file's
/// content or a to-do list may well mention a command.
fn call_candidates(tool: &str, arguments: &Map<String, Value>) -> Vec<String> {
    let mut candidates = Vec::new();
    let mut add = |text: &str| {
        candidates.extend([shell::normalize(text), shell::normalize(&format!("{tool}: {text}"))]);
    };
    for (name, value) in arguments {
        let name = name.to_lowercase();
        let is_file_or_address = ["path", "file", "url"].iter().any(|ending| name.ends_with(ending));
        if is_file_or_address && let Some(text) = value.as_str() {
            add(text);
        }
    }
    // The keys are sorted, so that an agent cannot get past a pattern by giving them in another order.
    let mut all_arguments = Value::Object(arguments.clone());
    all_arguments.sort_all_objects();
    add(&all_arguments.to_string());
    candidates
}

/// Whether an `allow` pattern covers a call of a tool that is not a shell. The pattern is either `TOOL: TARGET`,
/// or a tool's name.
fn allows_call(pattern: &str, tool: &str, target: Option<&str>) -> bool {
    // The agent OpenSquilla words an approval as `write_file PATH`, and a pattern may do the same.
    let split_at_space = || pattern.split_once(' ').filter(|(name, _)| name.contains('_'));
    let Some((name, target_pattern)) = pattern.split_once(": ").or_else(split_at_space) else {
        // One list serves both commands and tools, so a name with a wildcard must also have an underscore:
        // `git*` is meant for the program, and not for the tool `github_merge`.
        let is_meant_for_tools = pattern.contains('_') || pattern == tool;
        return is_meant_for_tools && WildMatch::new(pattern).matches(tool);
    };
    let Some(target) = target else { return false };
    let may_leave_folder = target.split(['/', '\\']).any(|segment| segment == "..");
    name == tool && !may_leave_folder && WildMatch::new(target_pattern).matches(target)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(rules: Value) -> ApprovalPolicy {
        serde_json::from_value(rules).unwrap()
    }

    fn approval(tool: &str, action: Action) -> CardContent {
        let text = action.to_string();
        let subject = CardSubject::Approval {
            tool: tool.into(),
            command: Some(action),
            folder: None,
            widest: Choice::Always,
        };
        CardContent { step: None, text, subject, timeout: Default::default() }
    }

    #[test]
    fn the_stricter_rule_wins_and_sees_every_part_of_a_command() {
        let policy = policy(json!({"allow": ["git *", "ls*"], "ask": ["git push*"], "deny": ["sudo *"]}));
        let rule = |command: &str| policy.rule(&approval("bash", command.into()));
        assert_eq!(rule("git  log -n 3"), Some(Rule::Allow("git *")));
        for command in ["git push origin", "git 'pu'\"sh\" origin", "git pushy"] {
            assert_eq!(rule(command), Some(Rule::Ask("git push*")), "{command}");
        }
        for command in [
            "git push && sudo id",
            "ls=1 sudo id",
            "A='b c' sudo id",
            "if a; then sudo id; fi",
            "/bin/bash -lc 'sudo id'",
        ] {
            assert_eq!(rule(command), Some(Rule::Deny("sudo *")), "{command}");
        }
        assert_eq!(rule("git log | sh"), None);
    }

    #[test]
    fn a_tool_call_is_allowed_only_by_a_pattern_that_is_meant_for_tools() {
        let allow = ["git*", "*", "/srv/*", "ops_get_*", "glob", "read: /srv/docs/*", "write_file /tmp/*"];
        let policy = policy(json!({"allow": allow, "ask": ["ops_get_key"], "deny": ["*.env"]}));
        let rule = |tool: &str, target: Option<&str>| {
            policy.rule(&approval(
                tool,
                Action::Call { target: target.map(Into::into), arguments: "{}".into() },
            ))
        };
        assert_eq!(rule("ops_get_status", None), Some(Rule::Allow("ops_get_*")));
        assert_eq!(rule("glob", None), Some(Rule::Allow("glob")));
        assert_eq!(rule("read", Some("/srv/docs/a b.md")), Some(Rule::Allow("read: /srv/docs/*")));
        assert_eq!(rule("write_file", Some("/tmp/a")), Some(Rule::Allow("write_file /tmp/*")));
        assert_eq!(rule("ops_get_key", None), Some(Rule::Ask("ops_get_key")));
        assert_eq!(rule("read", Some("/srv/docs/.env")), Some(Rule::Deny("*.env")));
        assert_eq!(rule("github_merge", None), None);
        assert_eq!(rule("edit", Some("/srv/docs/a.md")), None);
        assert_eq!(rule("read", Some("/srv/docs/../key")), None);
    }

    #[test]
    fn a_step_matches_by_its_tool_or_file_but_not_by_a_command_that_its_content_mentions() {
        let policy = policy(json!({"deny": ["sudo *", "*.env", "ops_drop*"]}));
        let rule = |tool, arguments: Value| {
            policy.step_rule(tool, StepInput::Arguments(arguments.as_object().unwrap()))
        };
        assert_eq!(rule("ops_drop_table", json!({})), Some(Rule::Deny("ops_drop*")));
        assert_eq!(rule("write", json!({"filePath": "/app/.env"})), Some(Rule::Deny("*.env")));
        assert_eq!(rule("write", json!({"content": "sudo make; sudo make install"})), None);
    }

    #[test]
    fn the_order_of_a_calls_arguments_does_not_matter_to_a_pattern() {
        let policy = policy(json!({"deny": ["*force:true,table:users*"]}));
        let arguments = json!({"table": "users", "force": true});
        assert!(policy.step_rule("drop", StepInput::Arguments(arguments.as_object().unwrap())).is_some());
    }
}
