//! From a command to a session that is ready for a prompt, and that asks before it acts.

use std::path::Path;

use serde_json::{Value, json};

use super::child::{Child, WorkingFolder};
use super::kind::{Kind, command_mentions};
use super::modes::Modes;
use super::opencode::AskingConfig;
use super::pool::Process;
use super::{Acp, opencode};
use crate::model::{Session, StatusUpdate, TurnErrorKind};
use crate::protocols::agents::{Turn, resume_command, shell};
use crate::protocols::error::ProviderError;
use crate::protocols::json::{items, text};

/// A child that has answered `initialize`.
pub struct Initialized {
    pub child: Child,
    /// Its reply.
    pub hello: Value,
    pub kind: Kind,
}

impl Initialized {
    /// Whether it offers the optional method `session/NAME`.
    pub fn can(&self, name: &str) -> bool {
        self.hello["agentCapabilities"]["sessionCapabilities"][name].is_object()
    }

    async fn reload(&self, session: &str, cwd: &str) -> Result<Value, ProviderError> {
        let method = if self.can("resume") {
            "session/resume"
        } else if self.hello["agentCapabilities"]["loadSession"] == true {
            "session/load"
        } else {
            return Err(ProviderError::new(TurnErrorKind::Upstream, "it does not reload sessions"));
        };
        self.child.call(method, json!({"sessionId": session, "cwd": cwd, "mcpServers": []})).await
    }
}

impl Acp {
    /// Starts the command with `overrides` in its environment.
    pub(super) async fn start(
        &self,
        cwd: &Path,
        overrides: &[(&str, &str)],
        place: &WorkingFolder,
    ) -> Result<Initialized, ProviderError> {
        let command = self.launch.command_line();
        let last_kind = *self.last_kind.lock();
        let password = hex::encode(rand::random::<[u8; 16]>());
        let mut variables = Vec::new();
        if last_kind == Some(Kind::Codex) || command_mentions(&command, "codex") {
            variables.push(("INITIAL_AGENT_MODE", "read-only"));
        }
        if matches!(last_kind, Some(Kind::OpenCode(_))) || command_mentions(&command, "opencode") {
            // It also listens for HTTP, where anyone on this machine could drive it.
            variables.push(("OPENCODE_SERVER_PASSWORD", &password));
        }
        variables.retain(|(name, _)| !self.launch.env.contains_key(*name));
        variables.extend(overrides);

        let child = Child::spawn(&self.launch, cwd, &variables, place.clone())?;
        let client = json!({"name": "greenroom", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": 1, "clientCapabilities": {"elicitation": {"form": {}}}, "clientInfo": client});
        let hello = child.call("initialize", params).await?;
        if hello["protocolVersion"] != 1 {
            let message = format!(
                "The agent speaks version {} of ACP, and greenroom version 1",
                hello["protocolVersion"]
            );
            return Err(ProviderError::new(TurnErrorKind::Protocol, message)
                .hinting("Use a release of the agent that speaks version 1."));
        }
        let kind = Kind::recognise(&hello["agentInfo"], &command);
        *self.last_kind.lock() = Some(kind);
        Ok(Initialized { child, hello, kind })
    }

    /// OpenCode is made to ask through its environment, so it is started again once it has been recognised.
    async fn start_for_turn(
        &self,
        cwd: &Path,
        place: &WorkingFolder,
        must_ask: bool,
    ) -> Result<(Initialized, Option<AskingConfig>), ProviderError> {
        let last_kind = *self.last_kind.lock();
        let version = match last_kind {
            Some(Kind::OpenCode(version)) => version,
            _ => {
                let agent = self.start(cwd, &[], place).await?;
                let Kind::OpenCode(version) = agent.kind else { return Ok((agent, None)) };
                version
            }
        };
        if !must_ask {
            return Ok((self.start(cwd, &[], place).await?, None));
        }
        let config = AskingConfig::new(version, &self.launch, cwd).await?;
        let agent = self.start(cwd, &[(opencode::CONFIG_VARIABLE, &config.content)], place).await?;
        if agent.kind != Kind::OpenCode(version) {
            // The next attempt knows what it is now.
            return Err(ProviderError::new(
                TurnErrorKind::Upstream,
                "The agent was replaced by another version",
            ));
        }
        Ok((agent, Some(config)))
    }

    /// Starts a process, and in it loads the turn's session or makes a new one.
    pub(super) async fn start_session(&self, turn: &Turn<'_>) -> Result<Process, ProviderError> {
        let waiting = "Waiting until the agent has room for another process.";
        let place = self.pool.place(|| turn.status_update(StatusUpdate::Queued(waiting.into()))).await;
        let cwd = self.launch.folder_for(turn.session().as_ref())?;
        let started = self.start_session_in(&cwd, &place, turn).await;
        if started.is_err() && turn.request.session.is_none() {
            self.launch.remove_folder(&Session { cwd: Some(cwd), ..Session::default() });
        }
        started
    }

    async fn start_session_in(
        &self,
        cwd: &Path,
        place: &WorkingFolder,
        turn: &Turn<'_>,
    ) -> Result<Process, ProviderError> {
        let must_ask = !turn.unattended;
        let (agent, opencode) = self.start_for_turn(cwd, place, must_ask).await?;
        if must_ask && agent.kind == Kind::Pi {
            return Err(ProviderError::new(
                TurnErrorKind::Policy,
                "This agent, pi, never asks before it runs a command",
            )
            .hinting("To accept that, set `unattended = true` on this provider."));
        }
        let folder = cwd.to_string_lossy().into_owned();
        let (session, opened) = match self.reload_session(&agent, &folder, turn).await? {
            Some(reloaded) => reloaded,
            None => self.new_session(&agent, cwd).await?,
        };
        let mut modes = Modes::new(agent.kind, self.launch.mode.as_deref(), &session.id, &opened);
        if let Some(config) = opencode {
            opencode::check_loaded(&opened)?;
            modes = modes.asking_only_in(config.modes);
        }
        modes.set(&agent.child, must_ask, self.launch.mode.is_some()).await?;
        turn.start_session(session);
        let model_option = config_option(&opened["configOptions"], "model").cloned();
        Ok(Process { agent, folder, modes, model_option, chosen_model: Default::default() })
    }

    /// The turn's session and the agent's reply to loading it, unless there is none to load.
    async fn reload_session(
        &self,
        agent: &Initialized,
        folder: &str,
        turn: &Turn<'_>,
    ) -> Result<Option<(Session, Value)>, ProviderError> {
        let Some(session) = turn.session() else { return Ok(None) };
        match agent.reload(&session.id, folder).await {
            Ok(opened) => Ok(Some((session, opened))),
            Err(fault) if fault.is_transport() || fault.kind == TurnErrorKind::Auth => Err(fault),
            // Agents have no common code for an unknown session.
            Err(fault) => {
                turn.status_update(StatusUpdate::Notice(format!(
                    "The agent no longer has this conversation's session, {}, or cannot load it ({}). \
                     A new one starts, without its memory.",
                    session.id,
                    self.launch.redact(&fault.message)
                )));
                Ok(None)
            }
        }
    }

    async fn new_session(&self, agent: &Initialized, cwd: &Path) -> Result<(Session, Value), ProviderError> {
        let folder = cwd.to_string_lossy();
        let opened = agent.child.call("session/new", json!({"cwd": folder, "mcpServers": []})).await?;
        let id = opened["sessionId"]
            .as_str()
            .ok_or(ProviderError::new(TurnErrorKind::Protocol, "The agent named no session"))?;
        let name = format!("{} {}", text(&agent.hello["agentInfo"]["name"]), self.launch.command_line());
        let resume =
            shell(&["cd", &folder]).zip(resume_command(&name, id)).map(|(cd, run)| format!("{cd} && {run}"));
        Ok((Session { id: id.into(), resume, cwd: Some(cwd.to_owned()), ..Session::default() }, opened))
    }
}

pub async fn choose_model(process: &Process, turn: &Turn<'_>) -> Result<(), ProviderError> {
    if process.chosen_model.lock().as_deref() == turn.model() {
        return Ok(());
    }
    let unchoosable = || ProviderError::new(TurnErrorKind::BadRequest, "The agent offers no choice of model");
    let option = process.model_option.as_ref().ok_or_else(unchoosable)?;
    let model = turn.model().unwrap_or(text(&option["currentValue"]));
    set_option(&process.agent.child, &turn.session_id(), option, model).await?;
    *process.chosen_model.lock() = turn.model().map(Into::into);
    Ok(())
}

pub fn config_option<'a>(options: &'a Value, category: &str) -> Option<&'a Value> {
    items(options).iter().find(|option| option["category"] == category)
}

pub async fn set_option(
    child: &Child,
    session: &str,
    option: &Value,
    value: &str,
) -> Result<(), ProviderError> {
    let params = json!({"sessionId": session, "configId": option["id"], "value": value});
    child.call("session/set_config_option", params).await.map(drop)
}
