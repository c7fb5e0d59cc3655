//! Connects the relay to conversations, inboxes and the webhook, through the directory.
//!
//! The directory owns the relay's address, so the relay holds the directory weakly. The directory is gone only
//! once the server has shut down.
//!
//! The relay calls these hooks. Each `pending` is the record of a card.

use std::sync::{Arc, Weak};

use futures_util::future::LocalBoxFuture;

use super::Directory;
use crate::actors::conversation::CardChanged;
use crate::actors::{CommandError, Submit};
use crate::model::{ApprovalPolicy, Pending, TurnId, UserId};
use crate::relay::{CardUpdate, ConversationHooks};
use crate::store::StoreError;

impl ConversationHooks for Weak<Directory> {
    fn notify<'a>(
        &'a self,
        pending: &'a Pending,
        event: CardUpdate,
    ) -> LocalBoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let Some(directory) = self.upgrade() else { return Ok(()) };
            let command = CardChanged(event.clone());
            // Other errors need no retry: a deleted conversation need not know, and a rebuilt one reads the store.
            if let Err(CommandError::Store(error)) =
                directory.ask(pending.conversation, &pending.owner, command).await
            {
                return Err(error);
            }
            match event {
                // `announce` notifies the webhook and the inboxes, which are people's lists of their open cards.
                CardUpdate::Opened(_) => directory.approvers.announce(pending).await,
                CardUpdate::Settled { .. } => directory.approvers.notify_inboxes(pending).await,
                // The card is not closed yet: its verdict is on its way to the agent, or could not be delivered.
                CardUpdate::Decided(_) | CardUpdate::Retracted(_) => {}
            }
            Ok(())
        })
    }

    fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        match self.upgrade() {
            Some(directory) => directory.approvers.policy(pending),
            None => Arc::default(),
        }
    }

    fn may_allow<'a>(&'a self, pending: &'a Pending, user: &'a UserId) -> LocalBoxFuture<'a, bool> {
        Box::pin(async move {
            let Some(directory) = self.upgrade() else { return false };
            directory.approvers.may_allow(pending, user).await
        })
    }

    fn send_message<'a>(
        &'a self,
        pending: &'a Pending,
        author: UserId,
        text: String,
    ) -> LocalBoxFuture<'a, Result<TurnId, String>> {
        Box::pin(async move {
            let directory = self.upgrade().ok_or_else(|| CommandError::ShuttingDown.to_string())?;
            // With this key, a reply that is sent twice starts only one turn.
            let idempotency_key = Some(format!("answer to {}", pending.id));
            let submit = Submit { idempotency_key, ..Submit::new(author, text.into()) };
            let submitted = directory.ask(pending.conversation, &pending.owner, submit).await;
            submitted.map_err(|error| error.to_string())
        })
    }

    fn count_panic(&self) {
        if let Some(directory) = self.upgrade() {
            directory.deps.activity.metrics.panics.inc();
        }
    }
}
