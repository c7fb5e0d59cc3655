//! Follows one turn of an OpenCode session to its end, across breaks in the event stream.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::events::{Content, Event, RunError};
use super::hub::Hub;
use super::requests::{Approval, Reply, Request};
use super::server::{SessionInfo, if_present};
use super::transcript::Transcript;
use super::{Run, Version};
use crate::model::{Channel, StatusUpdate, Stop, TurnErrorKind};
use crate::protocols::agents::{AttemptError, RECONNECT_PAUSE, Turn, patiently};
use crate::protocols::error::ProviderError;
use crate::protocols::json::items;

/// An error before our prompt is taken up refuses it, unless it is a late one from the turn before.
const PROMPT_WAIT: Duration = Duration::from_secs(1);
/// How long an approval is held for the report that has its call's arguments, which may come after it.
pub const ARGUMENTS_WAIT: Duration = Duration::from_secs(1);
const RESTRICTED_SUBAGENT: &str = "OpenCode 1 cannot be made to ask in a subagent, so this one is denied the tools \
    that it would use unasked. To keep them, an admin sets them to \"ask\" in OpenCode's own configuration.";

pub struct Follower<'a, 't> {
    run: &'a Run,
    turn: &'a Turn<'t>,
    transcript: Transcript,
    /// The session has taken up our prompt. What comes before that belongs to an earlier run.
    has_begun: bool,
    is_over: bool,
    error: Option<RunError>,
    /// When an error that came before our prompt was taken up counts as its refusal.
    refused_at: Option<Instant>,
    /// Events were missed, so the stored messages have the last word.
    has_gap: bool,
    /// Approvals that wait for their calls' arguments, the oldest first, each with its deadline.
    held: Vec<(Approval, Instant)>,
    /// By id. `None` if the server would not describe it.
    subagents: HashMap<String, Option<SessionInfo>>,
}

impl<'a, 't> Follower<'a, 't> {
    pub fn new(run: &'a Run, turn: &'a Turn<'t>) -> Self {
        Self {
            run,
            turn,
            transcript: Transcript::default(),
            has_begun: false,
            is_over: false,
            error: None,
            refused_at: None,
            has_gap: false,
            held: Vec::new(),
            subagents: HashMap::new(),
        }
    }

    pub async fn follow(mut self, hub: &Hub) -> Result<Stop, AttemptError> {
        let Run { server, session, .. } = self.run;
        let mut inbox = self.run.inbox.take().expect("a run is followed once");
        // Work in the background may have asked since the last turn, and our prompt waits behind it.
        if server.version == Version::V2 {
            for request in patiently(async || server.requests(&session.id, session.folder()).await).await? {
                self.on_request(request).await?;
            }
        }
        while !self.is_over {
            let deadline = self.refused_at.or(self.held.first().map(|(_, deadline)| *deadline));
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, inbox.next()).await,
                None => Ok(inbox.next().await),
            };
            match next {
                Ok(Some(event)) => self.on_wire_event(&event).await?,
                Ok(None) => {
                    sleep(RECONNECT_PAUSE).await;
                    inbox = patiently(async || hub.subscribe(server, &session.id).await).await?;
                    self.resync().await?;
                }
                Err(_) if self.refused_at.is_some() => break,
                Err(_) => self.release_oldest().await,
            }
        }
        if self.has_gap {
            self.read_back().await?;
        }
        if !self.has_begun && server.version == Version::V2 {
            // The prompt is still in the session's inbox.
            server.stop(&session.id).await?;
        }
        match self.error {
            None if self.transcript.cut_short => Ok(Stop::Length),
            None => Ok(Stop::Done),
            Some(RunError::TooLong) => Ok(Stop::Length),
            Some(RunError::Aborted) => {
                server.dismiss_requests(&session.id, session.folder()).await?;
                Ok(Stop::Aborted)
            }
            Some(RunError::Other(fault)) => Err(AttemptError::Reported(fault)),
        }
    }

    async fn on_wire_event(&mut self, event: &Value) -> Result<(), ProviderError> {
        self.turn.progressed();
        let version = self.run.server.version;
        let session = version.address(event).session;
        let is_own = session == self.run.session.id;
        if !is_own {
            self.meet_subagent(session).await?;
        }
        for event in version.decode(event)? {
            match event {
                // Version 1 leaves the requests of a stopped run open.
                Event::Asked(_) if !self.has_begun && version == Version::V1 => {}
                Event::Asked(request) => self.on_request(request).await?,
                Event::Settled(id) => {
                    self.held.retain(|(approval, _)| approval.id != id);
                    self.turn.withdraw(&id);
                }
                // A subagent's steps are watched, but its text and its end are not the parent's.
                Event::Part(part) if !is_own && self.has_begun => {
                    if let Content::Tool(report) = part.content {
                        self.transcript.tool(report, self.turn);
                    }
                }
                event if is_own => self.on_own_event(event),
                _ => {}
            }
        }
        self.release_complete();
        Ok(())
    }

    fn on_own_event(&mut self, event: Event) {
        match event {
            Event::PromptTaken(message) => {
                if message == self.run.message && !self.has_begun {
                    self.begin();
                }
                self.transcript.ignore(&message);
            }
            Event::Summary(message) => self.transcript.ignore(&message),
            Event::Failed(RunError::Aborted) if !self.has_begun && self.run.server.version == Version::V1 => {
            }
            Event::Failed(error) => {
                self.error.get_or_insert(error);
                if !self.has_begun {
                    self.refused_at.get_or_insert(Instant::now() + PROMPT_WAIT);
                }
            }
            _ if !self.has_begun => {}
            Event::Part(part) => self.transcript.snapshot(part, self.turn),
            Event::Delta { part, text } => self.transcript.delta(&part, &text, self.turn),
            Event::Retrying(why) => {
                let why = self.run.server.rest.endpoint.redact(&why);
                self.turn.status_update(StatusUpdate::Retrying(format!(
                    "The agent is trying its model again: {why}"
                )));
            }
            Event::Idle => self.is_over = true,
            Event::Asked(_) | Event::Settled(_) => {}
        }
    }

    fn begin(&mut self) {
        self.has_begun = true;
        self.error = None;
        self.refused_at = None;
    }

    /// Gives a subagent's session its own rules, the first time that it is heard of.
    async fn meet_subagent(&mut self, id: &str) -> Result<(), ProviderError> {
        let Run { server, asking: Some(asking), .. } = self.run else { return Ok(()) };
        if self.subagents.contains_key(id) {
            return Ok(());
        }
        if self.subagents.is_empty() && asking.setup.restricts_subagents(&asking.primary) {
            self.turn.status_update(StatusUpdate::Notice(RESTRICTED_SUBAGENT.into()));
        }
        let session = server.session(id).await.ok();
        if let Some(session) = &session
            && let Err(fault) = asking.enforce_on_subagent(server, session).await
        {
            // What it inherited from its parent already keeps it from acting unasked.
            let error = server.rest.endpoint.redact(&fault.message);
            tracing::warn!(error, "a subagent of OpenCode keeps its parent's permission rules");
        }
        self.subagents.insert(id.to_owned(), session);
        Ok(())
    }

    async fn on_request(&mut self, request: Request) -> Result<(), ProviderError> {
        let Run { server, asking, session, requests, .. } = self.run;
        if request.session() != session.id {
            self.meet_subagent(request.session()).await?;
        }
        requests.borrow_mut().insert(request.id().to_owned(), request.clone());
        let approval = match &request {
            Request::Approval(approval) => approval,
            Request::Form(form) => {
                self.turn.ask(request.id(), form.card(self.turn));
                return Ok(());
            }
        };
        // A subagent that still had its parent's rules may ask for what the operator denies it.
        if let (Some(asking), Some(Some(subagent))) = (asking, self.subagents.get(&approval.session))
            && approval.is_denied_to(asking.profile_of(subagent))
        {
            return server.reply(&request, Reply::Deny).await.or_else(ProviderError::unless_missing);
        }
        self.held.push((approval.clone(), Instant::now() + ARGUMENTS_WAIT));
        self.release_complete();
        Ok(())
    }

    /// Shows the approvals whose calls are known.
    fn release_complete(&mut self) {
        for (approval, deadline) in std::mem::take(&mut self.held) {
            if approval.call.as_ref().is_none_or(|call| self.transcript.call(call).is_some()) {
                self.show(&approval);
            } else {
                self.held.push((approval, deadline));
            }
        }
    }

    /// Shows the approval that has been held too long, with whatever the stored message says of its call.
    async fn release_oldest(&mut self) {
        let (mut approval, _) = self.held.remove(0);
        let server = &self.run.server;
        if let Some(call) = approval.call.clone() {
            match if_present(server.get(&["session", &approval.session, "message", &call.message], &[]).await)
            {
                Ok(Some(message)) => {
                    for part in server.version.stored_parts(&message) {
                        if let Content::Tool(report) = part.content
                            && report.id == call
                        {
                            self.transcript.tool(report, self.turn);
                        }
                    }
                }
                // There is no such call, so the request is all that there is to know.
                Ok(None) => approval.call = None,
                Err(_) => {}
            }
        }
        self.show(&approval);
    }

    fn show(&mut self, approval: &Approval) {
        let call = approval.call.as_ref().and_then(|call| self.transcript.call(call));
        let card = approval.card(call, self.run.session.folder(), self.turn);
        match &approval.call {
            Some(call) => self.turn.ask_about(&self.transcript.step_id(call), &approval.id, card),
            None => self.turn.ask(&approval.id, card),
        }
    }

    /// After the stream broke: finds whether the turn is over, and what is being asked now.
    async fn resync(&mut self) -> Result<(), ProviderError> {
        let Run { server, session, message, .. } = self.run;
        let (is_busy, requests) = patiently(async || {
            Ok((server.is_busy(&session.id).await?, server.requests(&session.id, session.folder()).await?))
        })
        .await?;
        self.turn.keep_only(|id| requests.iter().any(|request| request.id() == id));
        self.held.clear();
        self.transcript.missed_deltas();
        self.transcript.ignore(message);
        self.has_begun = true;
        self.refused_at = None;
        self.has_gap = true;
        self.is_over = !is_busy;
        if is_busy {
            for request in requests {
                self.on_request(request).await?;
            }
        }
        Ok(())
    }

    /// Reads the turn's messages back, for whatever the stream missed.
    async fn read_back(&mut self) -> Result<(), ProviderError> {
        let Run { server, session, message, .. } = self.run;
        let messages = server.get(&["session", &session.id, "message"], &[("limit", "200")]).await?;
        let stored = server.version.stored_turn(items(&messages), message);
        let mut texts = Vec::new();
        for part in stored.parts {
            if let Content::Text(Channel::Text, text) = &part.content
                && !text.is_empty()
            {
                texts.push(text.clone());
            }
            self.transcript.snapshot(part, self.turn);
        }
        self.turn.set_final_text(&texts.join("\n\n"));
        if !stored.has_ended {
            return Err(ProviderError::new(
                TurnErrorKind::Upstream,
                "The agent lost this turn, and may have restarted",
            ));
        }
        self.error = stored.error.or(self.error.take());
        Ok(())
    }
}
