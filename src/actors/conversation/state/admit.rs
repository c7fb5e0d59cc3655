//! From a message that is sent to a turn that waits or starts.

use std::borrow::Cow;
use std::sync::Arc;

use super::State;
use crate::accounts::Users;
use crate::actors::conversation::change::{Change, Step};
use crate::actors::conversation::commands::{CommandError, Submit};
use crate::model::{
    Attachment, Capabilities, Conversation, Message, MessageId, Role, Status, TurnId, UserId, WhenBusy,
};
use crate::turn;
use crate::turn::{RequestBuilder, SystemPrompt};

const MAX_QUEUED: usize = 128;
const MAX_QUEUED_SIZE: usize = 32 << 20;

/// What a turn needs from outside the conversation in order to start.
pub struct TurnContext<'a> {
    pub prompt: Cow<'a, SystemPrompt>,
    pub users: &'a Users,
    /// Of the conversation's provider.
    pub capabilities: Capabilities,
    /// If not, nobody may ask again in their own name what someone else wrote, who could then approve it.
    pub self_approval: bool,
    /// `false` once the server is stopping.
    pub may_start: bool,
    /// Another node would start what this one leaves queued.
    pub hands_over_at_shutdown: bool,
}

pub enum Admission {
    New(TurnId, Box<Change>),
    /// The idempotency key was used before. This is the last message of that turn.
    Repeat(Arc<Message>),
}

impl State {
    /// `elsewhere` is the turn with the same idempotency key, if it is on another branch.
    pub fn admit(
        &self,
        submit: &Submit,
        elsewhere: &[Arc<Message>],
        setting: &TurnContext,
    ) -> Result<Admission, CommandError> {
        let known = || elsewhere.iter().chain(self.messages());
        if let Some(key) = &submit.idempotency_key
            && let Some(first) = known().rfind(|message| message.idempotency_key.as_ref() == Some(key))
        {
            // The first may have had more, attached ahead of it, and may have had no room for an image.
            let was_attached = |item: &Attachment| {
                first.attached.items.iter().any(|old| old.digest == item.digest)
                    || item.is_image() && !first.attached.left_out.is_empty()
            };
            let same = submit.text.as_deref().is_none_or(|text| text == first.text())
                && submit.attached.items.iter().all(was_attached)
                && first.author == submit.author;
            let last = known().rfind(|message| message.turn == first.turn).unwrap_or(first);
            return if same { Ok(Admission::Repeat(last.clone())) } else { Err(CommandError::KeyReused) };
        }
        if let Some(last) = submit.turn.and_then(|turn| self.last_of(turn)) {
            return Ok(Admission::Repeat(last));
        }
        if !setting.may_start && (self.is_idle() || !setting.hands_over_at_shutdown) {
            return Err(CommandError::ShuttingDown);
        }
        let (record, question, keep) = self.compose(submit, setting)?;
        let turn = question.turn;
        let is_kept = |item: &&Attachment| question.attached.items.iter().any(|kept| kept.id == item.id);
        let attachments = submit.attached.items.iter().filter(is_kept).cloned().collect();
        let change = match self.is_idle() {
            true => self.start(record, question, keep, setting),
            false if keep.is_some() => return Err(CommandError::NotIdle),
            false => {
                Change { conversation: record, ..self.change(self.enqueue(question, submit.when_busy)?) }
            }
        };
        Ok(Admission::New(turn, Box::new(Change { attachments, ..change })))
    }

    /// The record and the ladder that `submit` would have if it started now.
    pub fn preview(
        &self,
        submit: &Submit,
        setting: &TurnContext,
    ) -> Result<(Conversation, Box<RequestBuilder>), CommandError> {
        let (record, question, keep) = self.compose(submit, setting)?;
        match self.start(record, question, keep, setting) {
            Change { conversation, step: Step::Start { request_builder, .. }, .. } => {
                Ok((conversation, request_builder))
            }
            _ => unreachable!("`start` makes a start"),
        }
    }

    /// The start of the next queued turn.
    pub(super) fn start_next(&self, setting: &TurnContext) -> Option<Change> {
        let next = self.queue.front().filter(|_| setting.may_start)?;
        Some(self.start(self.record(), Message::clone(next), None, setting))
    }

    /// The first turn of `author` that is queued.
    pub fn queued_by(&self, author: &UserId) -> Option<TurnId> {
        self.queue.iter().find(|message| message.author == *author).map(|message| message.turn)
    }

    /// The change that cancels `turn`, if it is queued.
    pub fn withdraw(&self, turn: TurnId) -> Option<Change> {
        let question = Message::clone(self.queue.iter().find(|message| message.turn == turn)?);
        let mut conversation = self.record();
        let (question, answer) = put_at_head(&mut conversation, question, Status::Cancelled);
        let answer = Arc::new(Message { status: Status::Cancelled, ..answer });
        Some(Change { conversation, ..self.change(Step::Withdraw { question, answer }) })
    }

    /// The user's message, with whatever was attached ahead of it, and the record without that. If it
    /// replaces an earlier one, also how many messages of the branch come before that one.
    fn compose(
        &self,
        submit: &Submit,
        setting: &TurnContext,
    ) -> Result<(Conversation, Message, Option<usize>), CommandError> {
        let mut record = self.record();
        record.backfill |= submit.backfill;
        let keep = submit.replaces.map(|message| self.question_of(message)).transpose()?;
        let replaced = keep.map(|index| &self.branch[index]);
        if !setting.self_approval && replaced.is_some_and(|old| old.author != submit.author) {
            return Err(CommandError::NotYours);
        }
        let text = submit.text.clone().or(replaced.map(|old| old.text().into())).unwrap_or_default();
        let mut question = Message::question(submit.author.clone(), text);
        question.turn = submit.turn.unwrap_or(question.turn);
        question.idempotency_key = submit.idempotency_key.clone();
        question.author_name = match replaced {
            // The words are still those of whoever wrote them.
            Some(old) if submit.text.is_none() && old.author != submit.author => setting
                .users
                .person(&old.author)
                .map(|person| person.name.clone())
                .or(old.author_name.clone()),
            _ if record.shared => setting.users.person(&submit.author).map(|person| person.name.clone()),
            _ => None,
        };
        let earlier = match replaced {
            Some(old) => {
                record.add_version(old.id, question.id);
                record.head = old.parent;
                old.attached.clone()
            }
            None => {
                let mut waiting = std::mem::take(&mut record.attached);
                waiting.items.splice(..0, turn::unsent_quote(&self.branch));
                waiting
            }
        };
        question.attached = turn::gather(earlier, submit.attached.clone(), true);
        turn::mark_changed(&mut question.attached, &self.branch[..keep.unwrap_or(self.branch.len())]);
        if question.text().trim().is_empty() && question.attached.items.is_empty() {
            return Err(CommandError::Empty(question.attached.explanations().join(" ")));
        }
        Ok((record, question, keep))
    }

    /// Where in the branch the turn of `message` begins.
    fn question_of(&self, message: MessageId) -> Result<usize, CommandError> {
        let index =
            self.branch.iter().rposition(|other| other.id == message).ok_or(CommandError::NotOnBranch)?;
        Ok(index - usize::from(self.branch[index].role == Role::Assistant))
    }

    fn enqueue(&self, mut question: Message, when_busy: WhenBusy) -> Result<Step, CommandError> {
        let place = |end: Option<&Arc<Message>>| end.and_then(|message| message.place).unwrap_or(0);
        question.place = Some(match when_busy {
            WhenBusy::Reject => return Err(CommandError::Busy),
            WhenBusy::Queue => place(self.queue.back()) + 1,
            WhenBusy::Interrupt => place(self.queue.front()) - 1,
        });
        let waiting = self.queue.iter().map(|message| &**message).chain([&question]);
        let size: usize = waiting.map(|message| message.text().len() + message.attached.size()).sum();
        match self.queue.len() < MAX_QUEUED && size <= MAX_QUEUED_SIZE {
            true => Ok(Step::Queue { question: question.into() }),
            false => Err(CommandError::QueueFull),
        }
    }

    fn start(
        &self,
        mut conversation: Conversation,
        question: Message,
        keep: Option<usize>,
        setting: &TurnContext,
    ) -> Change {
        let branch = &self.branch[..keep.unwrap_or(self.branch.len())];
        let mut notices = Vec::new();
        // An agent cannot unsee a turn, so a branch without its latest one needs a new session.
        let last_had =
            conversation.sessions.get(&conversation.provider).and_then(|session| session.last_turn);
        if setting.capabilities.is_agent
            && last_had.is_some_and(|turn| !branch.iter().rev().any(|message| message.turn == turn))
        {
            conversation.leave_session();
            if setting.capabilities.holds_transcript && !conversation.backfill && !branch.is_empty() {
                notices.push(
                    "This version starts a new session with the agent, which has not seen the earlier turns."
                        .into(),
                );
            }
        }
        let (question, mut answer) = put_at_head(&mut conversation, question, Status::Done);
        let request_builder = Box::new(RequestBuilder::new(
            &conversation,
            &setting.prompt,
            setting.capabilities,
            branch,
            question.clone(),
        ));
        answer.backfilled = request_builder.carries_backfill();
        notices.extend(request_builder.notices());
        Change {
            conversation,
            step: Step::Start { question, answer: answer.into(), request_builder, keep, notices },
            attachments: Vec::new(),
        }
    }
}

/// Joins `question` to the branch, and gives it an empty answer.
fn put_at_head(
    conversation: &mut Conversation,
    question: Message,
    status: Status,
) -> (Arc<Message>, Message) {
    let answer = question.answer(conversation.provider.clone(), conversation.model.clone());
    conversation.title_from(question.heading());
    conversation.updated_at = answer.id.created_at();
    (
        Arc::new(Message { parent: conversation.head.replace(answer.id), status, place: None, ..question }),
        answer,
    )
}
