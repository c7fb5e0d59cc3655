//! One turn as an agent protocol sees it: what to send, and where to report what the agent does.
//!
//! [`Turn`] applies the limits and the approval policy to every protocol alike. It knows no wire format.
//! Its methods are grouped by subject: the prompt, the session and the text here; tool calls in `steps`;
//! waiting for people in `cards`; the wording of cards in `card_content`.
//!
//! The other modules hold its state. `activity` measures the agent's output and silence. `step_log` keeps the
//! steps, and `excerpt` cuts their details to size. `watch` checks the steps against the *approval policy*, which
//! is the operator's `deny` and `ask` rules.
//!
//! The *driver* is the `AgentDriver` that runs the turn. It makes one or more *attempts*, each of which sends
//! the prompt once.

mod activity;
mod card_content;
mod cards;
mod excerpt;
mod step_log;
mod steps;
mod watch;

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::attempt::AttemptError;
use super::backend::{AgentOptions, DEFAULT_MODEL};
use super::decision::VerdictDelivery;
use crate::model::{
    Attached, Capabilities, Channel, LeftOut, Outcome, ProviderRequest, Session, StatusUpdate, Stop,
    TurnError, TurnErrorKind, Usage, embedded,
};
use crate::protocols::Sink;
use crate::protocols::error::ProviderError;
use crate::protocols::framer::oversized;
use crate::protocols::http::Client;
use crate::protocols::response::silent;
use activity::{OutputProgress, WaitingFor};
use step_log::StepLog;
use watch::StepWatch;

pub use watch::RunEnd;

/// One turn of an agent. Its methods take `&self`, since following the agent and delivering verdicts to it
/// go on at once, in the same task.
pub struct Turn<'a> {
    pub http: &'a Client,
    pub request: &'a ProviderRequest,
    /// How long a card may wait for a person.
    pub timeout: Duration,
    /// `timeout` again if the operator set it, or `None` if `timeout` is the protocol's default.
    pub configured_timeout: Option<Duration>,
    /// The operator accepts that this agent runs commands without asking.
    pub unattended: bool,
    /// What the agent accepts, such as a system prompt, and its default time limit for a card.
    capabilities: Capabilities,
    /// How long the agent may send nothing.
    silence_limit: Duration,
    /// Removes the provider's secrets from a text.
    redact: &'a dyn Fn(&str) -> String,
    sink: RefCell<&'a mut dyn Sink>,
    state: RefCell<State>,
    /// Checks the steps against the `deny` and `ask` rules.
    watch: RefCell<StepWatch>,
}

/// What changes during a turn.
struct State {
    session: Option<Session>,
    /// The cards that the agent waits on, by the agent's own ids, each with the receiver of its verdict.
    open_cards: IndexMap<String, mpsc::Receiver<VerdictDelivery>>,
    /// Set when the run has ended. No card is shown after that.
    closed: bool,
    steps: StepLog,
    usage: Usage,
    /// The agent's own version of the whole answer, which replaces the streamed text.
    final_text: Option<String>,
    text_position: TextPosition,
    activity: OutputProgress,
}

/// Something that has happened to a card, on which the driver must act.
pub struct CardEvent {
    /// The agent's id for the card.
    pub id: String,
    /// The verdict to deliver, or `None` if nobody will ever give one.
    pub delivery: Option<VerdictDelivery>,
}

/// Where the answer's text stands. It decides what white space the next text needs.
#[derive(Clone, Copy, PartialEq)]
enum TextPosition {
    /// Nothing has been written, so leading blank lines are dropped.
    Start,
    /// The text so far does not end in white space.
    AfterWord,
    AfterSpace,
    /// A tool ran directly after a word, so the next text starts a new paragraph.
    AfterTool,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        http: &'a Client,
        request: &'a ProviderRequest,
        sink: &'a mut dyn Sink,
        redact: &'a dyn Fn(&str) -> String,
        capabilities: Capabilities,
        options: AgentOptions,
    ) -> Self {
        let state = State {
            session: request.session.clone(),
            open_cards: IndexMap::new(),
            closed: false,
            steps: StepLog::default(),
            usage: Usage::default(),
            final_text: None,
            text_position: TextPosition::Start,
            activity: OutputProgress::new(),
        };
        Self {
            http,
            request,
            timeout: options.approval.unwrap_or(capabilities.timeout),
            configured_timeout: options.approval,
            unattended: options.unattended,
            capabilities,
            silence_limit: options.silence,
            redact,
            watch: RefCell::new(StepWatch::new(sink.approval_policy())),
            sink: RefCell::new(sink),
            state: RefCell::new(state),
        }
    }

    /// The text of the prompt.
    pub fn text(&self) -> String {
        // The latest user message, with the system prompt if the agent can get that in no other way.
        self.request.last_text(&self.capabilities, self.session().as_ref())
    }

    /// The URLs of the user message's images.
    pub fn images(&self) -> Vec<&Arc<str>> {
        self.request.history.last().map(|message| message.images().collect()).unwrap_or_default()
    }

    /// The media type and base64 data of each image, for an agent that takes no links.
    pub fn embedded_images(&self) -> impl Iterator<Item = (&str, &str)> {
        self.images().into_iter().filter_map(|url| embedded(url))
    }

    /// The text of the prompt for an agent that turns out to take no images. It tells the agent that
    /// images were left out, and the user gets the same words as a notice.
    pub fn text_without_images(&self) -> String {
        // `Attached` tallies the attachments that are left out, and words the explanation.
        let mut attached = Attached::default();
        for _ in self.images() {
            // `Unwanted` is the reason "the agent does not take them".
            attached.leave_out(LeftOut::Unwanted);
        }
        let mut text = self.text();
        for explanation in attached.explanations() {
            text += &format!("\n\n[{explanation}]");
            self.status_update(StatusUpdate::Notice(explanation));
        }
        text
    }

    /// The model that the user chose. `None` leaves the choice to the agent.
    pub fn model(&self) -> Option<&str> {
        let model = &*self.request.model;
        (model != DEFAULT_MODEL).then_some(model)
    }

    /// The agent's session for this conversation, if it has one yet.
    pub fn session(&self) -> Option<Session> {
        self.state.borrow().session.clone()
    }

    /// The session's id, which is empty before there is a session.
    pub fn session_id(&self) -> String {
        self.session().map(|session| session.id).unwrap_or_default()
    }

    /// Makes `session` the turn's session. It is stored when it is next marked as running or idle.
    pub fn start_session(&self, session: Session) {
        self.state.borrow_mut().session = Some(session);
    }

    pub(super) fn forget_session(&self) {
        self.state.borrow_mut().session = None;
    }

    /// Stores the session as running, so that the run can be stopped after a crash. `run_id` is the
    /// agent's name for the run, or empty if stopping needs none.
    pub async fn mark_running(&self, run_id: &str) -> Result<(), AttemptError> {
        let is_stored = self.store_session(|session| session.run = Some(run_id.to_owned())).await;
        if !is_stored {
            let message = "The agent's session could not be stored";
            return Err(ProviderError::new(TurnErrorKind::Internal, message).into());
        }
        Ok(())
    }

    /// Stores the session as having no run. After a completed run, it also records which system prompt the
    /// session has received. If storing fails, the next turn stops a run that has already ended.
    pub(super) async fn mark_idle(&self, end: RunEnd) {
        self.store_session(|session| {
            session.run = None;
            if end == RunEnd::Completed
                && let Some(digest) = self.request.system_prompt_digest()
            {
                session.system_prompt_digest = Some(digest);
            }
        })
        .await;
    }

    /// Changes the session and stores it. Returns whether the change would survive a crash.
    async fn store_session(&self, change: impl FnOnce(&mut Session)) -> bool {
        let Some(mut session) = self.session() else { return true };
        change(&mut session);
        self.start_session(session.clone());
        let stored = self.sink.borrow_mut().store_session(session);
        stored.await
    }

    /// Appends to the answer's text or reasoning.
    pub fn write(&self, channel: Channel, mut text: &str) {
        let mut state = self.state.borrow_mut();
        if channel == Channel::Text && state.text_position == TextPosition::Start {
            text = text.trim_start_matches('\n');
        }
        if text.is_empty() || !state.activity.admit(text.len()) {
            return;
        }
        if channel == Channel::Text {
            if state.text_position == TextPosition::AfterTool && !text.starts_with(char::is_whitespace) {
                self.sink.borrow_mut().write(channel, "\n\n");
            }
            let ends_in_space = text.ends_with(char::is_whitespace);
            state.text_position =
                if ends_in_space { TextPosition::AfterSpace } else { TextPosition::AfterWord };
        }
        self.sink.borrow_mut().write(channel, text);
    }

    /// Appends an image to the answer, given as a `data:` URL. An image that is too large is left out with
    /// a notice, and does not fail the turn.
    pub fn image(&self, url: &str) {
        if self.state.borrow_mut().activity.admit_image(url.len()) {
            self.sink.borrow_mut().image(url.into());
        } else {
            self.status_update(StatusUpdate::Notice("The agent sent an image too large to keep.".into()));
        }
    }

    /// Sets the agent's own version of the whole answer, which replaces what was streamed unless it is
    /// empty.
    pub fn set_final_text(&self, text: &str) {
        self.state.borrow_mut().final_text = (!text.is_empty()).then(|| text.to_owned());
    }

    /// Tells the user something that is not part of the agent's text.
    pub fn status_update(&self, status_update: StatusUpdate) {
        self.sink.borrow_mut().status_update(status_update);
    }

    /// Sets the tokens that the whole turn has used so far.
    pub fn set_usage(&self, usage: Usage) {
        self.state.borrow_mut().usage = usage;
    }

    /// Records a keep-alive: the agent is there, though it has nothing to report.
    pub fn alive(&self) {
        self.state.borrow_mut().activity.record_keep_alive();
    }

    /// Records that the agent is at work on something that is not shown.
    pub fn progressed(&self) {
        self.state.borrow_mut().activity.record_progress();
    }

    /// Whether the run has ended, or is being stopped.
    pub fn is_closed(&self) -> bool {
        self.state.borrow().closed
    }

    /// Starts an attempt: cards may be shown, and the silence limit counts from now.
    pub(super) fn begin(&self) {
        let mut state = self.state.borrow_mut();
        state.closed = false;
        state.activity.record_progress();
    }

    /// Ends an attempt: withdraws every card, and publishes the last output of the steps still running.
    pub(super) fn close(&self) {
        let mut state = self.state.borrow_mut();
        state.closed = true;
        state.open_cards.clear();
        for step in state.steps.take_unpublished() {
            self.sink.borrow_mut().tool(step);
        }
    }

    /// Resolves with an error when the agent has been silent for too long, or has said too much.
    ///
    /// It must be polled by the task that reports to this turn, and after the reporting future, since
    /// nothing wakes it when the size limit is passed.
    pub(super) async fn limit_exceeded(&self) -> ProviderError {
        let too_large = poll_fn(|_| {
            if self.state.borrow().activity.is_too_large() { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            () = too_large => oversized("an answer"),
            error = self.silence_exceeded() => error,
        }
    }

    async fn silence_exceeded(&self) -> ProviderError {
        loop {
            let silence = {
                let state = self.state.borrow();
                state.activity.silence(state.waiting_for(), self.silence_limit)
            };
            if silence.since.elapsed() >= silence.limit {
                return silent(silence.limit);
            }
            // The deadline comes closer when a tool ends, so sleep for no longer than `silence_limit`.
            let next_look = Instant::now() + self.silence_limit;
            sleep_until(silence.deadline().min(next_look)).await;
        }
    }

    /// Combines how the turn ended with the usage and the final text that were reported.
    pub(super) fn into_outcome(self, result: Result<Stop, TurnError>) -> Outcome {
        let state = self.state.into_inner();
        Outcome { usage: state.usage, text: state.final_text, ..result.into() }
    }
}

impl State {
    fn waiting_for(&self) -> WaitingFor {
        if !self.open_cards.is_empty() {
            WaitingFor::Person
        } else if self.steps.any_running() {
            WaitingFor::Tool
        } else {
            WaitingFor::Model
        }
    }
}
