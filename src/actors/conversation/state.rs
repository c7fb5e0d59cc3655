//! A conversation's order of turns, with no runtime.
//!
//! Deciding yields a [`Change`] and alters nothing. Once the change is stored, [`State::apply`]
//! makes it real and announces it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::cards::Cards;
use super::change::{Change, Step};
use super::commands::{Edit, Refusal, Submit};
use super::draft::Mark;
use super::running::Running;
use crate::actors::Viewer;
use crate::actors::journal::Journal;
use crate::model::{
    Ask, Channel, Conversation, ConversationView, Event, EventId, Message, MessageId, MessageView, Outcome,
    PAGE_SIZE, Pending, PendingId, Remark, Request, Session, Status, ToolStep, TurnId, WhenBusy,
};
use crate::protocols::Traits;
use crate::relay::News;
use crate::store::{Loaded, Write};
use crate::turn::{self, SystemPrompt};

const MOST_QUEUED: usize = 128;
const MOST_QUEUED_BYTES: usize = 32 << 20;

/// Why a turn was left open in the store.
#[derive(Clone, Copy, Debug)]
pub enum Cause {
    Restart,
    Panic,
}

pub struct State {
    conversation: Conversation,
    /// The newest messages of the current branch, oldest first.
    branch: Vec<Arc<Message>>,
    queue: VecDeque<Arc<Message>>,
    running: Option<Running>,
    cards: Cards,
    /// For each turn sent with an idempotency key since loading, the last event before its first.
    openings: HashMap<TurnId, EventId>,
    journal: Journal,
}

/// What a turn needs from outside the conversation in order to start.
pub struct Setting<'a> {
    pub prompt: &'a SystemPrompt,
    /// Of the conversation's provider, if that is an agent.
    pub agent: Option<Traits>,
    /// `false` once the server is stopping.
    pub may_start: bool,
}

/// A conversation as a reader gets it.
pub struct Page {
    pub conversation: Conversation,
    pub messages: Vec<Arc<Message>>,
    pub pending: Vec<Arc<Pending>>,
}

impl Page {
    pub fn view(&self) -> ConversationView<'_> {
        ConversationView::new(&self.conversation, &self.messages, &self.pending)
    }
}

pub enum Admission {
    New(TurnId, Box<Change>),
    /// The idempotency key was used before, for this turn.
    Repeat(TurnId),
}

impl State {
    pub fn new(
        Loaded { conversation, branch, queued, checkpoints, pending }: Loaded,
        cause: Cause,
        journal: Journal,
    ) -> Self {
        let open = branch.iter().rfind(|message| message.status == Status::Streaming);
        let running = open.map(|answer| Running::recovered(answer.clone(), &checkpoints, cause));
        Self {
            conversation,
            branch,
            queue: queued.into(),
            running,
            cards: Cards::new(pending),
            openings: HashMap::new(),
            journal,
        }
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// The running turn is over, but not yet stored as such.
    pub fn is_ending(&self) -> bool {
        self.running.as_ref().is_some_and(Running::is_over)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.queue.is_empty()
    }

    /// The newest message that is not loaded. A turn needs them all; a reader does not.
    pub fn missing(&self) -> Option<MessageId> {
        self.branch.first()?.parent
    }

    pub fn prepend(&mut self, earlier: Vec<Arc<Message>>) {
        self.branch.splice(..0, earlier);
    }

    pub fn admit(&self, submit: &Submit, setting: &Setting) -> Result<Admission, Refusal> {
        if let Some(key) = &submit.idempotency_key
            && let Some(first) = self.messages().rfind(|m| m.idempotency_key.as_ref() == Some(key))
        {
            let same = first.text() == &*submit.text && first.author == submit.author;
            return if same { Ok(Admission::Repeat(first.turn)) } else { Err(Refusal::KeyReused) };
        }
        if !setting.may_start {
            return Err(Refusal::ShuttingDown);
        }
        let mut question = Message::question(submit.author.clone(), submit.text.clone());
        question.idempotency_key = submit.idempotency_key.clone();
        let turn = question.turn;
        if self.is_idle() {
            return Ok(Admission::New(turn, Box::new(self.start(question, setting))));
        }

        let queued_bytes: usize = self.queue.iter().map(|message| message.text().len()).sum();
        if self.queue.len() >= MOST_QUEUED || queued_bytes + submit.text.len() > MOST_QUEUED_BYTES {
            return Err(Refusal::QueueFull);
        }
        let place = |end: Option<&Arc<Message>>| end.and_then(|message| message.place).unwrap_or(0);
        question.place = Some(match submit.when_busy {
            WhenBusy::Reject => return Err(Refusal::Busy),
            WhenBusy::Queue => place(self.queue.back()) + 1,
            WhenBusy::Interrupt => place(self.queue.front()) - 1,
        });
        Ok(Admission::New(turn, Box::new(self.change(Step::Queue { question: Arc::new(question) }))))
    }

    /// The end of the running turn if it is over, else the start of the next if none is running.
    pub fn due(&self, setting: &Setting) -> Option<Change> {
        match &self.running {
            Some(running) if running.held || self.cards.holds_turn() => None,
            Some(running) => running.ending().map(|step| self.change(step)),
            None => self
                .queue
                .front()
                .filter(|_| setting.may_start)
                .map(|next| self.start(Message::clone(next), setting)),
        }
    }

    pub fn cards(&self) -> &Cards {
        &self.cards
    }

    pub fn hear(&self, news: News) -> Change {
        self.change(Step::Hear(news))
    }

    /// For the running turn's provider, which may no longer be the conversation's.
    pub fn keep_session(&self, session: Session) -> Option<Change> {
        let mut change = self.change(Step::Session);
        change.conversation.sessions.insert(self.running.as_ref()?.stored().provider.clone()?, session);
        Some(change)
    }

    /// A cancelled turn's run has stopped, so the next turn need not stop whatever runs by then.
    pub fn note_stopped(&self, stopped: &Session) -> Option<Change> {
        let mut change = self.change(Step::Session);
        change.conversation.sessions.values_mut().find(|session| session.id == stopped.id)?.run = None;
        (stopped.run.is_none() && self.running.is_none()).then_some(change)
    }

    /// Makes the running turn's request, for the relay to open.
    pub fn expect_request(&mut self, ask: Ask) -> Option<Arc<Pending>> {
        let Message { turn, author, provider, .. } = self.running.as_ref()?.stored().clone();
        let (conversation, owner) = (self.conversation.id, self.conversation.owner.clone());
        let pending = Arc::new(Pending {
            id: PendingId::generate(),
            conversation,
            owner,
            turn,
            author,
            provider: provider?,
            ask,
        });
        self.cards.expect(pending.clone());
        Some(pending)
    }

    /// The provider and the user's message of the running turn, if it has just succeeded.
    pub fn succeeded(&self) -> Option<(Arc<str>, Arc<Message>)> {
        let answer = self.running.as_ref().filter(|running| running.has_succeeded())?.stored();
        answer
            .provider
            .clone()
            .zip(self.branch.iter().rfind(|message| Some(message.id) == answer.parent).cloned())
    }

    pub fn hold_end(&mut self, held: bool) {
        self.running.iter_mut().for_each(|running| running.held = held);
    }

    /// The change that cancels `turn`, if it is queued.
    pub fn withdraw(&self, turn: TurnId) -> Option<Change> {
        let question = Message::clone(self.queue.iter().find(|message| message.turn == turn)?);
        let (question, answer) = self.attach(question, Status::Cancelled);
        Some(self.change(Step::Withdraw {
            question,
            answer: Arc::new(Message { status: Status::Cancelled, ..answer }),
        }))
    }

    pub fn edit(&self, Edit { title, choice, instructions }: Edit) -> Change {
        let mut change = self.change(Step::Edit);
        let record = &mut change.conversation;
        record.title = title.or(record.title.take());
        record.instructions = instructions.or(record.instructions.take()).filter(|text| !text.is_empty());
        if let Some(choice) = choice {
            (record.provider, record.model) = choice;
        }
        change
    }

    pub fn delete(&self) -> Change {
        self.change(Step::Delete)
    }

    pub fn apply(&mut self, Change { conversation, step }: Change) {
        self.conversation = conversation;
        let thinking = self.conversation.thinking;
        match step {
            Step::Queue { question } => {
                let text = "Waiting for the turn before this one to end.".into();
                let message = Some(MessageView::new(&question, thinking));
                self.journal.emit(Some(question.turn), Event::Queued { text, message });
                self.queue.insert(self.queue.partition_point(|other| other.place < question.place), question);
            }
            Step::Start { question, answer, request, is_agent } => {
                self.journal.emit(
                    Some(question.turn),
                    Event::Started { message: MessageView::new(&question, thinking), agent: is_agent },
                );
                self.running = Some(Running::new(answer.clone(), request, is_agent));
                self.join_branch(question, answer);
            }
            Step::End { answer, .. } => {
                self.running.take().inspect(|running| running.close(thinking, &mut self.journal));
                self.announce_end(&answer);
                if let Some(stored) = self.branch.iter_mut().rfind(|message| message.id == answer.id) {
                    *stored = answer;
                }
            }
            Step::Withdraw { question, answer } => {
                self.announce_end(&answer);
                self.join_branch(question, answer);
            }
            Step::Edit => {
                self.journal.emit(None, Event::Updated { conversation: (&self.conversation).into() })
            }
            Step::Session => {}
            Step::Hear(news) => self.cards.hear(news, &mut self.journal),
            Step::Delete => {
                let Conversation { provider, model, .. } = self.conversation.clone();
                let running = self.running.take().map(|running| running.answer());
                let queued = std::mem::take(&mut self.queue)
                    .into_iter()
                    .map(|q| q.answer(provider.clone(), model.clone()));
                for answer in running.into_iter().chain(queued) {
                    self.announce_end(&Message { status: Status::Cancelled, ..answer });
                }
                self.journal.emit(None, Event::Deleted);
            }
        }
    }

    /// Ends the running turn, or only `turn` if that is given. Returns the turn that it ended.
    pub fn stop(&mut self, turn: Option<TurnId>, status: Status) -> Option<TurnId> {
        let running =
            self.running.as_mut().filter(|running| turn.is_none_or(|turn| turn == running.turn()))?;
        running.stop(status).then(|| running.turn())
    }

    pub fn write(&mut self, channel: Channel, text: &str) {
        if let Some(running) = &mut self.running {
            running.write(channel, text, self.conversation.thinking, &mut self.journal);
        }
    }

    pub fn tool(&mut self, step: ToolStep) {
        if let Some(running) = &mut self.running {
            running.tool(step, &mut self.journal);
        }
    }

    pub fn remark(&mut self, remark: Remark) {
        self.running.iter().for_each(|running| running.remark(remark.clone(), &mut self.journal));
    }

    /// Returns the provider and the request, if the turn goes on with another call.
    pub fn call_ended(&mut self, outcome: Outcome) -> Option<(Arc<str>, Arc<Request>)> {
        self.running.as_mut()?.call_ended(outcome, &mut self.journal)
    }

    pub fn store_failed(&mut self) {
        if let Some(running) = &mut self.running {
            running.store_failed(&mut self.journal);
        }
    }

    pub fn checkpoint(&mut self) -> Option<(Write, (TurnId, Mark))> {
        let running = self.running.as_mut()?;
        let (parts, mark) = running.draft.unsaved()?;
        Some((Write::default().checkpoint(self.conversation.id, mark.number, &parts), (running.turn(), mark)))
    }

    pub fn checkpointed(&mut self, (turn, mark): (TurnId, Mark)) {
        if let Some(running) = self.running.as_mut().filter(|running| running.turn() == turn) {
            running.draft.saved(mark);
        }
    }

    /// The newest messages, with the answer in progress as far as its events have gone.
    pub fn page(&self) -> Page {
        let older = (self.branch.len() + self.queue.len()).saturating_sub(PAGE_SIZE);
        let current = |message: &Arc<Message>| match &self.running {
            Some(running) if message.status == Status::Streaming => Arc::new(running.answer()),
            _ => message.clone(),
        };
        let messages = self.messages().skip(older).map(current).collect();
        Page { conversation: self.conversation.clone(), messages, pending: self.cards.shown().to_vec() }
    }

    /// Gives `viewer` what it missed since `cursor`, or else a snapshot, and then every event.
    pub fn subscribe(&self, viewer: &Arc<Viewer>, cursor: Option<EventId>) {
        if !cursor.is_some_and(|cursor| self.journal.replay(viewer, cursor, None)) {
            self.snapshot(viewer);
        }
        self.journal.seat(viewer, None);
    }

    /// Notes that `turn` is about to have its first event, and lets `viewer` follow it.
    pub fn open(&mut self, turn: TurnId, submit: &Submit) {
        if submit.idempotency_key.is_some() {
            self.openings.insert(turn, self.journal.last());
        }
        submit.viewer.iter().for_each(|viewer| self.journal.seat(viewer, Some(turn)));
    }

    /// Lets `viewer` follow a turn that was sent before: from its first event, if that is held.
    pub fn rejoin(&self, turn: TurnId, viewer: &Arc<Viewer>) {
        let replayed =
            self.openings.get(&turn).is_some_and(|&at| self.journal.replay(viewer, at, Some(turn)));
        match self.messages().rfind(|message| message.turn == turn).filter(|last| !last.status.is_open()) {
            Some(answer) => {
                if !replayed {
                    let message = MessageView::new(answer, self.conversation.thinking);
                    self.journal.brief(viewer, Some(turn), Event::ending(message));
                }
                viewer.dismiss();
            }
            None => {
                if !replayed {
                    self.snapshot(viewer);
                }
                self.journal.seat(viewer, Some(turn));
            }
        }
    }

    fn snapshot(&self, viewer: &Viewer) {
        let page = self.page();
        self.journal.brief(viewer, None, Event::Snapshot { conversation: page.view() });
    }

    fn messages(&self) -> impl DoubleEndedIterator<Item = &Arc<Message>> {
        self.branch.iter().chain(&self.queue)
    }

    fn start(&self, question: Message, setting: &Setting) -> Change {
        let Conversation { provider, model, instructions, sessions, .. } = &self.conversation;
        let system = setting.prompt.with_instructions(instructions.as_deref());
        let earlier =
            if setting.agent.is_some_and(|agent| agent.holds_transcript) { &[] } else { &self.branch[..] };
        let request = Request {
            session: sessions.get(provider).cloned(),
            ..turn::initial(model.clone(), system, earlier, &question)
        };
        let (question, answer) = self.attach(question, Status::Done);
        self.change(Step::Start {
            question,
            answer: answer.into(),
            request: request.into(),
            is_agent: setting.agent.is_some(),
        })
    }

    /// Puts `question` at the head of the branch, and gives it an empty answer.
    fn attach(&self, question: Message, status: Status) -> (Arc<Message>, Message) {
        let Conversation { head, provider, model, .. } = &self.conversation;
        let answer = question.answer(provider.clone(), model.clone());
        (Arc::new(Message { parent: *head, status, place: None, ..question }), answer)
    }

    fn change(&self, step: Step) -> Change {
        let mut conversation =
            Conversation { epoch: self.journal.last().epoch_to_store(), ..self.conversation.clone() };
        if let Step::Start { question, answer, .. } | Step::Withdraw { question, answer } = &step {
            conversation.title_from(question.text());
            conversation.head = Some(answer.id);
            conversation.updated_at = answer.id.created_at();
        }
        Change { conversation, step }
    }

    fn join_branch(&mut self, question: Arc<Message>, answer: Arc<Message>) {
        self.queue.retain(|queued| queued.id != question.id);
        self.branch.extend([question, answer]);
    }

    fn announce_end(&mut self, answer: &Message) {
        self.journal
            .emit(Some(answer.turn), Event::ending(MessageView::new(answer, self.conversation.thinking)));
    }
}
