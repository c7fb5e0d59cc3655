//! One turn as an agent protocol sees it: what to send, and where to report.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use indexmap::IndexMap;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::watch::{Phase, StepWatch};
use super::{AgentOptions, AttemptError, DEFAULT_MODEL, DecisionDelivery};
use crate::model::{
    Attached, Capabilities, CardContent, Channel, LeftOut, Outcome, ProviderRequest, Session, StatusUpdate,
    Stop, ToolStatus, ToolStep, TurnError, TurnErrorKind, Usage, embedded, shorten,
};
use crate::protocols::Sink;
use crate::protocols::error::ProviderError;
use crate::protocols::framer::{SIZE_LIMIT, oversized};
use crate::protocols::http::Client;
use crate::protocols::llm::stream::{KEEP_ALIVE_SILENCES, silent};

const PREVIEW_LIMIT: usize = 500;
const MAX_OPEN_REQUESTS: usize = 256;

pub struct Turn<'a> {
    pub http: &'a Client,
    pub request: &'a ProviderRequest,
    /// How long a request may wait for a person.
    pub timeout: Duration,
    /// Set if the operator chose that time.
    pub configured_patience: Option<Duration>,
    /// The operator accepts that this agent runs commands without asking.
    pub unattended: bool,
    capabilities: Capabilities,
    silence: Duration,
    sink: RefCell<&'a mut dyn Sink>,
    state: RefCell<State>,
    watch: RefCell<StepWatch>,
}

struct State {
    session: Option<Session>,
    /// The requests that the agent waits on, by its own ids.
    open: IndexMap<String, mpsc::Receiver<DecisionDelivery>>,
    closed: bool,
    tools: HashMap<String, ToolStep>,
    usage: Usage,
    final_text: Option<String>,
    bytes: usize,
    prose: Prose,
    /// The last sign of life, and the last of progress.
    heard: Instant,
    advanced: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Prose {
    NotBegun,
    MidLine,
    AtLineStart,
    /// A tool ran in the middle of a line, so the next text is a new paragraph.
    Interrupted,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        http: &'a Client,
        request: &'a ProviderRequest,
        sink: &'a mut dyn Sink,
        capabilities: Capabilities,
        options: AgentOptions,
    ) -> Self {
        let state = State {
            session: request.session.clone(),
            open: IndexMap::new(),
            closed: false,
            tools: HashMap::new(),
            usage: Usage::default(),
            final_text: None,
            bytes: 0,
            prose: Prose::NotBegun,
            heard: Instant::now(),
            advanced: Instant::now(),
        };
        let (timeout, silence) = (options.approval.unwrap_or(capabilities.timeout), options.silence);
        Self {
            http,
            request,
            timeout,
            configured_patience: options.approval,
            unattended: options.unattended,
            capabilities,
            silence,
            watch: RefCell::new(StepWatch::new(sink.approval_policy())),
            sink: RefCell::new(sink),
            state: RefCell::new(state),
        }
    }

    pub fn text(&self) -> String {
        self.request.last_text(&self.capabilities, self.session().as_ref())
    }

    /// The URLs of the message's images.
    pub fn images(&self) -> &[Arc<str>] {
        self.request.history.last().map_or(&[], |entry| &entry.images)
    }

    /// The media type and base64 of each, for an agent that takes no links.
    pub fn embedded_images(&self) -> impl Iterator<Item = (&str, &str)> {
        self.images().iter().filter_map(|url| embedded(url))
    }

    /// For an agent that turns out to take no images. The person is told what the text tells the agent.
    pub fn text_without_images(&self) -> String {
        let mut attached = Attached::default();
        self.images().iter().for_each(|_| attached.leave_out(LeftOut::Unwanted));
        attached.explanations().into_iter().fold(self.text(), |text, why| {
            self.status_update(StatusUpdate::Notice(why.clone()));
            format!("{text}\n\n[{why}]")
        })
    }

    /// `None` leaves the choice to the agent.
    pub fn model(&self) -> Option<&str> {
        Some(&*self.request.model).filter(|model| *model != DEFAULT_MODEL)
    }

    pub fn session(&self) -> Option<Session> {
        self.state.borrow().session.clone()
    }

    pub fn session_id(&self) -> String {
        self.session().map(|session| session.id).unwrap_or_default()
    }

    pub fn start_session(&self, session: Session) {
        self.state.borrow_mut().session = Some(session);
    }

    /// Stores the session as running `run`, so that it can be stopped after a crash.
    pub(in crate::protocols) async fn mark_running(&self, run: &str) -> Result<(), AttemptError> {
        let kept = self.keep(|session| session.run = Some(run.to_owned())).await;
        let unkept =
            || ProviderError::new(TurnErrorKind::Internal, "The agent's session could not be stored");
        kept.then_some(()).ok_or_else(|| unkept().into())
    }

    pub fn write(&self, channel: Channel, text: &str) {
        let mut state = self.state.borrow_mut();
        let text = match (channel, state.prose) {
            (Channel::Text, Prose::NotBegun) => text.trim_start_matches('\n'),
            _ => text,
        };
        if text.is_empty() || !state.admit(text.len()) {
            return;
        }
        if channel == Channel::Text {
            if state.prose == Prose::Interrupted && !text.starts_with(char::is_whitespace) {
                self.sink.borrow_mut().write(channel, "\n\n");
            }
            state.prose =
                if text.ends_with(char::is_whitespace) { Prose::AtLineStart } else { Prose::MidLine };
        }
        self.sink.borrow_mut().write(channel, text);
    }

    /// The agent's own version of the whole answer, which replaces what was streamed unless it is empty.
    pub fn set_final_text(&self, text: &str) {
        self.state.borrow_mut().final_text = Some(text.to_owned()).filter(|text| !text.is_empty());
    }

    /// Reports a step, and checks it against the policy. `preview` is its whole command, or its arguments
    /// as a JSON object. An empty `name` or `preview`, or no `status`, leaves the step's as it was.
    pub fn tool(&self, id: &str, name: &str, status: Option<ToolStatus>, preview: &str) {
        self.summarized_tool(id, name, status, preview, preview);
    }

    /// As [`Turn::tool`], for an agent that has a `preview` of its own for the whole `input`.
    pub fn summarized_tool(
        &self,
        id: &str,
        name: &str,
        status: Option<ToolStatus>,
        preview: &str,
        input: &str,
    ) {
        self.show_step(id, name, status, preview);
        let phase = match status {
            None | Some(ToolStatus::Running) => Phase::Started,
            Some(_) => Phase::Ended,
        };
        self.watch.borrow_mut().step(id, name, phase, input, Instant::now());
    }

    /// As [`Turn::tool`], for a step that the model has called and that may still wait for earlier ones.
    pub fn tool_queued(&self, id: &str, name: &str, preview: &str) {
        self.show_step(id, name, None, preview);
        self.watch.borrow_mut().step(id, name, Phase::Queued, preview, Instant::now());
    }

    /// As [`Turn::tool`], for a step that has failed before it could do anything.
    pub fn tool_not_run(&self, id: &str, name: &str, preview: &str) {
        self.show_step(id, name, Some(ToolStatus::Failed), preview);
        self.watch.borrow_mut().dismiss(id, Instant::now());
    }

    /// Whether the policy has rules that a step could break.
    pub fn watches_steps(&self) -> bool {
        self.watch.borrow().policy().restricts_steps()
    }

    fn show_step(&self, id: &str, name: &str, status: Option<ToolStatus>, preview: &str) {
        let mut state = self.state.borrow_mut();
        let known = state.tools.get(id);
        let newer = |new: &str, old: Option<&String>| match new {
            "" => old.cloned().unwrap_or_default(),
            new => shorten(new, PREVIEW_LIMIT),
        };
        let step = ToolStep {
            id: id.to_owned(),
            name: newer(name, known.map(|step| &step.name)),
            status: status.or(known.map(|step| step.status)).unwrap_or(ToolStatus::Running),
            preview: newer(preview, known.map(|step| &step.preview)),
            arguments: known.and_then(|step| step.arguments.clone()),
            result: known.and_then(|step| step.result.clone()),
        };
        let size =
            if known == Some(&step) { 0 } else { 64 + step.id.len() + step.name.len() + step.preview.len() };
        if state.admit(size) && size > 0 {
            if state.prose == Prose::MidLine {
                state.prose = Prose::Interrupted;
            }
            state.tools.insert(step.id.clone(), step.clone());
            self.sink.borrow_mut().tool(step);
        }
    }

    /// Adds the arguments or the result to a step that has been reported. `None` keeps the earlier value.
    pub fn tool_details(&self, id: &str, arguments: Option<&serde_json::Value>, result: Option<&str>) {
        let mut state = self.state.borrow_mut();
        let Some(known) = state.tools.get(id) else { return };
        let step = ToolStep {
            arguments: arguments.or(known.arguments.as_ref()).cloned(),
            result: result.or(known.result.as_deref()).map(String::from),
            ..known.clone()
        };
        if step != *known && state.admit(0) {
            state.tools.insert(step.id.clone(), step.clone());
            self.sink.borrow_mut().tool(step);
        }
    }

    pub fn status_update(&self, status_update: StatusUpdate) {
        self.sink.borrow_mut().status_update(status_update);
    }

    pub fn set_usage(&self, usage: Usage) {
        self.state.borrow_mut().usage = usage;
    }

    /// A keep-alive: the agent is there, though it has nothing to report.
    pub fn alive(&self) {
        self.state.borrow_mut().heard = Instant::now();
    }

    /// The agent is at work, on something that is not shown.
    pub fn progressed(&self) {
        self.state.borrow_mut().admit(0);
    }

    /// Shows `ask` to a person, unless the request `id` is already shown. The step that it is about is
    /// found by its command; prefer [`Turn::ask_about`] where the agent names the step.
    pub fn ask(&self, id: &str, ask: CardContent) {
        let ask = self.watch.borrow_mut().request(id, None, ask);
        self.show(id, ask);
    }

    /// As [`Turn::ask`], for a request about the step that is, or will be, reported as `step`.
    pub fn ask_about(&self, step: &str, id: &str, ask: CardContent) {
        self.show(id, self.asked_about(step, id, ask));
    }

    /// Shows a request without counting it for any step: see [`Turn::asked_about`].
    pub fn show(&self, id: &str, ask: CardContent) {
        let watch = self.watch.borrow();
        let mut state = self.state.borrow_mut();
        if state.closed || state.open.contains_key(id) || watch.has_breach() {
            return;
        }
        let ask = watch.policy().limit_grants(ask);
        let (decision_sender, deliveries) = mpsc::channel(1);
        state.open.insert(id.to_owned(), deliveries);
        // Past a limit the courier is dropped, which denies the request.
        if state.open.len() <= MAX_OPEN_REQUESTS && state.admit(ask.text.len()) {
            self.sink.borrow_mut().ask(ask, decision_sender);
        }
    }

    /// Counts the request `id` for `step` without showing it yet. Returns the request to show later.
    pub fn asked_about(&self, step: &str, id: &str, ask: CardContent) -> CardContent {
        self.watch.borrow_mut().request(id, Some(step), ask)
    }

    /// The agent no longer waits on the request `id`.
    pub fn withdraw(&self, id: &str) {
        self.keep_only(|open| open != id);
    }

    pub fn keep_only(&self, keep: impl Fn(&str) -> bool) {
        let mut state = self.state.borrow_mut();
        let were_open = state.open.len();
        state.open.retain(|id, _| keep(id));
        if state.open.len() < were_open {
            self.watch.borrow_mut().restart_deadlines(Instant::now());
        }
        state.admit(0);
    }

    pub(super) fn forget_session(&self) {
        self.state.borrow_mut().session = None;
    }

    pub(super) async fn mark_idle(&self, completed: bool) {
        // If this is not stored, the next turn stops a run that has already ended.
        let system_prompt_digest = self.request.system_prompt_digest().filter(|_| completed);
        self.keep(|session| {
            (session.run, session.system_prompt_digest) =
                (None, system_prompt_digest.or(session.system_prompt_digest.take()))
        })
        .await;
    }

    pub(super) fn begin(&self) {
        let mut state = self.state.borrow_mut();
        state.closed = false;
        state.admit(0);
    }

    /// Withdraws every request, and takes no more.
    pub(super) fn close(&self) {
        let mut state = self.state.borrow_mut();
        state.closed = true;
        state.open.clear();
    }

    /// The next verdict to deliver, with no parcel if nobody will give one. `None` once closed.
    ///
    /// It must be polled by the task that reports to this turn, and after it: nothing else wakes it
    /// for a new request or the close.
    pub(super) async fn next_parcel(&self) -> Option<(String, Option<DecisionDelivery>)> {
        let next = poll_fn(|cx| {
            let mut state = self.state.borrow_mut();
            let ready = state.open.iter_mut().find_map(|(id, deliveries)| match deliveries.poll_recv(cx) {
                Poll::Ready(delivery) => Some((id.clone(), delivery)),
                Poll::Pending => None,
            });
            if ready.is_some() || state.closed { Poll::Ready(ready) } else { Poll::Pending }
        });
        next.await.inspect(|(id, delivery)| self.keep_only(|open| open != id || delivery.is_some()))
    }

    /// Ready when the agent has been silent for too long, or has said too much. Waiting for a person
    /// is not silence.
    pub(super) async fn overdue(&self) -> ProviderError {
        let too_much =
            poll_fn(|_| if self.state.borrow().bytes > SIZE_LIMIT { Poll::Ready(()) } else { Poll::Pending });
        let silence = async {
            loop {
                let (since, limit) = self.state.borrow().quiet_spell(self.silence);
                if since.elapsed() >= limit {
                    return silent(limit);
                }
                // The limit shrinks again when a tool ends.
                sleep_until((since + limit).min(Instant::now() + self.silence)).await;
            }
        };
        tokio::select! {
            () = too_much => oversized("an answer"),
            fault = silence => fault,
        }
    }

    /// Ready when a step has broken the policy. It must be polled as [`Turn::next_parcel`] must.
    pub(super) async fn policy_broken(&self) {
        let mut timer = pin!(sleep_until(Instant::now()));
        poll_fn(|cx| {
            let mut watch = self.watch.borrow_mut();
            while let Some(deadline) = watch.deadline().filter(|_| !watch.has_breach()) {
                timer.as_mut().reset(deadline);
                if timer.as_mut().poll(cx).is_pending() {
                    break;
                }
                // Some agents make one request at a time, so this step's may be next.
                if self.state.borrow().open.is_empty() {
                    watch.expire();
                } else {
                    watch.restart_deadlines(Instant::now());
                }
            }
            if watch.has_breach() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Records the step that broke the policy, if any did, and returns the turn's failure.
    pub(super) fn record_breach(
        &self,
        completed: bool,
    ) -> Option<(ProviderError, LocalBoxFuture<'static, ()>)> {
        let step = self.watch.borrow_mut().finish(completed)?;
        let fault = ProviderError::new(TurnErrorKind::Policy, format!("The agent {step}"));
        Some((fault, self.sink.borrow_mut().unasked(step)))
    }

    pub(super) fn into_outcome(self, end: Result<Stop, TurnError>) -> Outcome {
        let state = self.state.into_inner();
        Outcome { usage: state.usage, text: state.final_text, ..end.into() }
    }

    async fn keep(&self, change: impl FnOnce(&mut Session)) -> bool {
        let Some(mut session) = self.session() else { return true };
        change(&mut session);
        self.start_session(session.clone());
        let kept = self.sink.borrow_mut().keep(session);
        kept.await
    }
}

impl State {
    /// Counts `size` bytes of progress, and says whether they are within the limit.
    fn admit(&mut self, size: usize) -> bool {
        self.heard = Instant::now();
        self.advanced = self.heard;
        self.bytes += size;
        self.bytes <= SIZE_LIMIT
    }

    /// When the quiet that matters most began, and how long it may last.
    fn quiet_spell(&self, silence: Duration) -> (Instant, Duration) {
        let (short, long) = ((self.heard, silence), (self.advanced, silence * KEEP_ALIVE_SILENCES));
        if !self.open.is_empty() {
            (Instant::now(), silence)
        } else if self.tools.values().any(|step| step.status == ToolStatus::Running) {
            long
        } else {
            std::cmp::min_by_key(short, long, |(since, limit)| *since + *limit)
        }
    }
}
