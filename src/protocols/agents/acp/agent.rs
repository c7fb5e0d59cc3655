//! An ACP provider as an [`Agent`]: finds or starts a session's process, sends prompts and delivers verdicts.
//!
//! ACP is the Agent Client Protocol: JSON-RPC with a child process. A session's *mode* sets how much the agent
//! may do without asking. It must be a mode that asks, unless the operator has made the provider *unattended*.

use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, CancelNotification, ContentBlock, DeleteSessionRequest, ImageContent, PromptRequest,
    SessionId, SetSessionTitleRequest,
};

use super::follower::Follower;
use super::jsonrpc::{self, Incoming};
use super::kind::AgentKind;
use super::launch::Launch;
use super::modes::Supervision;
use super::opencode;
use super::pool::Pool;
use super::process::Process;
use super::run::Run;
use super::setup::Launcher;
use crate::model::{Session, StatusUpdate, Stop, TurnErrorKind, Verdict};
use crate::protocols::agents::opencode::Version;
use crate::protocols::agents::{Agent, AgentDriver, AttemptError, Turn, Undelivered};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Client;
use crate::protocols::{Backend, http};

/// How long an agent gets to end a cancelled turn before its process is ended instead.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// A provider with `api = "acp"`.
pub struct Acp {
    /// Starts processes. Its `launch` has the provider's settings: the command, the environment and the folder.
    launcher: Launcher,
    pool: Arc<Pool>,
}

impl Acp {
    /// Makes the provider's backend. No process is started until it is used.
    pub fn open(launch: Launch) -> Box<dyn Backend> {
        // The pool limits the number of processes, and keeps each for `idle` after its turn.
        let pool = Pool::new(launch.max_processes, launch.idle);
        let options = launch.options;
        AgentDriver::boxed(Self { launcher: Launcher::new(launch), pool }, options)
    }

    /// The running process of the turn's session, or else a new one.
    async fn process_for(&self, turn: &Turn<'_>) -> Result<Arc<Process>, ProviderError> {
        if let Some(running) = turn.session().and_then(|session| self.pool.find(&session.id)) {
            return Ok(running);
        }
        let waiting = "Waiting until the agent has room for another process.";
        let permit = self.pool.acquire(|| turn.status_update(StatusUpdate::Queued(waiting.into()))).await;
        Ok(Arc::new(self.launcher.start_session(&permit, turn).await?))
    }

    /// Deletes the agent's own record of `session`, if it has a way to.
    async fn delete_session(&self, session: &Session) -> Result<(), ProviderError> {
        let launch = &self.launcher.launch;
        let running = self.pool.find(&session.id);
        self.pool.remove(&session.id);
        let cwd = match &session.cwd {
            Some(cwd) if cwd.is_dir() => cwd.clone(),
            _ => launch.folder_without_session()?,
        };
        // Declared here so that a process that is started only for this deletion outlives the `match`.
        let started;
        let agent = match &running {
            Some(process) => &process.agent,
            None => {
                let permit = self.pool.acquire(|| ()).await;
                started = self.launcher.start(&cwd, &[], &permit).await?;
                &started
            }
        };
        if agent.capabilities.session_capabilities.delete.is_some() {
            let request = DeleteSessionRequest::new(SessionId::new(&*session.id));
            agent.child.request(AGENT_METHOD_NAMES.session_delete, request).await?;
        } else if agent.kind == AgentKind::OpenCode(Version::V1) {
            opencode::delete_v1_session(launch, &cwd, &session.id).await?;
        }
        Ok(())
    }
}

impl Agent for Acp {
    type Run = Run;

    fn client(&self) -> Result<Client, http::Error> {
        // The trait needs a client, but ACP makes no HTTP request.
        crate::protocols::endpoint::no_client()
    }

    fn redact(&self, text: &str) -> String {
        self.launcher.launch.redact(text)
    }

    /// Starts the agent and initializes it. The process ends again when it is dropped.
    async fn health(&self, _: &Client) -> Result<(), ProviderError> {
        let cwd = self.launcher.launch.folder_without_session()?;
        let permit = self.pool.acquire(|| ()).await;
        self.launcher.start(&cwd, &[], &permit).await?;
        Ok(())
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let process = self.process_for(turn).await?;
        let session = turn.session_id();
        let in_use = self.pool.check_out(&session, process);
        let process = &in_use.process;
        process.choose_model(&session, turn.model()).await?;
        // The agent may have left its mode since the last turn, or with the change of model.
        if !turn.unattended && process.modes.check(&process.agent.child).is_err() {
            // If setting the mode fails or is cancelled, the process must not serve another turn.
            in_use.is_reusable.set(false);
            process.modes.set(&process.agent.child, Supervision::MustAsk).await?;
            in_use.is_reusable.set(true);
        }
        Ok(Run::new(in_use, SessionId::new(session)))
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        // What the agent has sent since the session was opened, such as a banner, is not the answer.
        while let Some(message) = run.inbox.next_now() {
            run.discard(&message);
        }
        let takes_images = run.process().agent.capabilities.prompt_capabilities.image;
        let mut text = if takes_images { turn.text() } else { turn.text_without_images() };
        if !turn.unattended && run.agent_kind().is_opencode() {
            // Keeps a leading slash from running one of OpenCode's own commands, which would not ask.
            text = opencode::as_plain_text(text);
        }
        let mut blocks = vec![ContentBlock::from(text)];
        if takes_images {
            for (mime, data) in turn.embedded_images() {
                blocks.push(ContentBlock::Image(ImageContent::new(data, mime)));
            }
        }
        // The process cannot serve another turn until it has responded to this prompt.
        run.in_use.is_reusable.set(false);
        let request = PromptRequest::new(run.session.clone(), blocks);
        let id = run.child().start_request(AGENT_METHOD_NAMES.session_prompt, request);
        *run.prompt_id.borrow_mut() = Some(id);
        Ok(())
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        Follower::new(run, turn).follow().await
    }

    async fn deliver_verdict(
        &self,
        run: &Run,
        _: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        run.respond(id, &verdict)
    }

    /// A run cannot outlive its process, so without `run` there is nothing to stop.
    async fn stop(&self, _: &Client, _: &Session, run: Option<&Run>) -> Result<(), ProviderError> {
        let Some(run) = run else { return Ok(()) };
        let cancel = CancelNotification::new(run.session.clone());
        run.child().send(jsonrpc::notification(AGENT_METHOD_NAMES.session_cancel, cancel));
        // Tells the agent that nobody will decide the approvals and questions that it waits on.
        run.dismiss_open_requests();
        let prompt_ended = async {
            while let Some(message) = run.inbox.next().await {
                if matches!(Incoming::classify(&message), Incoming::Response { id } if run.is_prompt(&id)) {
                    run.in_use.is_reusable.set(true);
                    return;
                }
                run.discard(&message);
            }
        };
        // After a timeout the process is not reusable, so it ends with the turn.
        let _ = tokio::time::timeout(CANCEL_WAIT, prompt_ended).await;
        Ok(())
    }

    async fn forget(&self, _: &Client, session: &Session) -> Result<(), ProviderError> {
        let deleted = self.delete_session(session).await;
        // This removes only an empty folder that greenroom made for the session.
        self.launcher.launch.remove_folder(session);
        match deleted {
            // Agents have no common error code for an unknown session.
            Err(error) if error.message.contains(&session.id) && error.message.contains("not found") => {
                Ok(())
            }
            other => other,
        }
    }

    async fn title(&self, _: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        let Some(process) = self.pool.find(session) else {
            // `Network` makes the driver count the agent as unreachable, so the title is worth sending again.
            return Err(ProviderError::new(TurnErrorKind::Network, "The agent's process has ended"));
        };
        if process.agent.capabilities.session_capabilities.title.is_some() {
            let request = SetSessionTitleRequest::new(SessionId::new(session), title);
            process.agent.child.request(AGENT_METHOD_NAMES.session_set_title, request).await?;
        }
        Ok(())
    }

    async fn close(&self) {
        self.pool.close().await;
    }
}
