//! OpenCode's HTTP server, in versions 1 and 2.
//!
//! `server` has the routes of both, and `v1` and `v2` translate their events into those of `events`. Unless the
//! provider is unattended, `asking` gives each session the rules from `rules` before any prompt is sent.

mod asking;
mod events;
mod follower;
mod hub;
mod requests;
pub mod rules;
mod server;
mod transcript;
mod v1;
mod v2;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use ulid::Ulid;

pub use follower::ARGUMENTS_WAIT;

use super::{Agent, AgentDriver, AttemptError, Inbox, Rest, Turn, Undelivered};
use crate::model::{Capabilities, Session, StatusUpdate, Stop, Verdict};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Client;
use crate::protocols::{Backend, Endpoint, SetupError, http};
use asking::Asking;
use events::{Address, Event, Part, StoredTurn};
use follower::Follower;
use hub::Hub;
use requests::{Reply, Request};
use server::{Server, SessionInfo};

const BUSY_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1,
    V2,
}

impl Version {
    fn address(self, event: &Value) -> Address<'_> {
        match self {
            Self::V1 => v1::address(event),
            Self::V2 => v2::address(event),
        }
    }

    /// Skips what is not known, but fails on a request that cannot be read, which would hold up its run.
    fn decode(self, event: &Value) -> Result<Vec<Event>, ProviderError> {
        match self {
            Self::V1 => v1::decode(event),
            Self::V2 => v2::decode(event),
        }
    }

    fn stored_turn(self, messages: &[Value], prompt: &str) -> StoredTurn {
        match self {
            Self::V1 => v1::stored_turn(messages, prompt),
            Self::V2 => v2::stored_turn(messages, prompt),
        }
    }

    fn stored_parts(self, message: &Value) -> Vec<Part> {
        match self {
            Self::V1 => v1::stored_parts(message),
            Self::V2 => v2::stored_parts(message),
        }
    }
}

pub struct OpenCode {
    rest: Arc<Rest>,
    hub: Hub,
}

pub struct Run {
    server: Server,
    session: SessionInfo,
    /// `None` if the provider is unattended.
    asking: Option<Asking>,
    /// The id of our prompt.
    message: String,
    prompt: RefCell<Value>,
    inbox: RefCell<Option<Inbox>>,
    requests: RefCell<HashMap<String, Request>>,
}

impl OpenCode {
    pub fn open(mut endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        if let Some(password) = &endpoint.key {
            let basic =
                format!("Basic {}", BASE64_STANDARD.encode(format!("opencode:{}", password.expose_secret())));
            endpoint.headers.insert(0, ("authorization".into(), basic.into()));
        }
        let headers = endpoint.header_map(&[], None)?;
        let options = endpoint.options;
        endpoint.reserve(&["parts", "messageID", "system", "id", "text", "files", "delivery"])?;
        let rest = Arc::new(Rest::new(endpoint, headers, ""));
        Ok(AgentDriver::boxed(Self { rest, hub: Hub::default() }, options))
    }

    async fn server(&self, http: &Client) -> Result<Server, ProviderError> {
        Server::find(&self.rest, http).await
    }
}

impl Agent for OpenCode {
    type Run = Run;

    const TRAITS: Capabilities = Capabilities { takes_system_prompt: true, ..Capabilities::AGENT };

    fn client(&self) -> Result<Client, http::Error> {
        self.rest.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.rest.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.server(http).await.map(drop)
    }

    async fn models(&self, http: &Client) -> Result<Vec<String>, ProviderError> {
        self.server(http).await?.models().await
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let server = self.server(turn.http).await?;
        let known = match turn.session() {
            Some(session) => Some(take_up_session(&server, &session.id, turn).await?),
            None => None,
        };
        let asking = if turn.unattended { None } else { Some(Asking::read(&server, known.as_ref()).await?) };
        let agent = asking.as_ref().map(|asking| asking.primary.id()).or(server.configured_agent());
        let session = match known {
            Some(session) => {
                if let Some(asking) = &asking {
                    asking.enforce(&server, &session).await?;
                }
                session
            }
            None => start_session(&server, agent, asking.as_ref(), turn).await?,
        };
        let message = format!("msg_{}", Ulid::generate());
        let prompt = match server.version {
            Version::V1 => v1::prompt(&message, agent, turn),
            Version::V2 => v2::prepare_prompt(&server, &session, &message, turn).await?,
        };
        let prompt = RefCell::new(self.rest.endpoint.with_extra_body(prompt));
        let inbox = RefCell::new(Some(self.hub.subscribe(&server, &session.id).await?));
        Ok(Run { server, session, asking, message, prompt, inbox, requests: RefCell::default() })
    }

    async fn prompt(&self, run: &Run, _: &Turn<'_>) -> Result<(), AttemptError> {
        let route = match run.server.version {
            Version::V1 => "prompt_async",
            Version::V2 => "prompt",
        };
        match run.server.post(&["session", &run.session.id, route], run.prompt.take()).await {
            Err(fault) if fault.status == Some(404) => Err(AttemptError::SessionLost),
            sent => sent.map(drop).map_err(AttemptError::of_prompt),
        }
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        Follower::new(run, turn).follow(&self.hub).await
    }

    async fn answer(&self, run: &Run, _: &Turn<'_>, id: &str, verdict: Verdict) -> Result<(), Undelivered> {
        let request = run.requests.borrow().get(id).cloned().ok_or(Undelivered::Gone)?;
        let reply = match (&request, verdict) {
            (Request::Approval(_), Verdict::AllowOnce) => Reply::Allow,
            (Request::Form(form), Verdict::Answer(answers)) => form.reply(&answers),
            _ => Reply::Deny,
        };
        Ok(run.server.reply(&request, reply).await?)
    }

    async fn stop(&self, http: &Client, session: &Session, run: Option<&Run>) -> Result<(), ProviderError> {
        match run {
            Some(run) => run.server.stop(&session.id).await,
            None => self.server(http).await?.stop(&session.id).await,
        }
    }

    /// The sessions of its subagents go with it.
    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError> {
        self.server(http).await?.delete(&["session", &session.id]).await
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        self.server(http).await?.update_session(session, json!({"title": title})).await
    }
}

async fn take_up_session(server: &Server, id: &str, turn: &Turn<'_>) -> Result<SessionInfo, AttemptError> {
    // In version 1 a prompt to a busy session joins its run, and the two answers could not be told apart.
    let mut polls = 0;
    while server.is_busy(id).await.unwrap_or(false) {
        // A run that was just stopped looks busy for a moment.
        polls += 1;
        if polls == 5 {
            turn.status_update(StatusUpdate::Queued(
                "Waiting for work that was started in OpenCode itself.".into(),
            ));
            if server.version == Version::V2 {
                break;
            }
        }
        tokio::time::sleep(BUSY_POLL).await;
    }
    match server.session(id).await {
        Err(fault) if fault.status == Some(404) => Err(AttemptError::SessionLost),
        found => Ok(found?),
    }
}

async fn start_session(
    server: &Server,
    agent: Option<&str>,
    asking: Option<&Asking>,
    turn: &Turn<'_>,
) -> Result<SessionInfo, ProviderError> {
    let rules = asking.map(Asking::rules_for_new_session).unwrap_or_default();
    let session = server.create_session(agent, &rules).await?;
    if let Some(asking) = asking
        && let Err(refusal) = asking.enforce(server, &session).await
    {
        // Nothing will ever refer to it, and the refusal matters more than a failure here.
        let _ = server.delete(&["session", &session.id]).await;
        return Err(refusal);
    }
    let resume = server.resume_command(&session.id);
    turn.start_session(Session { id: session.id.clone(), resume, ..Session::default() });
    Ok(session)
}
