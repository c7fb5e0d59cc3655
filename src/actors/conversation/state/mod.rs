//! A conversation's state, with no runtime.
//!
//! Deciding yields a [`Change`] and alters nothing. Once the change is stored, [`State::apply`]
//! makes it real and announces it.

mod admit;
mod edits;
mod turn;
mod viewers;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

pub use admit::{Admission, TurnContext};
pub use viewers::Page;

use super::cards::Cards;
use super::change::{Change, Step};
use super::running::Running;
use crate::fanout::EventLog;
use crate::model::{
    AttachedView, Conversation, Event, EventId, Message, MessageId, MessageView, Status, TurnId,
};
use crate::store::Loaded;

const LARGE_HISTORY_BYTES: usize = 8 << 20;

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
    /// For each turn that a viewer may join late, the last event before its first since loading.
    openings: HashMap<TurnId, EventId>,
    event_log: EventLog,
}

impl State {
    pub fn new(
        Loaded { conversation, branch, queued, checkpoints, pending }: Loaded,
        cause: Cause,
        event_log: EventLog,
    ) -> Self {
        let open = branch.iter().rfind(|message| message.status == Status::Streaming);
        let running =
            open.map(|answer| Running::recovered(answer.clone(), &checkpoints, cause, conversation.thinking));
        Self {
            conversation,
            branch,
            openings: queued.iter().map(|message| (message.turn, event_log.last())).collect(),
            queue: queued.into(),
            running,
            cards: Cards::new(pending),
            event_log,
        }
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn cards(&self) -> &Cards {
        &self.cards
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.queue.is_empty()
    }

    /// The newest message that is not loaded. A turn needs them all; a reader does not.
    pub fn missing(&self) -> Option<MessageId> {
        self.branch.first()?.parent
    }

    pub fn has_large_history(&self) -> bool {
        self.branch.iter().map(|message| message.size()).sum::<usize>() > LARGE_HISTORY_BYTES
    }

    /// Keeps only the newest page in memory, if no turn has begun since the answer `last`. The next turn reads the
    /// rest from the store.
    pub fn unload_history(&mut self, last: MessageId) {
        if self.is_idle() && self.conversation.head == Some(last) {
            self.branch.drain(..self.page_start());
        }
    }

    pub fn prepend(&mut self, earlier: Vec<Arc<Message>>) {
        self.branch.splice(..0, earlier);
    }

    pub fn apply(&mut self, Change { conversation, step, .. }: Change) {
        self.conversation = conversation;
        match step {
            Step::Queue { question } => {
                let (text, message) = (
                    "Waiting for the turn before this one to end.".into(),
                    MessageView::new(&question, &self.conversation),
                );
                self.event_log.emit(Some(question.turn), Event::Queued { text, message: Some(message) });
                self.queue.insert(self.queue.partition_point(|other| other.place < question.place), question);
            }
            Step::Start { question, answer, request_builder, keep, notices } => {
                if let Some(keep) = keep {
                    self.branch.truncate(keep);
                    self.announce_branch();
                }
                let (turn, message) = (Some(question.turn), MessageView::new(&question, &self.conversation));
                self.event_log
                    .emit(turn, Event::Started { message, agent: request_builder.capabilities.is_agent });
                notices
                    .into_iter()
                    .for_each(|text| self.event_log.emit(turn, Event::Notice { text: text.into() }));
                self.running =
                    Some(Running::new(answer.clone(), *request_builder, self.conversation.thinking));
                self.join_branch(question, answer);
            }
            Step::End { answer, .. } => {
                if let Some(mut running) = self.running.take() {
                    running.draft.close(|event| self.event_log.emit(Some(answer.turn), event));
                }
                self.announce_end(&answer);
                if let Some(stored) = self.branch.iter_mut().rfind(|message| message.id == answer.id) {
                    *stored = answer;
                }
            }
            Step::Withdraw { question, answer } => {
                self.announce_end(&answer);
                self.join_branch(question, answer);
            }
            Step::Switch { branch } => {
                self.branch = branch;
                self.announce_branch();
            }
            Step::Edit { .. } => {
                self.event_log.emit(None, Event::Updated { conversation: (&self.conversation).into() })
            }
            Step::Attach { .. } => self
                .event_log
                .emit(None, Event::Attached { attached: AttachedView::from(&self.conversation.attached) }),
            Step::Session => self.event_log.forget_snapshot(),
            Step::PendingChanged(news) => self.cards.hear(news, &mut self.event_log),
            Step::Delete => {
                let Conversation { provider, model, .. } = self.conversation.clone();
                let running = self.running.take().map(|running| running.answer());
                let queued = std::mem::take(&mut self.queue)
                    .into_iter()
                    .map(|q| q.answer(provider.clone(), model.clone()));
                for answer in running.into_iter().chain(queued) {
                    self.announce_end(&Message { status: Status::Cancelled, ..answer });
                }
                self.event_log.emit(None, Event::Deleted);
            }
        }
    }

    fn messages(&self) -> impl DoubleEndedIterator<Item = &Arc<Message>> {
        self.branch.iter().chain(&self.queue)
    }

    /// The record as it is, with the epoch that the next event needs.
    fn record(&self) -> Conversation {
        Conversation { epoch: self.event_log.last().epoch_to_store(), ..self.conversation.clone() }
    }

    fn change(&self, step: Step) -> Change {
        Change { conversation: self.record(), step, attachments: Vec::new() }
    }

    fn join_branch(&mut self, question: Arc<Message>, answer: Arc<Message>) {
        self.queue.retain(|queued| queued.id != question.id);
        self.branch.extend([question, answer]);
    }

    fn announce_end(&mut self, answer: &Message) {
        self.event_log.emit(Some(answer.turn), Event::ending(MessageView::new(answer, &self.conversation)));
    }

    fn announce_branch(&mut self) {
        let page = self.page();
        self.event_log.emit(None, Event::Snapshot { conversation: page.view() });
    }
}
