//! Makes OpenCode ask for approval when it runs over ACP, which has no way to set or read its permission rules.
//!
//! The rules are read with OpenCode's own subcommands, run through the provider's `command`. greenroom's
//! rules go in with `OPENCODE_CONFIG_CONTENT`, as the last rules of each of OpenCode's agents. That
//! configuration also adds a marker agent, so the session's list of modes shows whether it was loaded.
//!
//! In this file a *rule* is one of OpenCode's permission rules, and the last rule that matches wins. An *agent*
//! or *profile* is one of OpenCode's named configurations, such as `build` or `plan`. A *subagent* is an agent
//! that another starts as a helper.
//! An *MCP server* (Model Context Protocol) is a program that gives the agent more tools.
//! "Version 1" and "version 2" are OpenCode's major versions.
//!
//! A rule is `Rule::new(action, resource, effect)`: a pattern for the tool, a pattern for the command, path or
//! address, and whether to allow, ask or deny.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use secrecy::ExposeSecret;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::launch::Launch;
use super::settings::SessionSettings;
use super::spawn::output_of;
use crate::model::TurnErrorKind;
use crate::protocols::agents::opencode::Version;
use crate::protocols::agents::opencode::rules::Effect::{Allow, Ask, Deny};
use crate::protocols::agents::opencode::rules::{
    ANY_MCP_TOOL, Effect, Profile, Role, Rule, SavedPermission, Setup, check_saved_permissions, mcp_pattern,
};
use crate::protocols::error::{ProviderError, pattern};

/// The environment variable from which OpenCode reads its last layer of configuration.
pub const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
/// An agent that can do nothing, and exists only to show that the configuration was loaded.
const MARKER_AGENT: &str = "greenroom";

/// A JSON object whose members keep their order and their text. The meaning of version 1's rules depends on
/// their order.
type OrderedObject = IndexMap<String, Box<RawValue>>;

/// The configuration that makes OpenCode ask.
pub struct AskingConfig {
    /// The value for [`CONFIG_VARIABLE`].
    pub content: String,
    /// The agents that it makes ask. ACP calls them modes.
    pub modes: Vec<String>,
}

impl AskingConfig {
    /// Reads OpenCode's own rules for the folder `cwd`, and adds greenroom's.
    pub async fn new(version: Version, launch: &Launch, cwd: &Path) -> Result<Self, ProviderError> {
        let read = match version {
            Version::V1 => read_v1(launch, cwd).await,
            Version::V2 => read_v2(launch, cwd).await,
        };
        let mut rules = match read {
            Ok(setup) => rules_from(&setup),
            // `Policy` means that the rules were read, and show that OpenCode would act without asking.
            Err(error) if error.kind == TurnErrorKind::Policy => return Err(error),
            Err(error) => {
                tracing::warn!(
                    error = launch.redact(&error.message),
                    "cannot read OpenCode's own permission rules, so it will ask even about commands, edits and \
                     MCP calls that they deny; end the provider's `command` with `acp` to fix this"
                );
                rules_for_unknown_setup(version, launch.mode.as_deref())
            }
        };
        let modes = rules.keys().cloned().collect();
        rules.insert(MARKER_AGENT.to_owned(), vec![Rule::new("*", "*", Deny)]);
        let configured = launch.env.get(CONFIG_VARIABLE).map_or("{}", ExposeSecret::expose_secret);
        let content = add_rules(version, configured, &rules).map_err(|error| {
            ProviderError::new(
                TurnErrorKind::Policy,
                format!("Cannot add permission rules to `{CONFIG_VARIABLE}`: {error}"),
            )
            .with_hint("Make that variable a plain JSON object, with no comments.")
        })?;
        Ok(Self { content, modes })
    }
}

/// Fails unless a session's `settings` show that OpenCode has loaded the [`AskingConfig`].
pub fn check_loaded(settings: &SessionSettings) -> Result<(), ProviderError> {
    if settings.offered_modes().contains(&MARKER_AGENT) {
        return Ok(());
    }
    let cause = "OpenCode did not load the permission rules that make it ask, so it could act unasked";
    Err(ProviderError::new(TurnErrorKind::Policy, cause).with_hint(
        "Have this provider's `command` pass the variable OPENCODE_CONFIG_CONTENT on to OpenCode, or set \
         `unattended = true`.",
    ))
}

/// Keeps a prompt from being read as a slash command.
///
/// OpenCode takes a prompt that begins with a slash for one of its own commands, and runs any shell code that
/// such a command has between "!`" and "`" without asking. A zero-width space in front makes it an ordinary prompt.
pub fn as_plain_text(prompt: String) -> String {
    // OpenCode trims the prompt first, and JavaScript's `trim` also removes a byte-order mark.
    let trimmed = prompt.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if trimmed.starts_with('/') { format!("\u{200b}{prompt}") } else { prompt }
}

/// Deletes a session with a subcommand, since version 1 cannot do that over ACP.
pub async fn delete_v1_session(launch: &Launch, cwd: &Path, session: &str) -> Result<(), ProviderError> {
    run_subcommand(launch, cwd, &["session", "delete", session]).await?;
    Ok(())
}

/// Runs the provider's command with `subcommand` in place of `acp`.
async fn run_subcommand(launch: &Launch, cwd: &Path, subcommand: &[&str]) -> Result<String, ProviderError> {
    let Some(position) = launch.arguments.iter().rposition(|argument| argument == "acp") else {
        return Err(ProviderError::new(
            TurnErrorKind::NotFound,
            "The provider's `command` has no argument `acp`",
        ));
    };
    let mut arguments: Vec<_> = launch.arguments[..position].iter().map(String::as_str).collect();
    arguments.extend(subcommand);
    output_of(launch, cwd, &arguments).await
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, ProviderError> {
    serde_json::from_str(json).map_err(|error| {
        ProviderError::new(TurnErrorKind::Protocol, format!("OpenCode's output cannot be read: {error}"))
    })
}

/// The parts of version 1's resolved configuration that its list of agents lacks.
#[derive(Deserialize)]
struct V1Config {
    agent: Option<BTreeMap<String, V1AgentConfig>>,
    mcp: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Deserialize)]
struct V1AgentConfig {
    name: Option<String>,
}

/// Reads version 1's agents, their rules and its MCP servers, with `agent list` and `debug config`.
async fn read_v1(launch: &Launch, cwd: &Path) -> Result<Setup, ProviderError> {
    /// The listing has a line with each agent's name and role, and then its rules as JSON.
    static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(\S.*) \((primary|subagent|all)\)$"));
    let listing = run_subcommand(launch, cwd, &["agent", "list"]).await?;
    let config: V1Config = parse(&run_subcommand(launch, cwd, &["debug", "config"]).await?)?;
    let configured_agents = config.agent.unwrap_or_default();

    let mut profiles = Vec::new();
    for (heading, rules) in HEADING.captures_iter(&listing).zip(HEADING.split(&listing).skip(1)) {
        let role = match &heading[2] {
            "primary" => Role::Primary,
            "subagent" => Role::Subagent,
            // The agent can answer people, as a primary one does, and can also be a subagent.
            _ => Role::All,
        };
        let mut profile = Profile::new(&heading[1], role, parse(rules)?);
        // The listing has an agent's display name, and the configuration needs its key.
        let configured =
            configured_agents.iter().find(|(_, agent)| agent.name.as_ref() == Some(&profile.name));
        profile.id = configured.map(|(key, _)| key.clone());
        profiles.push(profile);
    }
    if profiles.is_empty() {
        return Err(ProviderError::new(TurnErrorKind::Protocol, "OpenCode listed no agents"));
    }
    // `mcp_tools` has a pattern for each MCP server's tools. `custom_tools`, those from plugins, can stay empty,
    // since `rules_from` denies every tool that it does not know.
    let mcp_tools = config.mcp.unwrap_or_default().keys().map(|name| mcp_pattern(name)).collect();
    Ok(Setup { version: Version::V1, profiles, mcp_tools, custom_tools: Vec::new() })
}

/// A list from version 2's API.
#[derive(Deserialize)]
struct Listing<T> {
    data: Vec<T>,
}

/// One of the places that version 2 takes configuration from. Those that are folders have no `info`.
#[derive(Deserialize)]
struct V2ConfigSource {
    info: Option<V2Config>,
}

#[derive(Deserialize)]
struct V2Config {
    mcp: Option<V2McpConfig>,
}

#[derive(Deserialize)]
struct V2McpConfig {
    servers: Option<BTreeMap<String, IgnoredAny>>,
}

/// Reads version 2's agents, their rules and its MCP servers, with the subcommand `api`.
async fn read_v2(launch: &Launch, cwd: &Path) -> Result<Setup, ProviderError> {
    // Without `--standalone` this would start OpenCode's background service.
    let get = async |route| run_subcommand(launch, cwd, &["api", "--standalone", "GET", route]).await;
    let profiles = parse::<Listing<Profile>>(&get("/api/agent").await?)?.data;
    let saved: Listing<SavedPermission> = parse(&get("/api/permission/saved").await?)?;
    // Fails if somebody has chosen "always allow" in OpenCode itself, which would override greenroom's rules.
    check_saved_permissions(&saved.data)?;
    // A server that has only just started does not list its MCP servers yet, but its configuration does.
    let sources: Vec<V2ConfigSource> = parse(&get("/api/config").await?)?;
    let mut mcp_tools = Vec::new();
    for servers in sources.into_iter().filter_map(|source| source.info?.mcp?.servers) {
        mcp_tools.extend(servers.keys().map(|name| mcp_pattern(name)));
    }
    Ok(Setup { version: Version::V2, profiles, mcp_tools, custom_tools: Vec::new() })
}

/// The rules to append for each agent, by its id.
fn rules_from(setup: &Setup) -> IndexMap<String, Vec<Rule>> {
    // Over ACP, version 1 never passes on a subagent's request for approval, so the turn would hang on it. Its
    // subagents are therefore made read-only, by denying what they would ask about, and only they may be started.
    let is_read_only = |profile: &Profile| setup.version == Version::V1 && profile.role == Role::Subagent;
    let may_be_started = |profile: &&Profile| setup.version == Version::V2 || is_read_only(profile);
    let subagent_action = setup.version.subagent_action();

    let mut all = IndexMap::new();
    for profile in &setup.profiles {
        // These deny everything, and then restate the agent's own rules for the known tools. For a tool that
        // changes something, `allow` becomes `ask`.
        let mut rules = setup.replacement_rules(profile);
        // An agent that is added while the process runs lacks greenroom's rules, so only the known
        // subagents may be started.
        rules.retain(|rule| rule.action != subagent_action);
        for child in setup.profiles.iter().filter(may_be_started) {
            let effect = profile.effect(subagent_action, child.id());
            if effect != Deny {
                rules.push(Rule::new(subagent_action, child.id(), effect));
            }
        }
        if is_read_only(profile) {
            for rule in rules.iter_mut().filter(|rule| rule.effect == Ask) {
                rule.effect = Deny;
            }
        }
        all.insert(profile.id().to_owned(), rules);
    }
    all
}

/// Rules for when OpenCode's own cannot be read. They cover OpenCode's built-in agents and the agent that the
/// provider's `mode` names. They contain no `allow`, which could undo a denial of the operator's.
fn rules_for_unknown_setup(version: Version, mode: Option<&str>) -> IndexMap<String, Vec<Rule>> {
    let subagents: &[&str] = if version == Version::V2 { &["general", "explore"] } else { &[] };
    let setup = Setup {
        version,
        profiles: Vec::new(),
        mcp_tools: vec![ANY_MCP_TOOL.to_owned()],
        custom_tools: Vec::new(),
    };
    let mut all = IndexMap::new();
    for &name in ["build", "plan"].iter().chain(subagents).chain(&mode) {
        let denied: &[&str] = match name {
            "plan" | "explore" => &["webfetch", "websearch", "edit"],
            _ => &["webfetch", "websearch"],
        };
        // Stands in for the agent's real rules. `asking_rules` turns its `allow` into `ask`.
        let mut assumed = vec![Rule::new("*", "*", Allow)];
        assumed.extend(denied.iter().map(|action| Rule::new(action, "*", Deny)));
        let mut rules = setup.asking_rules(&Profile::new(name, Role::All, assumed));
        rules.push(Rule::new(version.subagent_action(), "*", Deny));
        if !subagents.contains(&name) {
            rules.extend(subagents.iter().map(|child| Rule::new(version.subagent_action(), child, Ask)));
        }
        all.insert(name.to_owned(), rules);
    }
    all
}

/// Adds each agent's `rules` to the JSON in `configured`, and keeps the rest of that as it is.
fn add_rules(
    version: Version,
    configured: &str,
    rules: &IndexMap<String, Vec<Rule>>,
) -> serde_json::Result<String> {
    let mut config: OrderedObject = serde_json::from_str(configured)?;
    let section = if version == Version::V1 { "agent" } else { "agents" };
    let mut agents: OrderedObject = member(&config, section)?;
    for (name, rules) in rules {
        let mut agent: OrderedObject = member(&agents, name)?;
        if name == MARKER_AGENT {
            set_member(&mut agent, "mode", &"primary")?;
        }
        if version == Version::V1 {
            let mut permission: OrderedObject = member(&agent, "permission")?;
            for (action, resources) in as_v1_object(rules) {
                set_member(&mut permission, &action, &resources)?;
            }
            set_member(&mut agent, "permission", &permission)?;
        } else {
            let mut permissions: Vec<Value> = member(&agent, "permissions")?;
            permissions.extend(version.encode(rules));
            set_member(&mut agent, "permissions", &permissions)?;
        }
        set_member(&mut agents, name, &agent)?;
    }
    set_member(&mut config, section, &agents)?;
    serde_json::to_string(&config)
}

/// Writes `rules` as version 1's configuration has them: by action, and then by resource.
///
/// Version 1 merges configurations key by key, so a key that the operator also uses would keep its early
/// position and lose to their later rules. `bash *` matches what `bash` does, and is a new key.
fn as_v1_object(rules: &[Rule]) -> IndexMap<String, IndexMap<&str, Effect>> {
    let mut object: IndexMap<String, IndexMap<&str, Effect>> = IndexMap::new();
    for rule in rules {
        let key = format!("{} *", rule.action);
        // Removing a key and inserting it again moves it to the end, where it wins.
        let mut resources = object.shift_remove(&key).unwrap_or_default();
        resources.shift_remove(rule.resource.as_str());
        resources.insert(&rule.resource, rule.effect);
        object.insert(key, resources);
    }
    object
}

/// Reads a member of `object`. A missing member has its default value.
fn member<T: DeserializeOwned + Default>(object: &OrderedObject, name: &str) -> serde_json::Result<T> {
    object.get(name).map_or_else(|| Ok(T::default()), |raw| serde_json::from_str(raw.get()))
}

fn set_member(object: &mut OrderedObject, name: &str, value: &impl Serialize) -> serde_json::Result<()> {
    object.insert(name.to_owned(), to_raw_value(value)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn added_rules_follow_the_operators_own_which_keep_their_order() {
        let own = r#"{"permission":{"read":{"b":"deny","a":"allow"}},"agent":{"build":{"permission":{"bash":"allow"}}}}"#;
        let rules = [Rule::new("bash", "*", Ask), Rule::new("bash", "rm *", Deny)];
        let added = add_rules(Version::V1, own, &[("build".to_owned(), rules.to_vec())].into()).unwrap();
        assert_eq!(added, own.replace(r#""allow"}}}}"#, r#""allow","bash *":{"*":"ask","rm *":"deny"}}}}}"#));
    }
}
