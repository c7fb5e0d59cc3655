//! Hermes as an [`Agent`]: starting and stopping runs, and delivering decisions. Reading a run's output is
//! left to `follower`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::Api;
use super::cards::{DEFAULT_APPROVAL_TIMEOUT, QUESTION_PREFIX};
use super::follower::Follower;
use super::run::Run;
use super::session;
use super::wire::{ApprovalDecision, Input, Message, RunState, StartRun};
use crate::model::{Capabilities, Choice, Role, Session, Stop, TurnErrorKind, Verdict, replies_as_text};
use crate::protocols::agents::{Agent, AgentDriver, AttemptError, EXPIRED_REASON, Rest, Turn, Undelivered};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Error as HttpError};
use crate::protocols::llm::content::Content;
use crate::protocols::{Backend, Endpoint, SetupError};

/// How long to wait for an event that confirms a decision, after the decision's request got no clear
/// response.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(2);
/// How long to wait, after a card expires, for Hermes to time the approval out itself. It normally does so 5
/// s after the card's expiry.
const OWN_TIMEOUT_WAIT: Duration = Duration::from_secs(8);
/// The pause between two checks on something that should happen at once.
const RECHECK_PAUSE: Duration = Duration::from_millis(50);

/// A Hermes server.
pub struct Hermes(Rest);

impl Hermes {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let headers = endpoint.header_map(&[], None)?;
        let options = endpoint.options;
        // Fails if the operator's `extra_body` sets one of these fields, which greenroom fills in.
        endpoint.reserve(&["input", "session_id", "conversation_history", "instructions"])?;
        // `Rest` holds the address and the headers, and removes this suffix from the base URL if it is there.
        // `AgentDriver` makes a `Backend` of an `Agent`.
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/v1")), options))
    }

    fn api<'a>(&'a self, http: &'a Client) -> Api<'a> {
        Api { rest: &self.0, http }
    }

    /// Delivers a decision on the approval `id`.
    ///
    /// Hermes settles its oldest approval whichever one the decision names, so a repeated request could
    /// allow the next command. A failure is reported as safe to repeat only if the decision cannot have
    /// arrived.
    async fn decide(&self, run: &Run, turn: &Turn<'_>, id: &str, choice: Choice) -> Result<(), Undelivered> {
        let request_id = run.approvals.borrow_mut().begin_delivery(id)?;
        let decision = ApprovalDecision { choice, request_id, all: false };
        let mut result = self.api(turn.http).decide(&run.id(), decision).await;
        // `unsent`, like a 4xx status, proves that Hermes has not acted on the request.
        if let Err(error) = &result
            && !error.unsent
            && !matches!(error.status, Some(400..500))
        {
            // The decision may have arrived despite the error. If it did, an event takes the approval off the
            // queue.
            if wait_until(CONFIRMATION_WAIT, || !run.approvals.borrow().is_oldest(id)).await {
                result = Ok(());
            } else if error.is_transport() || matches!(error.status, Some(502 | 504)) {
                // No response came from Hermes itself, so the decision may still be on its way.
                // This makes `follow` fail, which stops the run. `Gone` keeps the decision from being sent
                // again.
                run.decision_in_doubt.notify_one();
                return Err(Undelivered::Gone);
            }
        }
        let result = result.map_err(Undelivered::from);
        run.approvals.borrow_mut().end_delivery(id, choice, &result);
        run.show_oldest_approval(turn);
        result
    }

    /// Stops a run and waits until it has ended, since two runs on one session would mix their transcripts.
    async fn stop_and_wait(&self, http: &Client, run_id: &str) -> Result<(), ProviderError> {
        let api = self.api(http);
        api.stop(run_id).await?;
        while matches!(api.status(run_id).await?.state, RunState::Running | RunState::WaitingForApproval) {
            sleep(RECHECK_PAUSE).await;
        }
        Ok(())
    }
}

/// Waits for Hermes's own timeout on the expired approval `id`, and returns whether no denial is needed.
///
/// The approval route takes no reason, and Hermes tells its model that a denial was the user's. Only when its
/// own timeout passes does it tell the model that nobody replied. Unless the operator has chosen a time, that
/// timeout is due within seconds.
async fn leave_to_time_out(run: &Run, turn: &Turn<'_>, id: &str) -> bool {
    // Only the end of a lone shell step shows a timeout at once. If a timeout went unnoticed, the denial that
    // follows this wait could settle the next approval.
    let timeout_would_show = run.steps.borrow().runs_one_shell_step() && run.approvals.borrow().count() == 1;
    if turn.configured_timeout.is_some() || !timeout_would_show {
        return false;
    }
    wait_until(OWN_TIMEOUT_WAIT, || turn.is_closed() || !run.approvals.borrow().is_oldest(id)).await
}

/// Waits up to `limit` for the run's events to make `condition` true, and returns whether they did.
async fn wait_until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(RECHECK_PAUSE).await;
    }
    true
}

/// The body that starts the turn's run.
fn start_run_body<'a>(turn: &'a Turn<'_>) -> StartRun<'a> {
    let history = &turn.request.history;
    let input = match history.last() {
        Some(last) if last.has_images() => {
            Input::WithImages([Message { role: Role::User, content: Content::chat(last) }])
        }
        _ => Input::Text(turn.text()),
    };
    let earlier = &history[..history.len().saturating_sub(1)];
    StartRun {
        input,
        session_id: turn.session_id(),
        conversation_history: earlier
            .iter()
            .map(|message| Message { role: message.role, content: message.text() })
            .collect(),
        instructions: turn.request.system.as_deref(),
        model: turn.model(),
    }
}

impl Agent for Hermes {
    type Run = Run;

    const CAPABILITIES: Capabilities = Capabilities {
        // The whole history is sent with every run.
        holds_transcript: false,
        takes_system_prompt: true,
        // Hermes rejects a title that another session has.
        unique_titles: true,
        // How long a card waits, unless the operator sets a time.
        timeout: DEFAULT_APPROVAL_TIMEOUT,
        // Hermes takes the same links to images as an LLM does.
        image_links: Capabilities::LLM.image_links,
        ..Capabilities::AGENT
    };

    fn client(&self) -> Result<Client, HttpError> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.api(http).check().await
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        // Hermes fills an empty history from the stored session, so a conversation that starts over needs a
        // new session.
        let starts_over = turn.request.history.len() <= 1;
        if turn.request.session.is_none() || starts_over {
            turn.start_session(session::next(turn.request.session.as_ref()));
        }
        Ok(Run::default())
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        let body = start_run_body(turn);
        // `of_prompt` works out from the error whether the agent may have taken the prompt.
        let id = self.api(turn.http).start_run(&body).await.map_err(AttemptError::of_prompt)?;
        run.id.replace(id.clone());
        turn.mark_running(&id).await
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let follower = Follower { api: self.api(turn.http), run, turn };
        tokio::select! {
            biased;
            result = follower.follow() => result,
            () = run.decision_in_doubt.notified() => {
                let message = "An answer to the agent got no reply, so its run was stopped";
                Err(ProviderError::new(TurnErrorKind::Network, message).into())
            }
        }
    }

    async fn deliver_verdict(
        &self,
        run: &Run,
        turn: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        // Only the id of a question's card has this prefix. Any other card is an approval.
        let Some(question) = id.strip_prefix(QUESTION_PREFIX) else {
            if verdict == Verdict::Expired && leave_to_time_out(run, turn, id).await {
                return Ok(());
            }
            let choice = if verdict == Verdict::AllowOnce { Choice::Once } else { Choice::Deny };
            return self.decide(run, turn, id, choice).await;
        };
        let response = match verdict {
            Verdict::Answer(answers) => replies_as_text(&answers),
            Verdict::Expired => EXPIRED_REASON.into(),
            Verdict::AllowOnce | Verdict::Deny => "The user gave no answer.".into(),
        };
        Ok(self.api(turn.http).reply(&run.id(), question, &response).await?)
    }

    async fn stop(&self, http: &Client, session: &Session, _: Option<&Run>) -> Result<(), ProviderError> {
        // `session.run` holds Hermes's id for a run that may still be going.
        let Some(run_id) = session.run.as_deref().filter(|id| !id.is_empty()) else { return Ok(()) };
        match self.stop_and_wait(http, run_id).await {
            // 404 is for a run that has ended, and 409 for one that an earlier Hermes process left behind.
            Err(error) if matches!(error.status, Some(404 | 409)) => Ok(()),
            result => result,
        }
    }

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError> {
        for id in session::all_ids(session) {
            self.api(http).delete_session(&id).await?;
        }
        Ok(())
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        self.api(http).set_title(session, title).await
    }
}
