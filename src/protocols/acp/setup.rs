//! From a command to a session that is ready for a prompt, and in a mode that asks.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use ulid::Ulid;

use super::child::Child;
use super::pool::{Pool, Process};
use crate::model::{FailureKind, Remark, Session};
use crate::protocols::agent::{AgentOptions, Trouble, Turn, mentions, resume_command, shell};
use crate::protocols::fault::Fault;
use crate::protocols::json::{items, text};

/// The modes in which codex, and claude and gemini, leave approvals to a person.
const ASKING_MODES: [&str; 3] = ["read-only", "default", "ask"];
/// All that a child gets of the server's own environment, unless the config names more.
const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"];

pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The child's whole environment.
    pub env: IndexMap<String, SecretString>,
    pub folder: Folder,
    /// The session mode to set, in place of the one that is known to ask.
    pub mode: Option<String>,
    pub max_processes: u32,
    pub idle: Duration,
    pub options: AgentOptions,
}

/// Where sessions work.
pub enum Folder {
    Shared(PathBuf),
    FreshUnder(PathBuf),
}

impl Launch {
    pub fn inherits(name: &str) -> bool {
        INHERITED.contains(&name)
    }

    /// Adds what certain agents need in order to ask at all. The config's own values win.
    pub(super) fn make_it_ask(&mut self) {
        let password = hex::encode(rand::random::<[u8; 16]>());
        for (agent, name, value) in [
            ("codex", "INITIAL_AGENT_MODE", "read-only"),
            ("opencode", "OPENCODE_PERMISSION", r#"{"bash":"ask","edit":"ask"}"#),
            // It also listens for HTTP, where anyone on this machine could drive it.
            ("opencode", "OPENCODE_SERVER_PASSWORD", &password),
        ] {
            if mentions(&self.command_line(), agent) {
                self.env.entry(name.into()).or_insert_with(|| value.into());
            }
        }
    }

    pub(super) fn redact(&self, text: &str) -> String {
        let named = self.env.iter().filter(|(name, _)| !Self::inherits(name));
        let secrets = named.map(|(_, value)| value.expose_secret()).filter(|value| value.len() >= 8);
        crate::protocols::endpoint::redact(text, secrets.collect())
    }

    pub(super) fn folder_for_check(&self) -> Result<PathBuf, Fault> {
        match &self.folder {
            Folder::Shared(folder) => Ok(folder.clone()),
            Folder::FreshUnder(root) => create(root.clone()),
        }
    }

    /// An agent finds a session by its folder, so a known one stays where it began.
    fn folder_for(&self, session: Option<&Session>) -> Result<PathBuf, Fault> {
        match (session.and_then(|session| session.cwd.clone()), &self.folder) {
            (Some(known), _) => create(known),
            (None, Folder::Shared(folder)) => Ok(folder.clone()),
            (None, Folder::FreshUnder(root)) => create(root.join(Ulid::generate().to_string())),
        }
    }

    /// Only one that was made for this session.
    pub(super) fn remove_folder(&self, session: &Session) {
        if let (Folder::FreshUnder(root), Some(own)) = (&self.folder, &session.cwd)
            && own.parent() == Some(root)
        {
            let _ = std::fs::remove_dir_all(own);
        }
    }

    /// Without the program's folder, whose name says nothing of the agent.
    fn command_line(&self) -> String {
        format!("{} {}", self.program.file_name().unwrap_or_default().display(), self.arguments.join(" "))
    }
}

fn create(folder: PathBuf) -> Result<PathBuf, Fault> {
    match std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder) {
        Ok(()) => Ok(folder),
        Err(error) => {
            let message = format!("Cannot make the folder {} for the agent: {error}", folder.display());
            Err(Fault::new(FailureKind::BadRequest, message).hinting("Give this provider a `cwd`."))
        }
    }
}

pub async fn start(launch: &Launch, cwd: &Path, place: OwnedSemaphorePermit) -> Result<Process, Fault> {
    let child = Child::spawn(launch, cwd, place)?;
    let client = json!({"name": "greenroom", "version": env!("CARGO_PKG_VERSION")});
    let params = json!({"protocolVersion": 1, "clientCapabilities": {"elicitation": {"form": {}}}, "clientInfo": client});
    let hello = child.call("initialize", params).await?;
    if hello["protocolVersion"] != 1 {
        let message =
            format!("The agent speaks version {} of ACP, and greenroom version 1", hello["protocolVersion"]);
        return Err(Fault::new(FailureKind::Protocol, message)
            .hinting("Use a release of the agent that speaks version 1."));
    }
    Ok(Process { child, hello, options: Default::default() })
}

/// Starts a process, and in it loads the turn's session or makes a new one.
pub async fn start_session(launch: &Launch, pool: &Pool, turn: &Turn<'_>) -> Result<Process, Trouble> {
    let place = pool
        .place(|| turn.remark(Remark::Queued("Waiting until the agent has room for another process.".into())))
        .await;
    let cwd = launch.folder_for(turn.session().as_ref())?;
    let process = start(launch, &cwd, place).await?;
    let name = format!("{} {}", text(&process.hello["agentInfo"]["name"]), launch.command_line());
    let mut params = json!({"cwd": cwd.to_string_lossy(), "mcpServers": []});

    let mut opened = None;
    if let Some(session) = turn.session() {
        params["sessionId"] = session.id.clone().into();
        match reload(&process, &params).await {
 Ok(reloaded) => opened = Some(reloaded),
 Err(fault) if fault.is_transport() || fault.kind == FailureKind::Auth => return Err(fault.into()),
 // Agents have no common code for an unknown session.
 Err(fault) => turn.remark(Remark::Notice(format!(
 "The agent no longer has this conversation's session, {}, or cannot load it ({}). A new one starts, without its memory.",
 session.id, launch.redact(&fault.message)
 ))),
 }
    }
    let opened = match opened {
        Some(opened) => opened,
        None => {
            let created =
                process.child.call("session/new", json!({"cwd": params["cwd"], "mcpServers": []})).await?;
            let id = created["sessionId"]
                .as_str()
                .ok_or(Fault::new(FailureKind::Protocol, "The agent named no session"))?;
            let resume = shell(&["cd", &cwd.to_string_lossy()])
                .zip(resume_command(&name, id))
                .map(|(cd, run)| format!("{cd} && {run}"));
            turn.start_session(Session { id: id.into(), resume, cwd: Some(cwd), ..Session::default() });
            if mentions(text(&process.hello["agentInfo"]["name"]), "pi") {
                turn.remark(Remark::Notice(
                    "This agent has no mode that asks: it runs commands without approval.".into(),
                ));
            }
            created
        }
    };
    set_mode(launch.mode.as_deref(), &name, &process, &opened, &turn.session_id()).await?;
    process.options.lock().0 = opened["configOptions"].clone();
    Ok(process)
}

async fn reload(process: &Process, params: &Value) -> Result<Value, Fault> {
    let capabilities = &process.hello["agentCapabilities"];
    let method = match (&capabilities["sessionCapabilities"]["resume"], &capabilities["loadSession"]) {
        (Value::Object(_), _) => "session/resume",
        (_, Value::Bool(true)) => "session/load",
        _ => return Err(Fault::new(FailureKind::Upstream, "it does not reload sessions")),
    };
    process.child.call(method, params.clone()).await
}

/// If the mode cannot be set, the turn fails: the agent would act without asking.
async fn set_mode(
    configured: Option<&str>,
    name: &str,
    process: &Process,
    opened: &Value,
    session: &str,
) -> Result<(), Fault> {
    let asking_among = |modes: &Value, key: &str| {
        ASKING_MODES.into_iter().find(|wanted| items(modes).iter().any(|mode| mode[key] == *wanted))
    };
    let option = config_option(&opened["configOptions"], "mode").filter(|_| opened["modes"].is_null());
    let known =
        [("claude", "default"), ("codex", "read-only")].into_iter().find(|(agent, _)| mentions(name, agent));
    let offered = match option {
        Some(option) => asking_among(&option["options"], "value"),

        None => asking_among(&opened["modes"]["availableModes"], "id"),
    };
    let Some(mode) = configured.or(offered).or(known.map(|(_, mode)| mode)) else { return Ok(()) };
    let set = match option {
        Some(option) => set_option(process, session, option, mode).await,
        None => process
            .child
            .call("session/set_mode", json!({"sessionId": session, "modeId": mode}))
            .await
            .map(drop),
    };
    set.map_err(|fault| {
        fault.hinting("The agent could not be put in a mode that asks. Set this provider's `mode`.")
    })
}

pub async fn choose_model(process: &Process, turn: &Turn<'_>) -> Result<(), Fault> {
    let (options, chosen) = process.options.lock().clone();
    if chosen.as_deref() == turn.model() {
        return Ok(());
    }
    let unchoosable = || Fault::new(FailureKind::BadRequest, "The agent offers no choice of model");
    let option = config_option(&options, "model").ok_or_else(unchoosable)?;
    set_option(process, &turn.session_id(), option, turn.model().unwrap_or(text(&option["currentValue"])))
        .await?;
    process.options.lock().1 = turn.model().map(Into::into);
    Ok(())
}

fn config_option<'a>(options: &'a Value, category: &str) -> Option<&'a Value> {
    items(options).iter().find(|option| option["category"] == category)
}

async fn set_option(process: &Process, session: &str, option: &Value, value: &str) -> Result<(), Fault> {
    let params = json!({"sessionId": session, "configId": option["id"], "value": value});
    process.child.call("session/set_config_option", params).await.map(drop)
}
