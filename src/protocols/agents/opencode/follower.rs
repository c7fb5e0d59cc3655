//! Follows one turn of an OpenCode session to its end, across breaks in the event stream.
//!
//! The server never sends past events. After a break, the follower asks the server which requests are open, and
//! at the end of the turn it reads the stored messages for the text and steps that it missed.
//!
//! A *request* is OpenCode's word for an approval or a form that it waits on. greenroom shows it as a card.
//! A *subagent* is a helper that the agent starts, and that works in a session of its own.
//! A *rule* is one of OpenCode's permission rules, which `asking` sets so that it asks before it acts.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::approval::Approval;
use super::calls::ARGUMENTS_WAIT;
use super::dialect;
use super::events::{Content, Event, RunError};
use super::hub::Hub;
use super::requests::{Reply, Request};
use super::run::Run;
use super::server::if_present;
use super::session::SessionInfo;
use super::transcript::Transcript;
use super::version::Version;
use crate::model::{CardContent, Channel, StatusUpdate, Stop, TurnErrorKind};
use crate::protocols::agents::decode::decode;
use crate::protocols::agents::{AttemptError, RECONNECT_PAUSE, Turn, retry_transient};
use crate::protocols::error::ProviderError;

/// How long to wait for the prompt to start after an early error. The error may be a late one from the
/// previous turn; if the prompt does not start, the error was its rejection.
const PROMPT_WAIT: Duration = Duration::from_secs(1);
/// How many of a session's stored messages are fetched to find those that the stream missed.
const READ_BACK_LIMIT: &str = "200";
/// The notice for a turn whose subagents lose tools, shown when the first subagent appears.
const RESTRICTED_SUBAGENT: &str = "OpenCode 1 cannot be made to ask in a subagent, so this one is denied the tools \
    that it would use unasked. To keep them, an admin sets them to \"ask\" in OpenCode's own configuration.";

/// Reads one turn's events, and reports its output and requests to the [`Turn`].
pub struct Follower<'a, 't> {
    run: &'a Run,
    turn: &'a Turn<'t>,
    /// Passes text and steps on to the turn, each only once.
    transcript: Transcript,
    /// The session has started on this turn's prompt. Events before that belong to an earlier run.
    has_begun: bool,
    /// The run has ended.
    is_over: bool,
    /// The first error that the run reported.
    error: Option<RunError>,
    /// When to stop waiting for the prompt to start. It is set only after an error that came before the start.
    prompt_deadline: Option<Instant>,
    /// Events were missed, so the turn must be read back from the server.
    has_gap: bool,
    /// The approvals that are not shown yet, the oldest first.
    held: Vec<HeldApproval>,
    /// The subagents' sessions seen in this turn, by id. `None` if the server would not describe one.
    subagents: HashMap<String, Option<SessionInfo>>,
}

/// An approval that is not shown yet, because its call's arguments have not been reported.
struct HeldApproval {
    approval: Approval,
    /// When it is shown even without them.
    deadline: Instant,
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
            prompt_deadline: None,
            has_gap: false,
            held: Vec::new(),
            subagents: HashMap::new(),
        }
    }

    /// Returns when the run has ended. `hub` shares the server's event stream, and gives a new inbox after a break.
    pub async fn follow(mut self, hub: &Hub) -> Result<Stop, AttemptError> {
        let Run { server, session, .. } = self.run;
        let mut inbox = self.run.inbox.take().expect("a run is followed once");
        // A subagent in the background may have made a request since the last turn. The prompt does not start
        // until that is settled, so it is shown now.
        if server.version == Version::V2 {
            for request in
                retry_transient(async || server.requests(&session.id, session.folder()).await).await?
            {
                self.on_request(request).await?;
            }
        }
        while !self.is_over {
            let deadline = self.prompt_deadline.or(self.held.first().map(|held| held.deadline));
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, inbox.next()).await,
                None => Ok(inbox.next().await),
            };
            match next {
                Ok(Some(event)) => self.on_wire_event(&event).await?,
                Ok(None) => {
                    // The stream broke.
                    sleep(RECONNECT_PAUSE).await;
                    inbox = retry_transient(async || hub.subscribe(server, &session.id).await).await?;
                    self.resync().await?;
                }
                // The prompt did not start in time, so the early error was its rejection.
                Err(_) if self.prompt_deadline.is_some() => break,
                // The oldest held approval has reached its deadline.
                Err(_) => self.show_oldest_held().await,
            }
        }
        if self.has_gap {
            self.read_back().await?;
        }
        if !self.has_begun && server.version == Version::V2 {
            // The prompt is still queued on the server, and would run later. Stopping removes it.
            server.stop(&session.id).await?;
        }
        match self.error {
            // This and `TooLong` both mean that the model reached its limit on output.
            None if self.transcript.hit_length_limit => Ok(Stop::Length),
            None => Ok(Stop::Done),
            Some(RunError::TooLong) => Ok(Stop::Length),
            Some(RunError::Aborted) => {
                server.dismiss_requests(&session.id, session.folder()).await?;
                Ok(Stop::Aborted)
            }
            // `Reported` says that OpenCode has ended the run itself, so it need not be stopped.
            Some(RunError::Other(error)) => Err(AttemptError::Reported(error)),
        }
    }

    /// Handles one event as the server sent it, from the conversation's own session or from a subagent's.
    async fn on_wire_event(&mut self, event: &Value) -> Result<(), ProviderError> {
        self.turn.progressed();
        let version = self.run.server.version;
        // `dialect` reads the JSON of either major version of OpenCode.
        let events = dialect::translate(version, event)?;
        let Some(session) = dialect::routing(version, event).session else { return Ok(()) };
        let is_own = session == self.run.session.id;
        if !is_own {
            self.register_subagent(session).await?;
        }
        for event in events {
            match event {
                // Version 1 leaves the requests of a stopped run open.
                Event::Asked(_) if !self.has_begun && version == Version::V1 => {}
                Event::Asked(request) => self.on_request(request).await?,
                Event::Settled(id) => {
                    self.held.retain(|held| held.approval.id != id);
                    self.turn.withdraw(&id);
                }
                // A subagent's steps are reported. Its text is not the answer, and its end does not end the turn.
                Event::Part(part) if !is_own && self.has_begun => {
                    if let Content::Tool(report) = part.content {
                        self.transcript.tool(report, self.turn);
                    }
                }
                event if is_own => self.on_own_event(event),
                _ => {}
            }
        }
        self.show_approvals_with_arguments();
        Ok(())
    }

    /// Handles an event of the conversation's own session.
    fn on_own_event(&mut self, event: Event) {
        match event {
            Event::PromptTaken(message) => {
                if message == self.run.prompt_id && !self.has_begun {
                    self.begin();
                }
                // A user message is no part of the answer. Nor is a `Summary`, which sums up the history.
                self.transcript.ignore(&message);
            }
            Event::Summary(message) => self.transcript.ignore(&message),
            // Version 1 may report the abort of the previous turn this late.
            Event::Failed(RunError::Aborted) if !self.has_begun && self.run.server.version == Version::V1 => {
            }
            Event::Failed(error) => {
                self.error.get_or_insert(error);
                if !self.has_begun {
                    self.prompt_deadline.get_or_insert(Instant::now() + PROMPT_WAIT);
                }
            }
            _ if !self.has_begun => {}
            Event::Part(part) => self.transcript.snapshot(part, self.turn),
            Event::Delta { part, text } => self.transcript.delta(&part, &text, self.turn),
            Event::Retrying(reason) => {
                let reason = self.run.server.rest.endpoint.redact(&reason);
                let message = format!("The agent is trying its model again: {reason}");
                self.turn.status_update(StatusUpdate::Retrying(message));
            }
            Event::Idle => self.is_over = true,
            Event::Asked(_) | Event::Settled(_) => {}
        }
    }

    /// The prompt has started, so any error so far belonged to an earlier run.
    fn begin(&mut self) {
        self.has_begun = true;
        self.error = None;
        self.prompt_deadline = None;
    }

    /// Gives a subagent's session its own rules, the first time that it appears in this turn.
    async fn register_subagent(&mut self, id: &str) -> Result<(), ProviderError> {
        let Run { server, asking: Some(asking), .. } = self.run else { return Ok(()) };
        if self.subagents.contains_key(id) {
            return Ok(());
        }
        // `primary_agent` is the OpenCode configuration, such as `build`, that the conversation's session runs
        // with.
        if self.subagents.is_empty() && asking.setup.restricts_subagents(&asking.primary_agent) {
            self.turn.status_update(StatusUpdate::Notice(RESTRICTED_SUBAGENT.into()));
        }
        let session = server.session(id).await.ok();
        if let Some(session) = &session
            && let Err(error) = asking.enforce_on_subagent(server, session).await
        {
            // The rules that the subagent inherited from its parent already keep it from acting unasked.
            let error = server.rest.endpoint.redact(&error.message);
            tracing::warn!(error, "a subagent of OpenCode keeps its parent's permission rules");
        }
        self.subagents.insert(id.to_owned(), session);
        Ok(())
    }

    /// Shows a form at once. An approval is held until its tool call's arguments are known.
    async fn on_request(&mut self, request: Request) -> Result<(), ProviderError> {
        let Run { server, asking, session, requests, .. } = self.run;
        let reference = request.reference();
        if reference.session != session.id {
            self.register_subagent(reference.session).await?;
        }
        requests.borrow_mut().insert(reference.id.to_owned(), request.clone());
        let approval = match &request {
            Request::Approval(approval) => approval,
            Request::Form(form) => {
                let step = form.call().map(|call| self.transcript.step_id(call));
                self.turn.ask(&form.id, CardContent { step, ..form.card(self.turn) });
                return Ok(());
            }
        };
        // A subagent that still had its parent's rules may ask for what the operator denies it.
        if let Some(asking) = asking
            && let Some(Some(subagent)) = self.subagents.get(&approval.session)
            && approval.is_denied_to(asking.profile_of(subagent))
        {
            return server.reply(reference, Reply::Deny).await.or_else(ProviderError::ignore_not_found);
        }
        self.held
            .push(HeldApproval { approval: approval.clone(), deadline: Instant::now() + ARGUMENTS_WAIT });
        self.show_approvals_with_arguments();
        Ok(())
    }

    /// Shows the held approvals that have nothing more to wait for.
    fn show_approvals_with_arguments(&mut self) {
        for held in std::mem::take(&mut self.held) {
            if held.approval.call.as_ref().is_none_or(|call| self.transcript.call(call).is_some()) {
                self.show(&held.approval);
            } else {
                self.held.push(held);
            }
        }
    }

    /// Shows the approval that has been held too long, with whatever the stored message says of its call.
    async fn show_oldest_held(&mut self) {
        let mut approval = self.held.remove(0).approval;
        let server = &self.run.server;
        if let Some(call) = approval.call.clone() {
            let stored = server.get(&["session", &approval.session, "message", &call.message], &[]).await;
            match if_present(stored) {
                Ok(Some(message)) => {
                    for part in dialect::stored_parts(server.version, &message) {
                        if let Content::Tool(report) = part.content
                            && report.id == call
                        {
                            self.transcript.tool(report, self.turn);
                        }
                    }
                }
                // There is no such call, so the request is all that there is to know.
                Ok(None) => approval.call = None,
                // The card will say that the arguments are not known.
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

    /// Catches up after the stream broke: finds out whether the turn is over, and what is being asked now.
    async fn resync(&mut self) -> Result<(), ProviderError> {
        let Run { server, session, prompt_id, .. } = self.run;
        let is_busy = retry_transient(async || server.is_busy(&session.id).await).await?;
        let requests = retry_transient(async || server.requests(&session.id, session.folder()).await).await?;
        self.turn.retain_cards(|id| requests.iter().any(|request| request.reference().id == id));
        self.held.clear();
        self.transcript.mark_gap();
        self.transcript.ignore(prompt_id);
        self.has_begun = true;
        self.prompt_deadline = None;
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
        let Run { server, session, prompt_id, .. } = self.run;
        let messages =
            server.get(&["session", &session.id, "message"], &[("limit", READ_BACK_LIMIT)]).await?;
        let messages: Vec<Value> = decode("a list of messages", &messages)?;
        let stored = dialect::stored_turn(server.version, &messages, prompt_id);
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
