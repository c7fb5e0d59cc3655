//! Starts an ACP agent's process, opens a session in it, and makes that session ask for approval before it acts.
//!
//! A provider is *unattended* if the operator accepts that it acts without asking.
//! A *mode* is an agent's setting for how much it may do without asking.

use std::path::Path;

use agent_client_protocol_schema::v1::SessionConfigOptionCategory;
use parking_lot::Mutex;

use super::child::{Child, ProcessPermit};
use super::kind::{AgentKind, command_mentions};
use super::launch::Launch;
use super::modes::{Modes, Supervision};
use super::opencode::{self, AskingConfig};
use super::process::{InitializedAgent, NewSession, Process};
use super::settings::SessionSettings;
use crate::model::{Session, StatusUpdate, TurnErrorKind};
use crate::protocols::agents::{Turn, resume_command, shell};
use crate::protocols::error::ProviderError;

/// Starts a provider's processes.
pub struct Launcher {
    /// The provider's settings: its command, environment, folder and mode.
    pub launch: Launch,
    /// The agent that the command turned out to run when it was last started.
    last_kind: Mutex<Option<AgentKind>>,
}

/// A process that was started for a turn.
struct StartedAgent {
    agent: InitializedAgent,
    /// Set for an OpenCode that was configured to ask.
    opencode_config: Option<AskingConfig>,
}

/// A session that is open in a process.
struct OpenSession {
    session: Session,
    /// The session's modes and configuration options, such as its model.
    settings: SessionSettings,
}

impl Launcher {
    pub fn new(launch: Launch) -> Self {
        Self { launch, last_kind: Mutex::default() }
    }

    /// Starts and initializes the agent, with `overrides` in its environment. `permit` counts the process against
    /// the provider's limit on processes.
    pub async fn start(
        &self,
        cwd: &Path,
        overrides: &[(&str, &str)],
        permit: &ProcessPermit,
    ) -> Result<InitializedAgent, ProviderError> {
        let command = self.launch.command_line();
        let last_kind = *self.last_kind.lock();
        let password = hex::encode(rand::random::<[u8; 16]>());
        let mut variables = Vec::new();
        if last_kind == Some(AgentKind::Codex) || command_mentions(&command, "codex") {
            // Codex reads its first mode from this variable. In `read-only` it asks before it changes anything.
            variables.push(("INITIAL_AGENT_MODE", "read-only"));
        }
        if last_kind.is_some_and(AgentKind::is_opencode) || command_mentions(&command, "opencode") {
            // OpenCode also listens for HTTP, where anyone on this machine could otherwise drive it.
            variables.push(("OPENCODE_SERVER_PASSWORD", &password));
        }
        // A value that the operator has configured wins over the two above.
        variables.retain(|(name, _)| !self.launch.env.contains_key(*name));
        variables.extend(overrides);

        let child = Child::spawn(&self.launch, cwd, &variables, permit.clone())?;
        let agent = InitializedAgent::new(child, &command).await?;
        *self.last_kind.lock() = Some(agent.kind);
        Ok(agent)
    }

    /// Starts a process, and in it reopens the turn's session or makes a new one.
    pub async fn start_session(
        &self,
        permit: &ProcessPermit,
        turn: &Turn<'_>,
    ) -> Result<Process, ProviderError> {
        let cwd = self.launch.folder_for(turn.session().as_ref())?;
        let started = self.start_session_in(&cwd, permit, turn).await;
        // The conversation had no session, so any folder that was just made for it is of no further use.
        if started.is_err() && turn.request.session.is_none() {
            self.launch.remove_folder(&Session { cwd: Some(cwd), ..Session::default() });
        }
        started
    }

    async fn start_session_in(
        &self,
        cwd: &Path,
        permit: &ProcessPermit,
        turn: &Turn<'_>,
    ) -> Result<Process, ProviderError> {
        let supervision = if turn.unattended { Supervision::Unattended } else { Supervision::MustAsk };
        let StartedAgent { agent, opencode_config } = self.start_for_turn(cwd, permit, supervision).await?;
        if supervision == Supervision::MustAsk && agent.kind == AgentKind::Pi {
            let cause = "This agent, pi, never asks before it runs a command";
            return Err(ProviderError::new(TurnErrorKind::Policy, cause)
                .with_hint("To accept that, set `unattended = true` on this provider."));
        }
        let folder = cwd.to_string_lossy().into_owned();
        let OpenSession { session, settings } = match self.reopen_session(&agent, &folder, turn).await? {
            Some(reopened) => reopened,
            None => self.new_session(&agent, cwd).await?,
        };
        let mut modes = Modes::new(agent.kind, self.launch.mode.as_deref(), &session.id, &settings);
        if let Some(config) = opencode_config {
            // Fails unless OpenCode has loaded the configuration. `config.modes` are the modes that it makes ask.
            opencode::check_loaded(&settings)?;
            modes = modes.asking_only_in(config.modes);
        }
        modes.set(&agent.child, supervision).await?;
        turn.start_session(session);
        let model_option = settings.option(&SessionConfigOptionCategory::Model).cloned();
        Ok(Process { agent, folder, modes, model_option, chosen_model: Mutex::default() })
    }

    /// Starts the agent, configured to ask if it is OpenCode. That configuration goes in an environment variable,
    /// so the first time that the command turns out to be OpenCode, it has to be started again.
    async fn start_for_turn(
        &self,
        cwd: &Path,
        permit: &ProcessPermit,
        supervision: Supervision,
    ) -> Result<StartedAgent, ProviderError> {
        let last_kind = *self.last_kind.lock();
        let version = if let Some(AgentKind::OpenCode(version)) = last_kind {
            version
        } else {
            let agent = self.start(cwd, &[], permit).await?;
            let AgentKind::OpenCode(version) = agent.kind else {
                return Ok(StartedAgent { agent, opencode_config: None });
            };
            version
        };
        if supervision == Supervision::Unattended {
            let agent = self.start(cwd, &[], permit).await?;
            return Ok(StartedAgent { agent, opencode_config: None });
        }
        let config = AskingConfig::new(version, &self.launch, cwd).await?;
        let agent = self.start(cwd, &[(opencode::CONFIG_VARIABLE, &config.content)], permit).await?;
        if agent.kind != AgentKind::OpenCode(version) {
            // `last_kind` is now up to date, so the next attempt can succeed.
            let cause = "The agent was replaced by another version";
            return Err(ProviderError::new(TurnErrorKind::Upstream, cause));
        }
        Ok(StartedAgent { agent, opencode_config: Some(config) })
    }

    /// Reopens the turn's session. `None` if the turn has none, or the agent has lost it.
    async fn reopen_session(
        &self,
        agent: &InitializedAgent,
        folder: &str,
        turn: &Turn<'_>,
    ) -> Result<Option<OpenSession>, ProviderError> {
        let Some(session) = turn.session() else { return Ok(None) };
        match agent.reopen_session(&session.id, folder).await {
            Ok(settings) => Ok(Some(OpenSession { session, settings })),
            Err(error) if error.is_transport() || error.kind == TurnErrorKind::Auth => Err(error),
            // Agents have no common error code for an unknown session, so any other error counts as that.
            Err(error) => {
                turn.status_update(StatusUpdate::Notice(format!(
                    "The agent no longer has this conversation's session, {}, or cannot load it ({}). \
                     A new one starts, without its memory.",
                    session.id,
                    self.launch.redact(&error.message)
                )));
                Ok(None)
            }
        }
    }

    /// Creates a session in `cwd`, with the shell command that reopens it in the agent's own interface.
    async fn new_session(&self, agent: &InitializedAgent, cwd: &Path) -> Result<OpenSession, ProviderError> {
        let folder = cwd.to_string_lossy();
        let NewSession { id, settings } = agent.new_session(&folder).await?;
        let agent_names = format!("{} {}", agent.info.name, self.launch.command_line());
        let resume = match (shell(&["cd", &folder]), resume_command(&agent_names, &id)) {
            (Some(change_folder), Some(resume)) => Some(format!("{change_folder} && {resume}")),
            _ => None,
        };
        let session = Session { id, resume, cwd: Some(cwd.to_owned()), ..Session::default() };
        Ok(OpenSession { session, settings })
    }
}
