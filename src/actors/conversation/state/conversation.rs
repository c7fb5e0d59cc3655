//! The [`State`] itself, and how a stored change takes effect in it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::card_list::CardList;
use super::change::{Change, ChangeKind, TurnStart};
use super::events::EventSink;
use super::running_turn::{OpenTurnCause, RunningTurn};
use crate::model::{AttachedView, Conversation, Event, Message, MessageView, Status};
use crate::store::Loaded;

const WAITING_FOR_EARLIER_TURN: &str = "Waiting for the turn before this one to end.";

/// Everything that is known about one loaded conversation.
pub struct State {
    /// The record, as it is stored.
    pub(super) conversation: Conversation,
    /// The newest messages of the current branch, oldest first. Each turn has two.
    pub(super) branch: Vec<Arc<Message>>,
    /// The user messages that wait, in the order in which they will start.
    pub(super) queue: VecDeque<Arc<Message>>,
    pub(super) running: Option<RunningTurn>,
    pub(super) cards: CardList,
}

impl State {
    /// Creates the state from what the store holds. A turn that is still open there has lost its actor, for
    /// the reason `cause`. It becomes a running turn that is over, and only needs its end stored.
    pub fn new(loaded: Loaded, cause: OpenTurnCause) -> Self {
        // `pending` has the open cards, and `checkpoints` the saved parts of an answer that was left open.
        let Loaded { conversation, branch, queued, checkpoints, pending } = loaded;
        let open_answer = branch.iter().rfind(|message| message.status == Status::Streaming);
        // `thinking` is how the conversation shows reasoning: in events of its own, or inside the text.
        let running = open_answer
            .map(|answer| RunningTurn::recovered(answer.clone(), &checkpoints, cause, conversation.thinking));
        Self { conversation, branch, queue: queued.into(), running, cards: CardList::new(pending) }
    }

    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    pub fn cards(&self) -> &CardList {
        &self.cards
    }

    /// Returns whether no turn is running or queued.
    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.queue.is_empty()
    }

    /// Makes a change take effect, and announces it. The store must have it already.
    pub fn apply(&mut self, change: Change, events: &mut impl EventSink) {
        self.conversation = change.conversation;
        match change.kind {
            ChangeKind::Queue { user_message } => self.apply_queue(user_message, events),
            ChangeKind::Start(start) => self.apply_start(start, events),
            ChangeKind::End { answer, .. } => {
                if let Some(running) = self.running.take() {
                    running.close(events);
                }
                self.announce_end(&answer, events);
                self.replace_message(answer);
            }
            // A queued turn was cancelled. It still joins the branch, with an empty answer.
            ChangeKind::Withdraw { user_message, answer } => {
                self.announce_end(&answer, events);
                self.join_branch(user_message, answer);
            }
            ChangeKind::SwitchBranch { branch } => {
                self.branch = branch;
                self.announce_branch(events);
            }
            ChangeKind::Edit { .. } => {
                events.emit(None, Event::Updated { conversation: (&self.conversation).into() });
            }
            // The attachments that wait for the next user message have changed.
            ChangeKind::Attach { .. } => {
                let attached = AttachedView::from(&self.conversation.attached);
                events.emit(None, Event::Attached { attached });
            }
            // An agent's session is part of the record, which was replaced above. It has no event.
            ChangeKind::Session => {}
            ChangeKind::Card(change) => self.apply_card(change, events),
            ChangeKind::Delete => self.apply_delete(events),
        }
    }

    fn apply_queue(&mut self, user_message: Arc<Message>, events: &mut impl EventSink) {
        let message = Some(MessageView::new(&user_message, &self.conversation));
        events
            .emit(Some(user_message.turn), Event::Queued { text: WAITING_FOR_EARLIER_TURN.into(), message });
        // The message with the lowest `place` starts first.
        let index = self.queue.partition_point(|queued| queued.place < user_message.place);
        self.queue.insert(index, user_message);
    }

    fn apply_start(&mut self, start: TurnStart, events: &mut impl EventSink) {
        let TurnStart { user_message, answer, request_builder, replaces_from, notices } = start;
        // An edited or regenerated turn follows only the messages before the turn that it replaces.
        if let Some(length) = replaces_from {
            self.branch.truncate(length);
            self.announce_branch(events);
        }
        let message = MessageView::new(&user_message, &self.conversation);
        let agent = request_builder.capabilities.is_agent;
        events.emit(Some(user_message.turn), Event::Started { message, agent });

        let mut running = RunningTurn::new(answer.clone(), *request_builder, self.conversation.thinking);
        for notice in &notices {
            running.add_notice(notice, events);
        }
        self.running = Some(running);
        self.join_branch(user_message, answer);
    }

    /// Ends every open turn as cancelled, so that no subscriber waits for one.
    fn apply_delete(&mut self, events: &mut impl EventSink) {
        let mut answers = Vec::new();
        if let Some(running) = self.running.take() {
            answers.push(running.answer_so_far());
        }
        for queued in self.queue.drain(..) {
            answers.push(queued.answer(self.conversation.provider.clone(), self.conversation.model.clone()));
        }
        for answer in answers {
            self.announce_end(&Message { status: Status::Cancelled, ..answer }, events);
        }
        events.emit(None, Event::Deleted);
    }

    /// Creates a change that starts from the record as it is.
    pub(super) fn change(&self, kind: ChangeKind) -> Change {
        Change::new(self.conversation.clone(), kind)
    }

    /// Puts `message` in the place of the one with its id. Returns `false` if the loaded branch has none.
    pub(super) fn replace_message(&mut self, message: Arc<Message>) -> bool {
        let Some(loaded) = self.branch.iter_mut().rfind(|loaded| loaded.id == message.id) else {
            return false;
        };
        *loaded = message;
        true
    }

    /// Adds a turn to the end of the branch, and takes its user message out of the queue.
    fn join_branch(&mut self, user_message: Arc<Message>, answer: Arc<Message>) {
        self.queue.retain(|queued| queued.id != user_message.id);
        self.branch.extend([user_message, answer]);
    }

    fn announce_end(&self, answer: &Message, events: &mut impl EventSink) {
        events.emit(Some(answer.turn), Event::ending(MessageView::new(answer, &self.conversation)));
    }

    /// Sends subscribers a snapshot, because messages that they already have were changed or replaced.
    pub(super) fn announce_branch(&self, events: &mut impl EventSink) {
        let page = self.page();
        events.emit(None, Event::Snapshot { conversation: page.view() });
    }
}
