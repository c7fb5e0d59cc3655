//! Starting turns, and following a conversation's events.

use std::sync::Arc;

use super::error::ConversationError;
use super::handle::ConversationHandle;
use crate::actors::{Read, Submit};
use crate::fanout::Subscriber;
use crate::model::{Access, EventId, Message, MessageId, Role, Status, TurnId, WhenBusy};

/// The user message that asks for the rest of an answer.
const CONTINUE: &str = "Continue from exactly where you stopped.";

impl ConversationHandle {
    /// Sends a user message. It is stored by the time that this returns its turn.
    pub async fn submit(&self, submit: Submit) -> Result<TurnId, ConversationError> {
        self.require(Access::Writer)?;
        let has_subscriber = submit.subscriber.is_some();
        let turn = self.conversations.cluster.submit(self.conversation, &self.owner, submit).await?;
        if has_subscriber {
            self.check_not_evicted().await?;
        }
        Ok(turn)
    }

    /// Gives `subscriber` the events after `cursor`, or else a snapshot, and then every later event.
    pub async fn subscribe(
        &self,
        subscriber: &Arc<Subscriber>,
        cursor: Option<EventId>,
    ) -> Result<(), ConversationError> {
        self.conversations.cluster.subscribe(self.conversation, &self.owner, subscriber, cursor).await?;
        self.check_not_evicted().await
    }

    /// Builds the command that repeats the turn of `message`, or else the last turn, as a new version.
    pub async fn regeneration(&self, message: Option<MessageId>) -> Result<Submit, ConversationError> {
        self.require(Access::Writer)?;
        let replaced = match message {
            Some(message) => message,
            None => self.last_answer().await?.ok_or(ConversationError::NothingToRegenerate)?.id,
        };
        Ok(Submit {
            // With no text, the replaced message's own is sent again. So the `""` below is not used.
            text: None,
            replaces: Some(replaced),
            ..Submit::new(self.principal.user.clone(), "".into())
        })
    }

    /// Builds the command that asks for the rest of the last answer, which must have been cut short.
    pub async fn continuation(&self) -> Result<Submit, ConversationError> {
        self.require(Access::Writer)?;
        let answer = self.last_answer().await?.ok_or(ConversationError::NothingToContinue)?;
        let stopped_midway = answer.status != Status::Done && answer.text_len() > 0;
        // A `truncated` answer ended because the model ran out of room.
        if !answer.truncated && !stopped_midway {
            return Err(ConversationError::NothingToContinue);
        }
        Ok(Submit {
            when_busy: WhenBusy::Reject,
            ..Submit::new(self.principal.user.clone(), CONTINUE.into())
        })
    }

    /// The answer of the last turn that started. A user message that was withdrawn from the queue has
    /// the status `Cancelled`, and is skipped.
    async fn last_answer(&self) -> Result<Option<Arc<Message>>, ConversationError> {
        let messages = self.ask(Read).await?.messages;
        let last_turn = messages.array_windows().rfind(|[user_message, answer]| {
            answer.role == Role::Assistant && user_message.status == Status::Done
        });
        Ok(last_turn.map(|[_, answer]| answer.clone()))
    }

    /// Checks access once more, after a subscriber has been attached. Taking access away ends only the subscriptions
    /// that exist by then, so it misses one that is made between opening the conversation and attaching.
    async fn check_not_evicted(&self) -> Result<(), ConversationError> {
        self.current_role().await?;
        Ok(())
    }
}
