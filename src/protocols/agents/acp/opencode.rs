//! Makes OpenCode ask when it runs over ACP, which has no way to set or read its permission rules.
//!
//! The rules are read with OpenCode's own subcommands, run through the provider's `command`. Ours go in with
//! `OPENCODE_CONFIG_CONTENT`, as the last rules of each of its agents. That configuration also adds an agent
//! of ours, so the session's list of modes shows whether it was loaded.

use std::path::Path;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Launch;
use super::child::output_of;
use super::modes::offered_modes;
use crate::model::TurnErrorKind;
use crate::protocols::agents::opencode::Version;
use crate::protocols::agents::opencode::rules::Effect::{Allow, Ask, Deny};
use crate::protocols::agents::opencode::rules::{
    ANY_MCP_TOOL, Effect, Profile, Role, Rule, SavedPermission, Setup, mcp_pattern, refuse_saved,
};
use crate::protocols::error::{ProviderError, pattern};
use crate::protocols::json::items;

pub const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const MARKER_AGENT: &str = "greenroom";

/// A JSON object that keeps its order, on which the meaning of version 1's rules depends.
type Object = IndexMap<String, Box<RawValue>>;

pub struct AskingConfig {
    /// The value for [`CONFIG_VARIABLE`].
    pub content: String,
    /// The agents that it makes ask. ACP calls them modes.
    pub modes: Vec<String>,
}

impl AskingConfig {
    pub async fn new(version: Version, launch: &Launch, cwd: &Path) -> Result<Self, ProviderError> {
        let read = match version {
            Version::V1 => read_v1(launch, cwd).await,
            Version::V2 => read_v2(launch, cwd).await,
        };
        let mut rules = match read {
            Ok(setup) => rules_from(&setup),
            Err(refusal) if refusal.kind == TurnErrorKind::Policy => return Err(refusal),
            Err(fault) => {
                tracing::warn!(
                    error = launch.redact(&fault.message),
                    "cannot read OpenCode's own permission rules, so it will ask even about commands, edits and \
                     MCP calls that they deny; end the provider's `command` with `acp` to fix this"
                );
                rules_for_unknown_setup(version, launch.mode.as_deref())
            }
        };
        let modes = rules.keys().cloned().collect();
        rules.insert(MARKER_AGENT.to_owned(), vec![Rule::new("*", "*", Deny)]);
        let own = launch.env.get(CONFIG_VARIABLE).map_or("{}", ExposeSecret::expose_secret);
        let content = add_rules(version, own, &rules).map_err(|error| {
            ProviderError::new(
                TurnErrorKind::Policy,
                format!("Cannot add permission rules to `{CONFIG_VARIABLE}`: {error}"),
            )
            .hinting("Make that variable a plain JSON object, with no comments.")
        })?;
        Ok(Self { content, modes })
    }
}

/// `opened` is the reply that made or loaded a session.
pub fn check_loaded(opened: &Value) -> Result<(), ProviderError> {
    if offered_modes(opened).contains(&MARKER_AGENT) {
        return Ok(());
    }
    let cause = "OpenCode did not load the permission rules that make it ask, so it could act unasked";
    Err(ProviderError::new(TurnErrorKind::Policy, cause).hinting(
        "Have this provider's `command` pass the variable OPENCODE_CONFIG_CONTENT on to OpenCode, or set \
         `unattended = true`.",
    ))
}

/// OpenCode takes a prompt that begins with a slash for one of its own commands, and runs what such a command has
/// between "!`" and "`" without asking. A character of no width in front makes it an ordinary prompt.
pub fn as_plain_text(prompt: String) -> String {
    // JavaScript also trims a byte-order mark.
    let trimmed = prompt.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if trimmed.starts_with('/') { format!("\u{200b}{prompt}") } else { prompt }
}

/// Version 1 cannot delete a session over ACP.
pub async fn delete_v1_session(launch: &Launch, cwd: &Path, session: &str) -> Result<(), ProviderError> {
    run(launch, cwd, &["session", "delete", session]).await.map(drop)
}

/// Runs the provider's command with `subcommand` in place of `acp`.
async fn run(launch: &Launch, cwd: &Path, subcommand: &[&str]) -> Result<String, ProviderError> {
    let no_place =
        || ProviderError::new(TurnErrorKind::NotFound, "The provider's `command` has no argument `acp`");
    let at = launch.arguments.iter().rposition(|argument| argument == "acp").ok_or_else(no_place)?;
    let arguments: Vec<_> =
        launch.arguments[..at].iter().map(String::as_str).chain(subcommand.iter().copied()).collect();
    output_of(launch, cwd, &arguments).await
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, ProviderError> {
    serde_json::from_str(json).map_err(|error| {
        ProviderError::new(TurnErrorKind::Protocol, format!("OpenCode's output cannot be read: {error}"))
    })
}

async fn read_v1(launch: &Launch, cwd: &Path) -> Result<Setup, ProviderError> {
    static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(\S.*) \((primary|subagent|all)\)$"));
    let listing = run(launch, cwd, &["agent", "list"]).await?;
    let config: Value = parse(&run(launch, cwd, &["debug", "config"]).await?)?;
    let entries = |name: &str| config[name].as_object().into_iter().flatten();

    let mut profiles = Vec::new();
    for (heading, rules) in HEADING.captures_iter(&listing).zip(HEADING.split(&listing).skip(1)) {
        let mut profile = Profile::new(&heading[1], parse(&format!("\"{}\"", &heading[2]))?, parse(rules)?);
        // The listing has an agent's display name, and the configuration needs its key.
        profile.id =
            entries("agent").find(|(_, agent)| agent["name"] == profile.name).map(|(key, _)| key.clone());
        profiles.push(profile);
    }
    if profiles.is_empty() {
        return Err(ProviderError::new(TurnErrorKind::Protocol, "OpenCode listed no agents"));
    }
    let mcp_tools = entries("mcp").map(|(name, _)| mcp_pattern(name)).collect();
    Ok(Setup { version: Version::V1, profiles, mcp_tools, custom_tools: Vec::new() })
}

async fn read_v2(launch: &Launch, cwd: &Path) -> Result<Setup, ProviderError> {
    #[derive(serde::Deserialize)]
    struct Listing<T> {
        data: Vec<T>,
    }
    // Without `--standalone` this would start OpenCode's background service.
    let get = async |route| run(launch, cwd, &["api", "--standalone", "GET", route]).await;
    let profiles = parse::<Listing<Profile>>(&get("/api/agent").await?)?.data;
    refuse_saved(&parse::<Listing<SavedPermission>>(&get("/api/permission/saved").await?)?.data)?;
    // A server that has only just started does not list its MCP servers yet.
    let sources: Value = parse(&get("/api/config").await?)?;
    let servers = items(&sources).iter().filter_map(|source| source["info"]["mcp"]["servers"].as_object());
    let mcp_tools = servers.flat_map(|servers| servers.keys()).map(|name| mcp_pattern(name)).collect();
    Ok(Setup { version: Version::V2, profiles, mcp_tools, custom_tools: Vec::new() })
}

/// The rules to append for each agent.
fn rules_from(setup: &Setup) -> IndexMap<String, Vec<Rule>> {
    // Version 1 never passes on a subagent's request, so the turn would hang on it.
    let is_read_only = |profile: &Profile| setup.version == Version::V1 && profile.role == Role::Subagent;
    let may_be_started = |profile: &&Profile| setup.version == Version::V2 || is_read_only(profile);
    let delegation = setup.version.delegation();

    let mut all = IndexMap::new();
    for profile in &setup.profiles {
        let mut rules = setup.replacement_rules(profile);
        // An agent that is added while the process runs has no rules of ours, so subagents are named.
        rules.retain(|rule| rule.action != delegation);
        for child in setup.profiles.iter().filter(may_be_started) {
            let effect = profile.effect(delegation, child.id());
            if effect != Deny {
                rules.push(Rule::new(delegation, child.id(), effect));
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

/// Rules for the stock agents and for `mode`. They allow nothing, since the operator may have denied it.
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
        let mut assumed = vec![Rule::new("*", "*", Allow)];
        assumed.extend(denied.iter().map(|action| Rule::new(action, "*", Deny)));
        let mut rules = setup.asking_rules(&Profile::new(name, Role::All, assumed));
        rules.push(Rule::new(version.delegation(), "*", Deny));
        if !subagents.contains(&name) {
            rules.extend(subagents.iter().map(|child| Rule::new(version.delegation(), child, Ask)));
        }
        all.insert(name.to_owned(), rules);
    }
    all
}

/// Adds each agent's `rules` to the configuration `own`, and keeps the rest of that as it is.
fn add_rules(version: Version, own: &str, rules: &IndexMap<String, Vec<Rule>>) -> serde_json::Result<String> {
    let mut config: Object = serde_json::from_str(own)?;
    let section = if version == Version::V1 { "agent" } else { "agents" };
    let mut agents: Object = member(&config, section)?;
    for (name, rules) in rules {
        let mut agent: Object = member(&agents, name)?;
        if name == MARKER_AGENT {
            set_member(&mut agent, "mode", &"primary")?;
        }
        if version == Version::V1 {
            let mut permission: Object = member(&agent, "permission")?;
            for (action, resources) in as_v1_object(rules) {
                set_member(&mut permission, &action, &resources)?;
            }
            set_member(&mut agent, "permission", &permission)?;
        } else {
            let earlier: Vec<Value> = member(&agent, "permissions")?;
            set_member(
                &mut agent,
                "permissions",
                &json!([&earlier, items(&version.encode(rules))].concat()),
            )?;
        }
        set_member(&mut agents, name, &agent)?;
    }
    set_member(&mut config, section, &agents)?;
    serde_json::to_string(&config)
}

/// Version 1 merges configurations key by key, and a key that the operator also has would keep its early
/// place. `bash *` matches what `bash` does, and is a new key.
fn as_v1_object(rules: &[Rule]) -> IndexMap<String, IndexMap<&str, Effect>> {
    let mut object: IndexMap<String, IndexMap<&str, Effect>> = IndexMap::new();
    for rule in rules {
        let key = format!("{} *", rule.action);
        let mut resources = object.shift_remove(&key).unwrap_or_default();
        resources.shift_remove(rule.resource.as_str());
        resources.insert(&rule.resource, rule.effect);
        object.insert(key, resources);
    }
    object
}

fn member<T: DeserializeOwned + Default>(object: &Object, name: &str) -> serde_json::Result<T> {
    object.get(name).map_or_else(|| Ok(T::default()), |raw| serde_json::from_str(raw.get()))
}

fn set_member(object: &mut Object, name: &str, value: &impl Serialize) -> serde_json::Result<()> {
    object.insert(name.to_owned(), to_raw_value(value)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_rules_follow_the_operators_own_which_keep_their_order() {
        let own = r#"{"permission":{"read":{"b":"deny","a":"allow"}},"agent":{"build":{"permission":{"bash":"allow"}}}}"#;
        let rules = [Rule::new("bash", "*", Ask), Rule::new("bash", "rm *", Deny)];
        let added = add_rules(Version::V1, own, &[("build".to_owned(), rules.to_vec())].into()).unwrap();
        assert_eq!(added, own.replace(r#""allow"}}}}"#, r#""allow","bash *":{"*":"ask","rm *":"deny"}}}}}"#));
    }
}
