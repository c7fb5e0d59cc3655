//! Agent Bridge as an [`Agent`]: its requests. Reading a turn's events is left to `follower`.
//!
//! The *bridge* is Agent Bridge, an HTTP daemon in front of one coding agent.

use std::time::Duration;

use serde::Deserialize;

use super::follower::{Follower, Run};
use super::wire::{Decision, Health, Sessions, SetTitle, StartTurn};
use crate::model::{Capabilities, Choice, Session, Stop, TurnErrorKind, Verdict};
use crate::protocols::agents::{
    Agent, AgentDriver, AttemptError, EventStream, Rest, Turn, Undelivered, mentions,
};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Error as HttpError, Method};
use crate::protocols::{Backend, Endpoint, SetupError};

/// The pause between two checks on whether a stopped turn has ended.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The client of one Agent Bridge address, behind which there is one agent.
pub struct Bridge(Rest);

impl Bridge {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let headers = endpoint.header_map(&[], None)?;
        let options = endpoint.options;
        // Fails if the operator's `extra_body` sets one of these fields, which greenroom fills in.
        endpoint.reserve(&["text", "sessionId", "images"])?;
        // `Rest` holds the address and the headers, and removes this suffix from the base URL if it is there.
        // `AgentDriver` makes a `Backend` of an `Agent`.
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/turns")), options))
    }

    /// The name of the agent behind the bridge, or an empty string if it is unknown.
    async fn agent_name(&self, turn: &Turn<'_>) -> Result<String, ProviderError> {
        if let Some(session) = turn.session() {
            // A session never changes its agent, whose name is the first word of `resume`, the shell command
            // that continues the session.
            let resume = session.resume.unwrap_or_default();
            return Ok(resume.split(' ').next().unwrap_or_default().to_owned());
        }
        match self.0.get(turn.http, &["health"]).await {
            Ok(health) => Ok(Health::deserialize(health).unwrap_or_default().agent),
            Err(error) if error.status == Some(404) => Ok(String::new()),
            Err(error) => Err(error),
        }
    }

    /// Sends the prompt, and follows the events of its response.
    async fn send_and_follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let session_id = turn.session().map(|session| session.id);
        let body =
            self.0.with_extra_body(&StartTurn { text: turn.text(), images: turn.images(), session_id })?;
        let request = self.0.request(turn.http, Method::POST, &["turns"]).body(to_ascii(&body.to_string()));
        // `of_prompt` works out from the error whether the agent may have taken the prompt.
        let events = EventStream::open(request).await.map_err(AttemptError::of_prompt)?;
        Follower::new(run, turn).follow(events).await
    }

    /// Whether the bridge lists `session` as having a turn in progress. An error counts as no.
    async fn is_busy(&self, http: &Client, session: &Session) -> bool {
        let Ok(listing) = self.0.get(http, &["sessions"]).await else { return false };
        let sessions = Sessions::deserialize(listing).unwrap_or_default().sessions;
        sessions.iter().any(|listed| listed.session_id == session.id && listed.busy)
    }
}

impl Agent for Bridge {
    type Run = Run;

    // `image_links` lists the URL prefixes of the linked images that the agent takes.
    const CAPABILITIES: Capabilities = Capabilities { image_links: &["https://"], ..Capabilities::AGENT };

    fn client(&self) -> Result<Client, HttpError> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.0.get(http, &["health"]).await?;
        Ok(())
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let agent = self.agent_name(turn).await?;
        // The coding agent called pi has no approvals, so the operator must accept that.
        if mentions(&agent, "pi") && !turn.unattended {
            let message = "The agent behind this bridge is pi, which never asks";
            let hint =
                "Set `unattended = true` on this provider to accept that it runs commands without asking.";
            let error = ProviderError::new(TurnErrorKind::Policy, message).with_hint(hint);
            return Err(AttemptError::NotTaken(error));
        }
        Ok(Run { agent, ..Run::default() })
    }

    /// Sends nothing. The prompt goes out in `follow`, because dropping its request is how it is cancelled.
    async fn prompt(&self, _: &Run, _: &Turn<'_>) -> Result<(), AttemptError> {
        Ok(())
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        tokio::select! {
            biased;
            // `disconnect` is notified by `deliver_verdict`, to stop the turn.
            () = run.disconnect.notified() => Ok(Stop::Aborted),
            result = self.send_and_follow(run, turn) => result,
        }
    }

    async fn deliver_verdict(
        &self,
        run: &Run,
        turn: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        // The bridge takes no reason, so an expiry is sent as a plain denial.
        let choice = if verdict == Verdict::AllowOnce { Choice::Once } else { Choice::Deny };
        // `undeniable` holds the approvals for which the agent offered no option to reject.
        if choice == Choice::Deny && run.undeniable.borrow().contains(id) {
            // The bridge would turn this denial into an approval, so the turn is stopped instead.
            run.disconnect.notify_one();
            return Ok(());
        }
        self.0.post(turn.http, &["approvals", id], Decision { choice }).await?;
        Ok(())
    }

    /// Only waits. The turn's connection is closed by now, but the agent takes a moment to notice.
    async fn stop(&self, http: &Client, session: &Session, _: Option<&Run>) -> Result<(), ProviderError> {
        while self.is_busy(http, session).await {
            tokio::time::sleep(BUSY_POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn forget(&self, _: &Client, _: &Session) -> Result<(), ProviderError> {
        Err(ProviderError::new(TurnErrorKind::NotFound, "The bridge cannot delete a session"))
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        let body = serde_json::to_string(&SetTitle { title }).expect("a struct of one string is valid JSON");
        let request = self.0.request(http, Method::POST, &["threads", session, "title"]);
        Rest::json(request.body(to_ascii(&body))).await?;
        Ok(())
    }
}

/// Rewrites `json` with a `\u` escape for each character that is not ASCII. The bridge decodes a body chunk
/// by chunk, which would corrupt a multi-byte character on a boundary.
fn to_ascii(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => escaped.push(byte.into()),
            _ => escaped += &format!("\\u{unit:04x}"),
        }
    }
    escaped
}
