//! OpenCode as an [`Agent`]: opens its sessions, sends prompts and delivers verdicts.
//!
//! [`AskingRules`] are the permission rules that make OpenCode ask for approval. They are left out if the operator
//! has made the provider *unattended*. A value named `agent` is one of OpenCode's own named configurations, such
//! as `build`. "Version 1" and "version 2" are OpenCode's major versions.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use ulid::Ulid;

use super::asking::AskingRules;
use super::follower::Follower;
use super::hub::Hub;
use super::prompt;
use super::requests::{Reply, Request};
use super::run::Run;
use super::server::Server;
use super::session::SessionInfo;
use super::version::Version;
use crate::model::{Capabilities, Session, StatusUpdate, Stop, Verdict};
use crate::protocols::agents::{Agent, AgentDriver, AttemptError, Rest, Turn, Undelivered};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Client;
use crate::protocols::{Backend, Endpoint, SetupError, http};

/// How often a busy session is checked.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A run that was just stopped looks busy for a moment, so the person is told only after this many checks.
const POLLS_BEFORE_NOTICE: u32 = 5;

/// A provider with `api = "opencode"`.
pub struct OpenCode {
    rest: Arc<Rest>,
    /// Shares the server's one event stream among turns.
    hub: Hub,
}

impl OpenCode {
    /// Makes the provider's backend. Nothing is sent until it is used.
    pub fn open(mut endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        if let Some(password) = &endpoint.key {
            let credentials = BASE64_STANDARD.encode(format!("opencode:{}", password.expose_secret()));
            endpoint.headers.insert(0, ("authorization".into(), format!("Basic {credentials}").into()));
        }
        // The protocol has no fixed headers, and no header of its own for the key.
        let headers = endpoint.header_map(&[], None)?;
        let options = endpoint.options;
        // Fails if the operator's `extra_body` sets any of these fields, which greenroom fills in itself.
        endpoint.reserve(&["parts", "messageID", "system", "id", "text", "files", "delivery"])?;
        // The empty suffix leaves the base URL as it is.
        let rest = Arc::new(Rest::new(endpoint, headers, ""));
        Ok(AgentDriver::boxed(Self { rest, hub: Hub::default() }, options))
    }

    /// Asks the server which version it is, and returns a client for that version.
    async fn server(&self, http: &Client) -> Result<Server, ProviderError> {
        Server::detect(&self.rest, http).await
    }
}

impl Agent for OpenCode {
    type Run = Run;

    const CAPABILITIES: Capabilities = Capabilities { takes_system_prompt: true, ..Capabilities::AGENT };

    fn client(&self) -> Result<Client, http::Error> {
        self.rest.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.rest.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.server(http).await?;
        Ok(())
    }

    async fn models(&self, http: &Client) -> Result<Vec<String>, ProviderError> {
        self.server(http).await?.models().await
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let server = self.server(turn.http).await?;
        let existing = match turn.session() {
            Some(session) => Some(resume_session(&server, &session.id, turn).await?),
            None => None,
        };
        let asking =
            if turn.unattended { None } else { Some(AskingRules::read(&server, existing.as_ref()).await?) };
        let agent = match &asking {
            // `primary_agent` answers in this session, and is the one that the rules were made for.
            Some(asking) => Some(asking.primary_agent.id()),
            None => server.configured_agent(),
        };
        let session = match existing {
            Some(session) => {
                if let Some(asking) = &asking {
                    // Sets any rules that the session lacks, and fails unless the server has kept them.
                    asking.enforce(&server, &session).await?;
                }
                session
            }
            None => start_session(&server, agent, asking.as_ref(), turn).await?,
        };
        let prompt_id = format!("msg_{}", Ulid::generate());
        let body = match server.version {
            Version::V1 => prompt::for_v1(&prompt_id, agent, turn),
            Version::V2 => prompt::for_v2(&prompt_id, &server, &session, turn).await?,
        };
        let prompt = RefCell::new(self.rest.endpoint.with_extra_body(body));
        let inbox = RefCell::new(Some(self.hub.subscribe(&server, &session.id).await?));
        // `requests` will hold the approvals and forms that OpenCode sends in this turn, by id.
        Ok(Run { server, session, asking, prompt_id, prompt, inbox, requests: RefCell::default() })
    }

    async fn prompt(&self, run: &Run, _: &Turn<'_>) -> Result<(), AttemptError> {
        let route = match run.server.version {
            Version::V1 => "prompt_async",
            Version::V2 => "prompt",
        };
        match run.server.post(&["session", &run.session.id, route], run.prompt.take()).await {
            Ok(()) => Ok(()),
            Err(error) if error.status == Some(404) => Err(AttemptError::SessionLost),
            // `of_prompt` works out whether the server may have taken the prompt all the same.
            Err(error) => Err(AttemptError::of_prompt(error)),
        }
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        Follower::new(run, turn).follow(&self.hub).await
    }

    async fn deliver_verdict(
        &self,
        run: &Run,
        _: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        // `Gone` says that OpenCode no longer waits for this verdict.
        let request = run.requests.borrow().get(id).cloned().ok_or(Undelivered::Gone)?;
        let reply = match (&request, verdict) {
            (Request::Approval(_), Verdict::AllowOnce) => Reply::Allow,
            (Request::Form(form), Verdict::Answer(replies)) => Reply::Form(form.reply(&replies)),
            (_, Verdict::Expired) => Reply::Expired,
            _ => Reply::Deny,
        };
        Ok(run.server.reply(request.reference(), reply).await?)
    }

    async fn stop(&self, http: &Client, session: &Session, run: Option<&Run>) -> Result<(), ProviderError> {
        match run {
            Some(run) => run.server.stop(&session.id).await,
            None => self.server(http).await?.stop(&session.id).await,
        }
    }

    /// OpenCode deletes the sessions of subagents along with their parent's.
    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError> {
        self.server(http).await?.delete(&["session", &session.id]).await
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        self.server(http).await?.set_title(session, title).await
    }
}

/// Fetches the conversation's session, once it can take a prompt.
///
/// In version 1 a prompt to a busy session joins its run, and the two answers would mix, so this waits
/// until the session is idle. Version 2 queues the prompt itself.
async fn resume_session(server: &Server, id: &str, turn: &Turn<'_>) -> Result<SessionInfo, AttemptError> {
    let mut polls = 0;
    while server.is_busy(id).await.unwrap_or(false) {
        polls += 1;
        if polls == POLLS_BEFORE_NOTICE {
            let message = "Waiting for work that was started in OpenCode itself.";
            turn.status_update(StatusUpdate::Queued(message.into()));
            if server.version == Version::V2 {
                break;
            }
        }
        tokio::time::sleep(BUSY_POLL_INTERVAL).await;
    }
    match server.session(id).await {
        Ok(session) => Ok(session),
        Err(error) if error.status == Some(404) => Err(AttemptError::SessionLost),
        Err(error) => Err(error.into()),
    }
}

/// Creates a session for the conversation. If `asking` is given, this fails unless the server has stored
/// those rules on the session.
async fn start_session(
    server: &Server,
    agent: Option<&str>,
    asking: Option<&AskingRules>,
    turn: &Turn<'_>,
) -> Result<SessionInfo, ProviderError> {
    let rules = asking.map(AskingRules::for_new_session).unwrap_or_default();
    let session = server.create_session(agent, &rules).await?;
    if let Some(asking) = asking
        && let Err(error) = asking.enforce(server, &session).await
    {
        // Nothing will ever refer to this session. If deleting it fails too, the first error matters more.
        let _ = server.delete(&["session", &session.id]).await;
        return Err(error);
    }
    let resume = server.resume_command(&session.id);
    turn.start_session(Session { id: session.id.clone(), resume, ..Session::default() });
    Ok(session)
}
