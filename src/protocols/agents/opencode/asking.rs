//! Gives a session on an OpenCode server the permission rules that make it ask, and reads them back.
//!
//! A *rule* here is one of OpenCode's own, and the last that matches wins. To *ask* is to wait for an approval.
//! An *OpenCode agent*, or *profile*, is one of its named configurations, such as `build` or `plan`.
//! A *subagent* is a helper that the agent starts, and that works in a session of its own.
//! An *MCP server* (Model Context Protocol) is a program that gives the agent more tools.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::rules::{
    ANY_MCP_TOOL, Effect, Profile, Role, Rule, SavedPermission, Setup, check_saved_permissions, mcp_pattern,
};
use super::server::{Server, if_present};
use super::session::SessionInfo;
use super::version::Version;
use crate::model::TurnErrorKind;
use crate::protocols::agents::decode::decode;
use crate::protocols::error::ProviderError;

const UPGRADE_HINT: &str = "Upgrade OpenCode, or set `unattended = true` on this provider.";

/// Computes and enforces the rules for one turn's session and its subagents.
pub struct AskingRules {
    /// The server's agents, their rules and its tools.
    pub setup: Setup,
    /// The OpenCode agent that answers in the conversation's own session.
    pub primary_agent: Profile,
}

impl AskingRules {
    /// Reads how the server is set up for `session`, or for a new session.
    pub async fn read(server: &Server, session: Option<&SessionInfo>) -> Result<Self, ProviderError> {
        let configured_folder = server.configured_folder();
        let folder = session.and_then(SessionInfo::folder).or(configured_folder.as_deref());
        let setup = match server.version {
            Version::V1 => read_v1_setup(server).await?,
            Version::V2 => read_v2_setup(server, folder).await?,
        };
        // In version 2 the agent is stored on the session. In version 1 each prompt names it.
        let agent = match (server.version, session) {
            (Version::V2, Some(session)) => session.agent.as_deref(),
            _ => server.configured_agent(),
        };
        let Some(primary_agent) = setup.profile(agent).cloned() else {
            let message = format!("OpenCode has no agent `{}`", agent.unwrap_or("to start with"));
            return Err(ProviderError::new(TurnErrorKind::BadRequest, message)
                .with_hint("Check the agents in OpenCode's configuration."));
        };
        Ok(Self { setup, primary_agent })
    }

    /// The rules to create a session with.
    pub fn for_new_session(&self) -> Vec<Rule> {
        // The empty list is the rules that the session already has.
        self.setup.session_rules(&self.primary_agent, &[])
    }

    /// Makes the conversation's own `session` ask, or fails.
    pub async fn enforce(&self, server: &Server, session: &SessionInfo) -> Result<(), ProviderError> {
        if self.missing_rules(&self.primary_agent, session).is_some() {
            // The model may resume an earlier subagent, whose session still has the old rules.
            for child in server.children(&session.id).await? {
                self.enforce_on_subagent(server, &child).await?;
            }
        }
        self.set_and_read_back(server, &self.primary_agent, session).await
    }

    /// Gives a subagent's session the rules for its own agent. It starts with its parent's rules.
    pub async fn enforce_on_subagent(
        &self,
        server: &Server,
        session: &SessionInfo,
    ) -> Result<(), ProviderError> {
        self.set_and_read_back(server, self.profile_of(session), session).await
    }

    /// The OpenCode agent that answers in `session`.
    pub fn profile_of(&self, session: &SessionInfo) -> &Profile {
        self.setup.profile(session.agent.as_deref()).unwrap_or(&self.primary_agent)
    }

    /// The rules that `session` needs, unless they are already its last ones.
    fn missing_rules(&self, profile: &Profile, session: &SessionInfo) -> Option<Vec<Rule>> {
        let rules = self.setup.session_rules(profile, &session.rules);
        if session.rules.ends_with(&rules) { None } else { Some(rules) }
    }

    /// Sets the rules that `session` lacks, and fails unless the server then reports them.
    async fn set_and_read_back(
        &self,
        server: &Server,
        profile: &Profile,
        session: &SessionInfo,
    ) -> Result<(), ProviderError> {
        let Some(rules) = self.missing_rules(profile, session) else { return Ok(()) };
        // A server may reject the rules, with one of these statuses, or silently ignore them. Reading them back
        // shows both.
        if let Err(error) = server.set_rules(&session.id, &rules).await
            && !matches!(error.status, Some(400 | 404 | 405 | 422))
        {
            return Err(error);
        }
        if server.session(&session.id).await?.rules.ends_with(&rules) {
            return Ok(());
        }
        let cause = "OpenCode did not keep the permission rules that make it ask, so it could act unasked";
        Err(ProviderError::new(TurnErrorKind::Policy, cause).with_hint(UPGRADE_HINT))
    }
}

/// Reads version 1's agents, MCP servers and tools. Early releases lack some of these routes. It is then assumed
/// that the agent allows everything, and that any MCP server may exist, so that all of it is made to ask.
async fn read_v1_setup(server: &Server) -> Result<Setup, ProviderError> {
    if server.rest.endpoint.extra_body.contains_key("tools") {
        let cause = "`extra_body.tools` would replace the permission rules that make OpenCode ask";
        return Err(ProviderError::new(TurnErrorKind::Policy, cause)
            .with_hint("Deny those tools in OpenCode's own configuration, or set `unattended = true`."));
    }
    // Gives `None` for a route that the server does not have.
    let list = async |route| if_present(server.get(route, &[]).await);
    let (agents, mcp_servers, tools) =
        tokio::try_join!(list(&["agent"]), list(&["mcp"]), list(&["experimental", "tool", "ids"]))?;
    let profiles = match agents {
        Some(agents) => parse_profiles(&agents)?,
        // OpenCode's default agent, with one rule that allows any action on any resource.
        None => vec![Profile::new("build", Role::Primary, vec![Rule::new("*", "*", Effect::Allow)])],
    };
    // One pattern for each MCP server, which matches the names of its tools.
    let mcp_tools = match mcp_servers {
        Some(listed) => {
            let by_name: BTreeMap<String, IgnoredAny> = decode("a list of MCP servers", &listed)?;
            by_name.keys().map(|name| mcp_pattern(name)).collect()
        }
        None => vec![ANY_MCP_TOOL.to_owned()],
    };
    // The tools from plugins and `tools/` folders. They cannot be made to ask, so they will be denied.
    let mut custom_tools: Vec<String> = match tools {
        Some(tools) => decode("a list of tools", &tools)?,
        None => Vec::new(),
    };
    custom_tools.retain(|tool| !Version::V1.is_built_in(tool));
    Ok(Setup { version: Version::V1, profiles, mcp_tools, custom_tools })
}

/// Reads version 2's agents and MCP servers for `folder`. Fails if somebody has saved an "always allow" in
/// OpenCode itself, which would override greenroom's rules.
async fn read_v2_setup(server: &Server, folder: Option<&str>) -> Result<Setup, ProviderError> {
    #[derive(Deserialize)]
    struct McpServer {
        name: String,
    }
    // Listing agents waits until the folder's configuration is loaded, so it goes before the MCP servers.
    let profiles = parse_profiles(&server.get_in(folder, &["agent"]).await?)?;
    let (mcp_servers, saved) =
        tokio::try_join!(server.get_in(folder, &["mcp"]), server.get_in(folder, &["permission", "saved"]))?;
    let saved: Vec<SavedPermission> = decode("a list of saved permissions", &saved)?;
    check_saved_permissions(&saved)?;
    let mcp_servers: Vec<McpServer> = decode("a list of MCP servers", &mcp_servers)?;
    let mcp_tools = mcp_servers.iter().map(|server| mcp_pattern(&server.name)).collect();
    Ok(Setup { version: Version::V2, profiles, mcp_tools, custom_tools: Vec::new() })
}

/// Reads the list of OpenCode's agents. Without it the session cannot be made to ask, so a failure has the kind
/// `Policy`, which is for an agent that would act unasked.
fn parse_profiles(agents: &Value) -> Result<Vec<Profile>, ProviderError> {
    decode("a list of agents and their permissions", agents)
        .map_err(|error| ProviderError { kind: TurnErrorKind::Policy, ..error }.with_hint(UPGRADE_HINT))
}
