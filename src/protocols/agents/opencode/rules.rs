//! OpenCode's permission rules, and the ones that greenroom adds so that it asks before it acts.
//!
//! The last rule that matches wins, so a blanket `ask` would also undo the operator's `deny`. Instead each
//! agent's own rules are restated, with `allow` turned into `ask` for the actions that change something.
//! This module only computes rules. `asking` installs them over HTTP, and `acp/opencode` in a child process.
//!
//! In this file a *rule* is OpenCode's, not greenroom's, and an *agent* is one of OpenCode's named configurations
//! (a [`Profile`]). A *subagent* is an agent that another starts as a helper, in a session of its own.
//! An *MCP server* (Model Context Protocol) is a program that gives the agent more tools.
//! OpenCode names such a tool `SERVER_TOOL`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::version::Version;
use crate::model::TurnErrorKind;
use crate::protocols::error::ProviderError;

/// Matches every MCP tool, whatever its server is called.
pub const ANY_MCP_TOOL: &str = "*_*";
/// The action of touching a file outside the workspace.
const EXTERNAL_DIRECTORY: &str = "external_directory";

/// What a rule does with the actions that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

/// One of OpenCode's permission rules.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WireRule")]
pub struct Rule {
    /// A pattern for the names of actions, which are mostly those of tools.
    pub action: String,
    /// A pattern for what the action is applied to: a command, a path or an address.
    pub resource: String,
    pub effect: Effect,
}

/// A rule as each version writes it.
#[derive(Deserialize)]
#[serde(untagged)]
enum WireRule {
    // Version 1's `permission` is the action, its `pattern` the resource, and its `action` the effect.
    V1 { permission: String, pattern: String, action: Effect },
    V2 { action: String, resource: String, effect: Effect },
}

impl From<WireRule> for Rule {
    fn from(rule: WireRule) -> Self {
        match rule {
            WireRule::V1 { permission, pattern, action } => Self::new(&permission, &pattern, action),
            WireRule::V2 { action, resource, effect } => Self { action, resource, effect },
        }
    }
}

impl Rule {
    pub fn new(action: &str, resource: &str, effect: Effect) -> Self {
        Self { action: action.to_owned(), resource: resource.to_owned(), effect }
    }

    /// Whether the rule lets its action go ahead where a person should be asked. A rule that allows one
    /// outside folder by name does not count: OpenCode has a few of its own, and an operator may add more.
    fn skips_asking(&self) -> bool {
        self.effect == Effect::Allow && (self.action != EXTERNAL_DIRECTORY || self.resource == "*")
    }
}

impl Version {
    /// The built-in actions that must ask.
    fn actions_that_must_ask(self) -> &'static [&'static str] {
        match self {
            Self::V1 => &["bash", "edit", "webfetch", "websearch", EXTERNAL_DIRECTORY],
            Self::V2 => &[
                "shell",
                "edit",
                "webfetch",
                "websearch",
                "opencode_list_mcp_resources",
                "opencode_read_mcp_resource",
                EXTERNAL_DIRECTORY,
            ],
        }
    }

    /// The built-in actions that only read, or that act through other tools, which then ask.
    fn passive_actions(self) -> &'static [&'static str] {
        match self {
            Self::V1 => &[
                "read",
                "glob",
                "grep",
                "list",
                "lsp",
                "question",
                "skill",
                "task",
                "todoread",
                "todowrite",
                "execute",
                "invalid",
                // OpenCode's check on a model that keeps repeating the same tool call.
                "doom_loop",
                "plan_enter",
                "plan_exit",
            ],
            Self::V2 => &["read", "glob", "grep", "question", "skill", "subagent", "todowrite", "execute"],
        }
    }

    /// The action that starts a subagent.
    pub fn subagent_action(self) -> &'static str {
        match self {
            Self::V1 => "task",
            Self::V2 => "subagent",
        }
    }

    /// Whether `tool` comes with OpenCode, and not from a plugin or a `tools/` folder.
    pub fn is_built_in(self, tool: &str) -> bool {
        let other_names_for_edit = ["write", "multiedit", "patch", "apply_patch"];
        self.actions_that_must_ask().contains(&tool)
            || self.passive_actions().contains(&tool)
            || other_names_for_edit.contains(&tool)
    }

    /// Writes `rules` as this version reads them.
    pub fn encode(self, rules: &[Rule]) -> Vec<Value> {
        let encode = |Rule { action, resource, effect }: &Rule| match self {
            Self::V1 => json!({"permission": action, "pattern": resource, "action": effect}),
            Self::V2 => json!({"action": action, "resource": resource, "effect": effect}),
        };
        rules.iter().map(encode).collect()
    }
}

/// Whether one of OpenCode's agents answers people, serves as a subagent, or does both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Primary,
    Subagent,
    #[default]
    All,
}

/// One of OpenCode's agents, such as `build` or `general`, with every rule that its configuration gives it.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Profile {
    /// `None` in version 1, which identifies an agent by its name.
    pub id: Option<String>,
    pub name: String,
    #[serde(default, rename = "mode")]
    pub role: Role,
    /// Set for OpenCode's internal agents, such as the one that writes titles.
    pub hidden: Option<bool>,
    #[serde(rename = "permissions", alias = "permission")]
    pub rules: Vec<Rule>,
}

impl Profile {
    pub fn new(name: &str, role: Role, rules: Vec<Rule>) -> Self {
        Self { name: name.to_owned(), role, rules, ..Self::default() }
    }

    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.name)
    }

    /// What the agent's rules say about `action` on `resource`. With no matching rule, OpenCode asks.
    pub fn effect(&self, action: &str, resource: &str) -> Effect {
        let applies = |rule: &&Rule| matches(&rule.action, action) && matches(&rule.resource, resource);
        self.rules.iter().rfind(applies).map_or(Effect::Ask, |rule| rule.effect)
    }

    /// The agent's rules that apply to `action`, rewritten so that they name `action` itself. The first covers
    /// every resource. `action` is a name, or a pattern for the tools of an MCP server.
    fn rules_for(&self, action: &str) -> Vec<Rule> {
        let mut rules = vec![Rule::new(action, "*", Effect::Ask)];
        for rule in &self.rules {
            if matches(&rule.action, action) {
                if rule.resource == "*" {
                    // A rule for every resource overrides all that came before it.
                    rules.clear();
                }
                rules.push(Rule::new(action, &rule.resource, rule.effect));
            } else if action.contains('*') {
                // `action` stands for all the tools of an MCP server, so rules for just some of them are kept as
                // they are. A denial such as `*_delete` may cover some without naming the server.
                let fixed_start = rule.action.split(['*', '?']).next().unwrap_or_default();
                let may_overlap = rule.effect == Effect::Deny && action.starts_with(fixed_start);
                if matches(action, &rule.action) || may_overlap {
                    rules.push(rule.clone());
                }
            }
        }
        rules
    }

    /// As [`Profile::rules_for`], with `ask` in place of each `allow` that would skip a person.
    fn asking_rules_for(&self, action: &str) -> Vec<Rule> {
        let mut rules = self.rules_for(action);
        for rule in rules.iter_mut().filter(|rule| rule.skips_asking()) {
            rule.effect = Effect::Ask;
        }
        rules
    }
}

/// The parts of OpenCode's configuration that decide what it asks about.
pub struct Setup {
    pub version: Version,
    /// All of its agents. The default agent is the first that a person could choose.
    pub profiles: Vec<Profile>,
    /// A pattern for the tools of each MCP server.
    pub mcp_tools: Vec<String>,
    /// Version 1's tools from plugins and `tools/` folders. They have no way to be made to ask.
    pub custom_tools: Vec<String>,
}

impl Setup {
    /// The agent with this id, or the default agent.
    pub fn profile(&self, id: Option<&str>) -> Option<&Profile> {
        self.profiles.iter().find(|profile| match id {
            Some(id) => profile.id() == id,
            None => profile.role != Role::Subagent && profile.hidden != Some(true),
        })
    }

    /// The MCP tools and built-in actions that must ask. MCP tools come first, so that the rules for a built-in
    /// action win if a server's pattern also matches it, as `external_*` matches `external_directory`.
    fn actions_that_must_ask(&self) -> impl Iterator<Item = &str> {
        self.mcp_tools.iter().map(String::as_str).chain(self.version.actions_that_must_ask().iter().copied())
    }

    /// Rules that make `profile` ask before each known action that changes something.
    pub fn asking_rules(&self, profile: &Profile) -> Vec<Rule> {
        self.actions_that_must_ask().flat_map(|action| profile.asking_rules_for(action)).collect()
    }

    /// Rules to take the place of all of `profile`'s. They also turn off every tool that is not known to ask.
    pub fn replacement_rules(&self, profile: &Profile) -> Vec<Rule> {
        let mut rules = vec![Rule::new("*", "*", Effect::Deny)];
        rules.extend(self.asking_rules(profile));
        rules.extend(self.version.passive_actions().iter().flat_map(|action| profile.rules_for(action)));
        rules
    }

    /// The rules to set on a session of `profile`, whose rules are now `current`.
    pub fn session_rules(&self, profile: &Profile, current: &[Rule]) -> Vec<Rule> {
        if self.version == Version::V2 {
            return self.replacement_rules(profile);
        }
        // A subagent of version 1 inherits only its parent session's denials, and starts before its own
        // session can be changed. So what it would do unasked is denied here, and the session's own rules
        // follow, which override those denials for the session itself.
        let mut rules = Vec::new();
        for action in self.actions_that_must_ask() {
            let denials = self.subagent_denials(profile, action);
            // Rules can only be appended, so those that greenroom added earlier must be overridden.
            let has_earlier_rules = current.iter().any(|rule| rule.action == action);
            let skips_asking = profile.rules_for(action).iter().any(Rule::skips_asking);
            if has_earlier_rules || skips_asking || !denials.is_empty() {
                rules.extend(denials);
                rules.extend(profile.asking_rules_for(action));
            }
        }
        rules.extend(self.custom_tools.iter().map(|tool| Rule::new(tool, "*", Effect::Deny)));
        rules
    }

    /// Whether the subagents of `profile` lose a tool, or part of one, since they would use it unasked.
    pub fn restricts_subagents(&self, profile: &Profile) -> bool {
        self.version == Version::V1
            && self.actions_that_must_ask().any(|action| !self.subagent_denials(profile, action).is_empty())
    }

    /// A denial for each use of `action` that some subagent of `parent` would make without asking.
    fn subagent_denials(&self, parent: &Profile, action: &str) -> Vec<Rule> {
        // Version 1 will start any agent as a subagent, whatever its role. `task` is the action that does so.
        let startable =
            self.profiles.iter().filter(|child| parent.effect("task", child.id()) != Effect::Deny);
        let mut denials = Vec::new();
        for allowed in startable.flat_map(|child| child.rules_for(action)).filter(Rule::skips_asking) {
            let denial = Rule { effect: Effect::Deny, ..allowed };
            if !denials.contains(&denial) {
                denials.push(denial);
            }
        }
        denials
    }
}

/// An "always allow" that somebody chose in OpenCode 2's own interface. It overrides every `ask` in its project.
#[derive(Deserialize)]
pub struct SavedPermission {
    action: String,
    resource: String,
}

/// Fails if a saved permission would let an action that must ask go ahead.
pub fn check_saved_permissions(saved: &[SavedPermission]) -> Result<(), ProviderError> {
    let must_ask = |saved: &&SavedPermission| {
        saved.action != EXTERNAL_DIRECTORY && !Version::V2.passive_actions().contains(&saved.action.as_str())
    };
    let Some(SavedPermission { action, resource }) = saved.iter().find(must_ask) else { return Ok(()) };
    let cause = format!("OpenCode has a saved permission for `{action}` ({resource}), so it would not ask");
    Err(ProviderError::new(TurnErrorKind::Policy, cause).with_hint(
        "Remove the project's saved permissions in OpenCode, or set `unattended = true` on this provider.",
    ))
}

/// The pattern for the tools of the MCP server `name`.
pub fn mcp_pattern(name: &str) -> String {
    format!("{}_*", name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"))
}

/// Matches a wildcard pattern. As in OpenCode, a pattern that ends in ` *` also matches without that ending.
fn matches(pattern: &str, text: &str) -> bool {
    WildMatch::new(pattern).matches(text)
        || pattern.strip_suffix(" *").is_some_and(|start| WildMatch::new(start).matches(text))
}

#[cfg(test)]
mod tests {
    use super::Effect::{Allow, Ask, Deny};
    use super::*;

    fn profile(name: &str, rules: &[(&str, &str, Effect)]) -> Profile {
        let rules = [("*", "*", Allow)].iter().chain(rules);
        Profile::new(
            name,
            Role::All,
            rules.map(|(action, on, effect)| Rule::new(action, on, *effect)).collect(),
        )
    }

    fn setup(version: Version, profiles: &[Profile]) -> Setup {
        let mcp_tools = vec![mcp_pattern("my ops")];
        Setup { version, profiles: profiles.to_vec(), mcp_tools, custom_tools: vec!["deploy".into()] }
    }

    fn with_session_rules(profile: &Profile, session: &[Rule]) -> Profile {
        Profile { rules: [&profile.rules, session].concat(), ..profile.clone() }
    }

    #[test]
    fn what_acts_asks_and_what_the_operator_denies_stays_denied() {
        for (version, shell) in [(Version::V1, "bash"), (Version::V2, "shell")] {
            let configured = [
                (shell, "rm *", Deny),
                (shell, "rm -i *", Allow),
                ("webfetch", "*", Deny),
                ("read", "*.key", Deny),
                ("*_drop", "*", Deny),
                ("my_ops_wipe", "*", Deny),
                (EXTERNAL_DIRECTORY, "/srv/docs/*", Allow),
            ];
            let build = profile("build", &configured);
            let rules = setup(version, std::slice::from_ref(&build)).session_rules(&build, &[]);
            for (action, resource, effect) in [
                (shell, "ls", Ask),
                (shell, "rm", Deny),
                (shell, "rm -i a", Ask),
                ("edit", "a", Ask),
                ("webfetch", "http://a", Deny),
                ("read", "a", Allow),
                ("read", "a.key", Deny),
                ("my_ops_restart", "*", Ask),
                ("my_ops_drop", "*", Deny),
                ("my_ops_wipe", "*", Deny),
                ("deploy", "*", Deny),
                (EXTERNAL_DIRECTORY, "/etc/*", Ask),
                (EXTERNAL_DIRECTORY, "/srv/docs/a/*", Allow),
            ] {
                assert_eq!(
                    with_session_rules(&build, &rules).effect(action, resource),
                    effect,
                    "{action} {resource}"
                );
            }
        }
    }

    #[test]
    fn a_subagent_of_version_1_is_denied_only_what_it_would_not_ask_about() {
        let build = profile("build", &[("bash", "*", Ask)]);
        let general = profile("general", &[("bash", "*", Ask), ("bash", "make *", Allow)]);
        let mut inherited = setup(Version::V1, &[build.clone(), general.clone()]).session_rules(&build, &[]);
        assert_eq!(with_session_rules(&build, &inherited).effect("bash", "make all"), Ask);
        inherited.retain(|rule| rule.effect == Deny);
        let child = with_session_rules(&general, &inherited);
        assert_eq!(child.effect("bash", "ls"), Ask);
        assert_eq!(child.effect("bash", "make all"), Deny);
        assert_eq!(child.effect("my_ops_restart", "*"), Deny);
        assert_eq!(child.effect("read", "a"), Allow);
    }

    #[test]
    fn subagents_that_the_operator_has_set_to_ask_lose_nothing() {
        let asks = ["bash", "edit", "webfetch", "websearch", "my_ops_*", EXTERNAL_DIRECTORY]
            .map(|action| (action, "*", Ask));
        let build = profile("build", &asks);
        assert!(!setup(Version::V1, std::slice::from_ref(&build)).restricts_subagents(&build));
        assert!(setup(Version::V1, &[profile("general", &asks[1..])]).restricts_subagents(&build));
    }

    #[test]
    fn a_denial_added_later_overrides_the_rules_that_a_session_of_version_1_already_has() {
        let before = profile("build", &[]);
        let old = setup(Version::V1, std::slice::from_ref(&before)).session_rules(&before, &[]);
        let after = profile("build", &[("bash", "*", Deny)]);
        let new = setup(Version::V1, std::slice::from_ref(&after)).session_rules(&after, &old);
        assert_eq!(with_session_rules(&after, &[old, new].concat()).effect("bash", "ls"), Deny);
    }
}
