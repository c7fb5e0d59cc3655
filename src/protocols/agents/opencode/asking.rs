//! Gives a session on an OpenCode server the rules that make it ask, and reads them back.

use serde_json::{Map, Value};

use super::Version;
use super::rules::{
    ANY_MCP_TOOL, Effect, Profile, Role, Rule, SavedPermission, Setup, mcp_pattern, refuse_saved,
};
use super::server::{Server, SessionInfo, if_present, parse};
use crate::model::TurnErrorKind;
use crate::protocols::error::ProviderError;
use crate::protocols::json::{items, strings, text};

const UPGRADE: &str = "Upgrade OpenCode, or set `unattended = true` on this provider.";

pub struct Asking {
    pub setup: Setup,
    /// The agent that answers in the conversation's own session.
    pub primary: Profile,
}

impl Asking {
    /// Reads how the server is set up for `session`, or for a new one.
    pub async fn read(server: &Server, session: Option<&SessionInfo>) -> Result<Self, ProviderError> {
        let configured_folder = server.configured_folder();
        let folder = session.and_then(SessionInfo::folder).or(configured_folder.as_deref());
        let (setup, agent) = match server.version {
            Version::V1 => (read_v1(server).await?, server.configured_agent()),
            Version::V2 => {
                let own = session.map_or(server.configured_agent(), |session| session.agent.as_deref());
                (read_v2(server, folder).await?, own)
            }
        };
        let unknown = || {
            let message = format!("OpenCode has no agent `{}`", agent.unwrap_or("to start with"));
            ProviderError::new(TurnErrorKind::BadRequest, message)
                .hinting("Check the agents in OpenCode's configuration.")
        };
        let primary = setup.profile(agent).ok_or_else(unknown)?.clone();
        Ok(Self { setup, primary })
    }

    pub fn rules_for_new_session(&self) -> Vec<Rule> {
        self.setup.session_rules(&self.primary, &[])
    }

    /// Fails unless the conversation's own `session` now asks.
    pub async fn enforce(&self, server: &Server, session: &SessionInfo) -> Result<(), ProviderError> {
        if self.missing_rules(&self.primary, session).is_some() {
            // The model may take up an earlier subagent again, whose session has the old rules.
            for child in server.children(&session.id).await? {
                self.enforce_on_subagent(server, &child).await?;
            }
        }
        self.set_and_read_back(server, &self.primary, session).await
    }

    /// A subagent's session starts with its parent's rules. This gives it those of its own agent.
    pub async fn enforce_on_subagent(
        &self,
        server: &Server,
        session: &SessionInfo,
    ) -> Result<(), ProviderError> {
        self.set_and_read_back(server, self.profile_of(session), session).await
    }

    pub fn profile_of(&self, session: &SessionInfo) -> &Profile {
        self.setup.profile(session.agent.as_deref()).unwrap_or(&self.primary)
    }

    fn missing_rules(&self, profile: &Profile, session: &SessionInfo) -> Option<Vec<Rule>> {
        Some(self.setup.session_rules(profile, &session.rules))
            .filter(|rules| !session.rules.ends_with(rules))
    }

    async fn set_and_read_back(
        &self,
        server: &Server,
        profile: &Profile,
        session: &SessionInfo,
    ) -> Result<(), ProviderError> {
        let Some(rules) = self.missing_rules(profile, session) else { return Ok(()) };
        match server.set_rules(&session.id, &rules).await {
            Err(fault) if !matches!(fault.status, Some(400 | 404 | 405 | 422)) => return Err(fault),
            // Whether it refused them or ignored them shows in the session.
            _ => {}
        }
        if server.session(&session.id).await?.rules.ends_with(&rules) {
            return Ok(());
        }
        let cause = "OpenCode did not keep the permission rules that make it ask, so it could act unasked";
        Err(ProviderError::new(TurnErrorKind::Policy, cause).hinting(UPGRADE))
    }
}

async fn read_v1(server: &Server) -> Result<Setup, ProviderError> {
    if server.rest.endpoint.extra_body.contains_key("tools") {
        let cause = "`extra_body.tools` would replace the permission rules that make OpenCode ask";
        return Err(ProviderError::new(TurnErrorKind::Policy, cause)
            .hinting("Deny those tools in OpenCode's own configuration, or set `unattended = true`."));
    }
    let list = async |route| if_present(server.get(route, &[]).await);
    let (agents, mcp, tools) =
        tokio::try_join!(list(&["agent"]), list(&["mcp"]), list(&["experimental", "tool", "ids"]))?;
    let profiles = match agents {
        Some(agents) => parse_profiles(agents)?,
        None => vec![Profile::new("build", Role::Primary, vec![Rule::new("*", "*", Effect::Allow)])],
    };
    let mcp_tools = match mcp {
        Some(servers) => {
            parse::<Map<_, _>>("list of MCP servers", servers)?.keys().map(|name| mcp_pattern(name)).collect()
        }
        None => vec![ANY_MCP_TOOL.to_owned()],
    };
    let mut custom_tools = strings(&tools.unwrap_or_default());
    custom_tools.retain(|tool| !Version::V1.is_built_in(tool));
    Ok(Setup { version: Version::V1, profiles, mcp_tools, custom_tools })
}

async fn read_v2(server: &Server, folder: Option<&str>) -> Result<Setup, ProviderError> {
    // This waits until the folder's configuration is loaded, so it goes before the MCP servers.
    let profiles = parse_profiles(server.get_in(folder, &["agent"]).await?)?;
    let (mcp, saved) =
        tokio::try_join!(server.get_in(folder, &["mcp"]), server.get_in(folder, &["permission", "saved"]))?;
    refuse_saved(&parse::<Vec<SavedPermission>>("list of saved permissions", saved)?)?;
    let mcp_tools = items(&mcp).iter().map(|server| mcp_pattern(text(&server["name"]))).collect();
    Ok(Setup { version: Version::V2, profiles, mcp_tools, custom_tools: Vec::new() })
}

fn parse_profiles(agents: Value) -> Result<Vec<Profile>, ProviderError> {
    parse("list of agents and their permissions", agents)
        .map_err(|fault| ProviderError { kind: TurnErrorKind::Policy, ..fault }.hinting(UPGRADE))
}
