//! The Agent Client Protocol, version 1, with the agent as a child process.

mod child;
mod follower;
mod kind;
mod launch;
mod modes;
mod opencode;
mod pool;
mod requests;
mod setup;
mod steps;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

pub use launch::{Folder, Launch};

use super::opencode::Version;
use super::{Agent, AgentDriver, AttemptError, Inbox, Turn, Undelivered};
use crate::model::{Session, Stop, TurnErrorKind, Verdict};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Client;
use crate::protocols::{Backend, http};
use child::Child;
use follower::Follower;
use kind::Kind;
use pool::{Lease, Pool};

/// How long an agent gets to end a cancelled turn before its process is ended instead.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

pub struct Acp {
    launch: Launch,
    pool: Arc<Pool>,
    /// What the command turned out to run, when it was last started.
    last_kind: Mutex<Option<Kind>>,
}

pub struct Run {
    lease: Lease,
    inbox: Inbox,
    session: String,
    prompt: Cell<u64>,
    /// A request of this turn was denied.
    has_denied: Cell<bool>,
    /// The agent's open requests, by the JSON of their ids.
    requests: RefCell<HashMap<String, Value>>,
}

impl Acp {
    pub fn open(launch: Launch) -> Box<dyn Backend> {
        let pool = Pool::new(launch.max_processes, launch.idle);
        let options = launch.options;
        AgentDriver::boxed(Self { launch, pool, last_kind: Mutex::default() }, options)
    }

    /// Deletes the agent's own record of `session`, if it has a way to.
    async fn delete_session(&self, session: &Session) -> Result<(), ProviderError> {
        let warm = self.pool.find(&session.id);
        self.pool.end(&session.id);
        let cwd = match session.cwd.clone().filter(|cwd| cwd.is_dir()) {
            Some(cwd) => cwd,
            None => self.launch.folder_for_check()?,
        };
        let started;
        let agent = match &warm {
            Some(process) => &process.agent,
            None => {
                started = self.start(&cwd, &[], &self.pool.place(|| ()).await).await?;
                &started
            }
        };
        let deleted = if agent.can("delete") {
            agent.child.call("session/delete", json!({"sessionId": session.id})).await.map(drop)
        } else if agent.kind == Kind::OpenCode(Version::V1) {
            opencode::delete_v1_session(&self.launch, &cwd, &session.id).await
        } else {
            Ok(())
        };
        match deleted {
            // Agents have no common code for an unknown session.
            Err(fault) if fault.message.contains(&session.id) && fault.message.contains("not found") => {
                Ok(())
            }
            other => other,
        }
    }
}

impl Run {
    fn child(&self) -> &Child {
        &self.lease.process.agent.child
    }

    fn is_result(&self, message: &Value) -> bool {
        message["method"].is_null() && message["id"] == self.prompt.get()
    }

    fn dismiss_requests(&self) {
        for request in self.requests.take().values() {
            self.child().send(requests::dismissal(request));
        }
    }
}

impl Agent for Acp {
    type Run = Run;

    fn client(&self) -> Result<Client, http::Error> {
        crate::protocols::endpoint::no_client()
    }

    fn redact(&self, text: &str) -> String {
        self.launch.redact(text)
    }

    async fn health(&self, _: &Client) -> Result<(), ProviderError> {
        self.start(&self.launch.folder_for_check()?, &[], &self.pool.place(|| ()).await).await.map(drop)
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let warm = turn.session().and_then(|session| self.pool.find(&session.id));
        let process = match warm {
            Some(process) => process,
            None => Arc::new(self.start_session(turn).await?),
        };
        let session = turn.session_id();
        let lease = self.pool.lease(&session, process);
        setup::choose_model(&lease.process, turn).await?;
        // The agent may have left its mode since the last turn, or with the change of model.
        let child = &lease.process.agent.child;
        if !turn.unattended && lease.process.modes.check(child).is_err() {
            lease.fit.set(false);
            lease.process.modes.set(child, true, self.launch.mode.is_some()).await?;
            lease.fit.set(true);
        }
        let inbox = child.listen();
        Ok(Run {
            lease,
            inbox,
            session,
            prompt: Cell::new(0),
            has_denied: Cell::new(false),
            requests: RefCell::default(),
        })
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        // What came since the session was opened, such as a banner, is not the answer.
        while let Some(message) = run.inbox.next_now() {
            if is_request(&message) {
                run.child().send(requests::dismissal(&message));
            }
        }
        let takes_images =
            run.lease.process.agent.hello["agentCapabilities"]["promptCapabilities"]["image"] == true;
        let mut words = if takes_images { turn.text() } else { turn.text_without_images() };
        if !turn.unattended && matches!(run.lease.process.agent.kind, Kind::OpenCode(_)) {
            words = opencode::as_plain_text(words);
        }
        let images = turn
            .embedded_images()
            .filter(|_| takes_images)
            .map(|(mime, data)| json!({"type": "image", "mimeType": mime, "data": data}));
        let blocks: Vec<_> = [json!({"type": "text", "text": words})].into_iter().chain(images).collect();
        let params = json!({"sessionId": run.session, "prompt": blocks});
        run.lease.fit.set(false);
        run.prompt.set(run.child().begin("session/prompt", params));
        Ok(())
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        Follower::new(run, turn).follow().await
    }

    async fn answer(&self, run: &Run, _: &Turn<'_>, id: &str, verdict: Verdict) -> Result<(), Undelivered> {
        let mut open = run.requests.borrow_mut();
        let request = open.get(id).filter(|_| run.child().is_alive()).ok_or(Undelivered::Gone)?;
        run.child().send(requests::reply(request, &verdict)?);
        open.remove(id);
        if verdict == Verdict::Deny {
            run.has_denied.set(true);
        }
        Ok(())
    }

    /// A run cannot outlive its process, so without `run` there is nothing to stop.
    async fn stop(&self, _: &Client, _: &Session, run: Option<&Run>) -> Result<(), ProviderError> {
        let Some(run) = run else { return Ok(()) };
        let child = run.child();
        child.send(json!({"method": "session/cancel", "params": {"sessionId": run.session}}));
        run.dismiss_requests();
        let ended = async {
            while let Some(message) = run.inbox.next().await {
                if run.is_result(&message) {
                    return run.lease.fit.set(true);
                } else if is_request(&message) {
                    child.send(requests::dismissal(&message));
                }
            }
        };
        let _ = tokio::time::timeout(CANCEL_WAIT, ended).await;
        Ok(())
    }

    async fn forget(&self, _: &Client, session: &Session) -> Result<(), ProviderError> {
        let deleted = self.delete_session(session).await;
        self.launch.remove_folder(session);
        deleted
    }

    async fn title(&self, _: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        let process = self
            .pool
            .find(session)
            .ok_or(ProviderError::new(TurnErrorKind::Network, "The agent's process has ended"))?;
        if !process.agent.can("title") {
            return Ok(());
        }
        process
            .agent
            .child
            .call("session/set_title", json!({"sessionId": session, "title": title}))
            .await
            .map(drop)
    }

    async fn close(&self) {
        self.pool.close().await;
    }
}

fn is_request(message: &Value) -> bool {
    !message["method"].is_null() && !message["id"].is_null()
}

/// What a `stopReason` means.
pub(super) fn ending(reason: &str) -> Result<Stop, AttemptError> {
    match reason {
        "cancelled" => Ok(Stop::Aborted),
        "max_tokens" => Ok(Stop::Length),
        // Asking for the rest would get round a limit that the agent was given.
        "max_turn_requests" => Ok(Stop::Window),
        "refusal" => Err(AttemptError::Reported(ProviderError::filtered())),
        _ => Ok(Stop::Done),
    }
}
