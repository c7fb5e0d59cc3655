//! Decides what becomes of a user message: it starts a turn, waits in the queue, repeats an earlier one or is refused.
//!
//! Budgets and the server's capacity are not known here. The driver checks those before it stores the change.

use std::borrow::Cow;
use std::sync::Arc;

use super::change::{Change, ChangeKind, TurnStart};
use super::conversation::State;
use crate::actors::conversation::commands::Submit;
use crate::actors::conversation::error::CommandError;
use crate::model::{
    Attachment, Capabilities, Conversation, Message, MessageId, Role, Status, TurnId, UserId, WhenBusy,
};
use crate::turn::{self, RequestBuilder, SystemPrompt};

/// The most user messages that may wait in one conversation.
const MAX_QUEUED: usize = 128;
/// The most that their texts and attachments may hold together.
const MAX_QUEUED_SIZE: usize = 32 << 20;

const NEW_SESSION: &str =
    "This version starts a new session with the agent, which has not seen the earlier turns.";

/// What a turn needs from outside the conversation in order to start.
pub struct TurnContext<'a> {
    /// The system prompt, with the assistant's prompt and the owner's own instructions added.
    pub prompt: Cow<'a, SystemPrompt>,
    /// The capabilities of the conversation's provider.
    pub capabilities: Capabilities,
    /// Whether a person may approve what their own message led to. If not, nobody may send another's message again
    /// in their own name, because the one who wrote it could then approve it.
    pub allows_self_approval: bool,
    pub is_shutting_down: bool,
    /// Whether another node will start the turns that this one leaves queued.
    pub hands_over_at_shutdown: bool,
}

/// What becomes of a user message that is not refused.
pub enum Admission {
    /// The change starts or queues a new turn.
    New(TurnId, Box<Change>),
    /// The same message was sent before. This is the last message of that turn.
    Repeat(Arc<Message>),
}

/// Looks up a person's name.
pub type NameOf<'a> = &'a dyn Fn(&UserId) -> Option<Arc<str>>;

/// A user message that is ready to start or to wait.
struct NewTurn {
    /// The conversation's record once the message has taken the attachments that were added ahead of it.
    record: Conversation,
    user_message: Message,
    /// If the message replaces an earlier one: how many messages of the branch come before that one.
    replaces_from: Option<usize>,
}

impl State {
    /// Decides on a user message. `same_key` holds the turn with its idempotency key, if another branch has one.
    pub fn admit(
        &self,
        submit: &Submit,
        same_key: &[Arc<Message>],
        context: &TurnContext,
        name_of: NameOf,
    ) -> Result<Admission, CommandError> {
        if let Some(last) = self.find_repeated(submit, same_key)? {
            return Ok(Admission::Repeat(last));
        }
        let may_queue_for_another_node = context.hands_over_at_shutdown && !self.is_idle();
        if context.is_shutting_down && !may_queue_for_another_node {
            return Err(CommandError::ShuttingDown);
        }

        let new = self.compose(submit, context, name_of)?;
        let turn = new.user_message.turn;
        // Only the new attachments that the message kept are stored. An image may have been left out for lack of room.
        let kept = &new.user_message.attached.items;
        let is_kept = |item: &&Attachment| kept.iter().any(|kept| kept.id == item.id);
        let attachments = submit.attached.items.iter().filter(is_kept).cloned().collect();
        let change =
            if self.is_idle() { self.start(new, context) } else { self.enqueue(new, submit.when_busy)? };
        Ok(Admission::New(turn, Box::new(Change { attachments, ..change })))
    }

    /// Returns the record and the request builder that `submit` would have if it started now.
    pub fn preview(
        &self,
        submit: &Submit,
        context: &TurnContext,
        name_of: NameOf,
    ) -> Result<(Conversation, Box<RequestBuilder>), CommandError> {
        let new = self.compose(submit, context, name_of)?;
        let (record, start) = self.plan_start(new, context);
        Ok((record, start.request_builder))
    }

    /// Returns the change that starts the first queued turn. There is none while the server is stopping.
    pub fn start_queued(&self, context: &TurnContext) -> Option<Change> {
        if context.is_shutting_down {
            return None;
        }
        let user_message = Message::clone(self.queue.front()?);
        Some(
            self.start(
                NewTurn { record: self.conversation.clone(), user_message, replaces_from: None },
                context,
            ),
        )
    }

    /// Returns the change that cancels `turn`, if it is queued.
    pub fn withdraw(&self, turn: TurnId) -> Option<Change> {
        let queued = self.queue.iter().find(|message| message.turn == turn)?;
        Some(self.withdraw_message(queued))
    }

    /// Returns the change that cancels the first queued turn of `author`, if there is one.
    pub fn withdraw_first_of(&self, author: &UserId) -> Option<Change> {
        let queued = self.queue.iter().find(|message| message.author == *author)?;
        Some(self.withdraw_message(queued))
    }

    fn withdraw_message(&self, queued: &Message) -> Change {
        let mut record = self.conversation.clone();
        let (user_message, answer) = put_at_head(&mut record, queued.clone(), Status::Cancelled);
        let answer = Arc::new(Message { status: Status::Cancelled, ..answer });
        Change::new(record, ChangeKind::Withdraw { user_message, answer })
    }

    /// Returns the last message of the turn that `submit` repeats, by its idempotency key or its turn id.
    fn find_repeated(
        &self,
        submit: &Submit,
        same_key: &[Arc<Message>],
    ) -> Result<Option<Arc<Message>>, CommandError> {
        let known = || same_key.iter().chain(self.messages());
        if let Some(key) = &submit.idempotency_key
            && let Some(original) = known().rfind(|message| message.idempotency_key.as_ref() == Some(key))
        {
            if !is_same_message(submit, original) {
                return Err(CommandError::KeyReused);
            }
            return Ok(known().rfind(|message| message.turn == original.turn).cloned());
        }
        Ok(submit.turn.and_then(|turn| self.last_message_of(turn)))
    }

    /// Builds the user message, with the attachments that waited for it or that the replaced message had.
    fn compose(
        &self,
        submit: &Submit,
        context: &TurnContext,
        name_of: NameOf,
    ) -> Result<NewTurn, CommandError> {
        let replaces_from = submit.replaces.map(|message| self.start_of_turn(message)).transpose()?;
        let replaced = replaces_from.map(|index| &self.branch[index]);
        let replaced_of_another = replaced.filter(|old| old.author != submit.author);
        if replaced_of_another.is_some() && !context.allows_self_approval {
            return Err(CommandError::NotYours);
        }

        let text = submit.text.clone().or_else(|| Some(replaced?.joined_text().into()));
        let mut user_message = Message::from_user(submit.author.clone(), text.unwrap_or_default());
        if let Some(turn) = submit.turn {
            user_message.turn = turn;
        }
        user_message.idempotency_key = submit.idempotency_key.clone();
        user_message.author_name = match replaced_of_another {
            // A regenerated message still has the words of whoever wrote it.
            Some(old) if submit.text.is_none() => name_of(&old.author).or(old.author_name.clone()),
            _ if self.conversation.shared => name_of(&submit.author),
            _ => None,
        };

        let mut record = self.conversation.clone();
        // `backfill` asks that an agent be sent a transcript of the earlier turns that its session lacks.
        record.backfill |= submit.backfill;
        let attached_earlier = match replaced {
            Some(old) => {
                record.add_version(old.id, user_message.id);
                record.head = old.parent;
                old.attached.clone()
            }
            None => {
                let mut waiting = std::mem::take(&mut record.attached);
                // A thread begins with a quote from the answer that it is about, as an attachment. If no earlier
                // turn has sent that quote, this message carries it first.
                waiting.items.splice(..0, turn::unsent_quote(&self.branch));
                waiting
            }
        };
        // If there are too many images, those that come with this message are kept.
        let prefers_new_images = true;
        user_message.attached =
            turn::merge_attachments(attached_earlier, submit.attached.clone(), prefers_new_images);
        // This flags each attached web page whose URL was last attached with other content.
        turn::mark_changed_pages(&mut user_message.attached, self.history_before(replaces_from));
        if !user_message.has_words() && user_message.attached.items.is_empty() {
            return Err(CommandError::Empty(user_message.attached.explanations().join(" ")));
        }
        Ok(NewTurn { record, user_message, replaces_from })
    }

    /// Returns the index in the branch of the user message whose turn has `message`.
    fn start_of_turn(&self, message: MessageId) -> Result<usize, CommandError> {
        let index =
            self.branch.iter().rposition(|other| other.id == message).ok_or(CommandError::NotOnBranch)?;
        match self.branch[index].role {
            Role::User => Ok(index),
            Role::Assistant => Ok(index - 1),
        }
    }

    /// Returns the messages that a new turn follows.
    fn history_before(&self, replaces_from: Option<usize>) -> &[Arc<Message>] {
        &self.branch[..replaces_from.unwrap_or(self.branch.len())]
    }

    /// Returns the change that queues a message. The lowest `place` starts first.
    fn enqueue(&self, new: NewTurn, when_busy: WhenBusy) -> Result<Change, CommandError> {
        let NewTurn { record, mut user_message, replaces_from } = new;
        if replaces_from.is_some() {
            return Err(CommandError::NotIdle);
        }
        let place_of = |queued: Option<&Arc<Message>>| queued.and_then(|message| message.place).unwrap_or(0);
        user_message.place = match when_busy {
            WhenBusy::Reject => return Err(CommandError::Busy),
            WhenBusy::Queue => Some(place_of(self.queue.back()) + 1),
            WhenBusy::Interrupt => Some(place_of(self.queue.front()) - 1),
        };
        let size_of = |message: &Message| message.text_len() + message.attached.size();
        let queued_size: usize = self.queue.iter().map(|message| size_of(message)).sum();
        if self.queue.len() >= MAX_QUEUED || queued_size + size_of(&user_message) > MAX_QUEUED_SIZE {
            return Err(CommandError::QueueFull);
        }
        Ok(Change::new(record, ChangeKind::Queue { user_message: user_message.into() }))
    }

    fn start(&self, new: NewTurn, context: &TurnContext) -> Change {
        let (record, start) = self.plan_start(new, context);
        Change::new(record, ChangeKind::Start(start))
    }

    /// Returns the conversation's record as it will be once the turn has started, and the turn's start.
    fn plan_start(&self, new: NewTurn, context: &TurnContext) -> (Conversation, TurnStart) {
        let NewTurn { mut record, user_message, replaces_from } = new;
        let history = self.history_before(replaces_from);
        let capabilities = context.capabilities;
        let mut notices = Vec::new();
        // An agent cannot forget a turn, so a branch without the agent's latest turn needs a new session.
        if capabilities.is_agent && lacks_latest_turn_of_session(&record, history) {
            record.leave_session();
            // An agent that `holds_transcript` keeps the history in its session, and is not sent it with each turn.
            if capabilities.holds_transcript && !record.backfill && !history.is_empty() {
                notices.push(NEW_SESSION.to_owned());
            }
        }
        let (user_message, mut answer) = put_at_head(&mut record, user_message, Status::Done);
        let request_builder = Box::new(RequestBuilder::new(
            &record,
            &context.prompt,
            capabilities,
            history,
            user_message.clone(),
        ));
        answer.backfilled = request_builder.carries_backfill();
        notices.extend(request_builder.notices());
        (record, TurnStart { user_message, answer: answer.into(), request_builder, replaces_from, notices })
    }
}

/// Returns whether `submit` could be the command that made `original`.
fn is_same_message(submit: &Submit, original: &Message) -> bool {
    // The original may have more attachments, which waited for it. It may also have had no room for an image.
    // `digest` is a hash of the content, and `left_out` counts the images that the message could not keep.
    let was_attached = |item: &Attachment| {
        original.attached.items.iter().any(|old| old.digest == item.digest)
            || (item.is_image() && !original.attached.left_out.is_empty())
    };
    submit.author == original.author
        && submit.text.as_deref().is_none_or(|text| text == original.joined_text())
        && submit.attached.items.iter().all(was_attached)
}

/// Returns whether the session with the conversation's provider has had a turn that `history` does not have.
fn lacks_latest_turn_of_session(record: &Conversation, history: &[Arc<Message>]) -> bool {
    let latest_turn = record.sessions.get(&record.provider).and_then(|session| session.last_turn);
    latest_turn.is_some_and(|turn| !history.iter().rev().any(|message| message.turn == turn))
}

/// Puts `user_message` and a new, empty answer at the end of the current branch. Returns the two.
fn put_at_head(record: &mut Conversation, user_message: Message, status: Status) -> (Arc<Message>, Message) {
    let answer = user_message.answer(record.provider.clone(), record.model.clone());
    let user_message = Message { parent: record.head, status, place: None, ..user_message };
    // A conversation with no title takes one from the message's text, or else from an attachment's title.
    record.title_from(user_message.heading());
    record.head = Some(answer.id);
    record.updated_at = answer.id.created_at();
    (Arc::new(user_message), answer)
}
