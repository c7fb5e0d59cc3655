//! One turn as an agent protocol sees it: what to send, and where to report.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::{AgentOptions, DEFAULT_MODEL, Parcel, Trouble};
use crate::model::{
    Ask, Attached, Channel, Choice, Failure, FailureKind, Field, LeftOut, Outcome, Remark, Request, Session,
    Stop, Subject, ToolStatus, ToolStep, Traits, Usage, embedded, shorten,
};
use crate::protocols::Sink;
use crate::protocols::fault::Fault;
use crate::protocols::framer::{SIZE_LIMIT, oversized};
use crate::protocols::http::Client;
use crate::protocols::llm::stream::{KEEP_ALIVE_SILENCES, silent};

const PREVIEW_LIMIT: usize = 500;
const MOST_OPEN_REQUESTS: usize = 256;
/// A question that outlives its turn holds nothing up, so it can wait for a day.
const LONG_PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Turn<'a> {
    pub http: &'a Client,
    pub request: &'a Request,
    /// How long a request may wait for a person.
    pub patience: Duration,
    /// The operator accepts that this agent runs commands without asking.
    pub unattended: bool,
    traits: Traits,
    silence: Duration,
    sink: RefCell<&'a mut dyn Sink>,
    state: RefCell<State>,
}

struct State {
    session: Option<Session>,
    /// The requests that the agent waits on, by its own ids.
    open: IndexMap<String, mpsc::Receiver<Parcel>>,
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
        request: &'a Request,
        sink: &'a mut dyn Sink,
        traits: Traits,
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
        let (patience, silence) = (options.approval.unwrap_or(traits.patience), options.silence);
        Self {
            http,
            request,
            patience,
            unattended: options.unattended,
            traits,
            silence,
            sink: RefCell::new(sink),
            state: RefCell::new(state),
        }
    }

    pub fn text(&self) -> String {
        self.request.last_text(&self.traits, self.session().as_ref())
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
            self.remark(Remark::Notice(why.clone()));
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
    pub(in crate::protocols) async fn mark_running(&self, run: &str) -> Result<(), Trouble> {
        let kept = self.keep(|session| session.run = Some(run.to_owned())).await;
        let unkept = || Fault::new(FailureKind::Internal, "The agent's session could not be stored");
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

    /// An empty `name` or `preview`, or no `status`, leaves the step's as it was.
    pub fn tool(&self, id: &str, name: &str, status: Option<ToolStatus>, preview: &str) {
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

    pub fn remark(&self, remark: Remark) {
        self.sink.borrow_mut().remark(remark);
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

    /// An approval for `command`, which is `None` if the agent does not say exactly what it will do.
    pub fn approval(&self, tool: &str, command: Option<&str>, details: &[&str]) -> Ask {
        let command = command.filter(|command| !command.trim().is_empty());
        let lines: Vec<_> = command.iter().chain(details).copied().filter(|line| !line.is_empty()).collect();
        let text = if lines.is_empty() {
            format!("The agent wants to use `{tool}`, and does not say how.")
        } else {
            lines.join("\n\n")
        };
        let subject = Subject::Approval {
            tool: tool.into(),
            command: command.map(Into::into),
            folder: None,
            widest: Choice::Always,
        };
        Ask { text, subject, patience: self.patience }
    }

    pub fn question(&self, intro: &str, mut fields: Vec<Field>, outlives_turn: bool) -> Ask {
        if fields.is_empty() {
            fields.push(Field { name: "answer".into(), required: true, ..Field::default() });
        }
        let prompts = fields.iter().map(|field| &*field.text).filter(|text| !intro.contains(text));
        let text =
            [intro].into_iter().chain(prompts).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        let patience = if outlives_turn { LONG_PATIENCE } else { self.patience };
        Ask { text, subject: Subject::Clarification { fields, outlives_turn }, patience }
    }

    /// Shows `ask` to a person, unless the request `id` is already shown.
    pub fn ask(&self, id: &str, ask: Ask) {
        let mut state = self.state.borrow_mut();
        if state.closed || state.open.contains_key(id) {
            return;
        }
        let (courier, parcels) = mpsc::channel(1);
        state.open.insert(id.to_owned(), parcels);
        // Past a limit the courier is dropped, which denies the request.
        if state.open.len() <= MOST_OPEN_REQUESTS && state.admit(ask.text.len()) {
            self.sink.borrow_mut().ask(ask, courier);
        }
    }

    /// The agent no longer waits on the request `id`.
    pub fn withdraw(&self, id: &str) {
        self.keep_only(|open| open != id);
    }

    pub fn keep_only(&self, keep: impl Fn(&str) -> bool) {
        let mut state = self.state.borrow_mut();
        state.open.retain(|id, _| keep(id));
        state.admit(0);
    }

    pub(super) fn forget_session(&self) {
        self.state.borrow_mut().session = None;
    }

    pub(super) async fn mark_idle(&self, completed: bool) {
        // If this is not stored, the next turn stops a run that has already ended.
        let briefing = self.request.briefing().filter(|_| completed);
        self.keep(|session| (session.run, session.briefing) = (None, briefing.or(session.briefing.take())))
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
    pub(super) async fn next_parcel(&self) -> Option<(String, Option<Parcel>)> {
        let next = poll_fn(|cx| {
            let mut state = self.state.borrow_mut();
            let ready = state.open.iter_mut().find_map(|(id, parcels)| match parcels.poll_recv(cx) {
                Poll::Ready(parcel) => Some((id.clone(), parcel)),
                Poll::Pending => None,
            });
            if ready.is_some() || state.closed { Poll::Ready(ready) } else { Poll::Pending }
        });
        next.await.inspect(|(id, parcel)| self.keep_only(|open| open != id || parcel.is_some()))
    }

    /// Ready when the agent has been silent for too long, or has said too much. Waiting for a person
    /// is not silence.
    pub(super) async fn overdue(&self) -> Fault {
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

    pub(super) fn into_outcome(self, end: Result<Stop, Failure>) -> Outcome {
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

/// A tool's command, or else its arguments.
pub fn preview(arguments: &Value) -> String {
    match arguments["command"].as_str() {
        Some(command) => command.to_owned(),
        None if arguments.as_object().is_none_or(serde_json::Map::is_empty) => String::new(),
        None => arguments.to_string(),
    }
}
