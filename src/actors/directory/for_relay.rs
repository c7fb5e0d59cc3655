//! What the relay needs of conversations and of the team.

use std::sync::{Arc, Weak};

use futures_util::future::LocalBoxFuture;

use super::Directory;
use crate::actors::conversation::PendingChanged;
use crate::actors::{CommandError, Submit};
use crate::model::{ApprovalPolicy, Pending, TurnId, UserId};
use crate::relay::{ApprovalRight, Conversations, PendingEvent};
use crate::store::StoreError;

impl Conversations for Weak<Directory> {
    fn tell<'a>(
        &'a self,
        pending: &'a Pending,
        news: PendingEvent,
    ) -> LocalBoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let Some(directory) = self.upgrade() else { return Ok(()) };
            let is_new = matches!(news, PendingEvent::Opened(_));
            // A conversation that is gone need not know, and one that is rebuilt reads the store.
            if let Err(CommandError::Store(error)) =
                directory.ask(pending.conversation, &pending.owner, PendingChanged(news)).await
            {
                return Err(error);
            }
            directory.approvers.notify_inboxes(pending).await;
            if let Some(webhook) = directory.approvers.webhook.clone().filter(|_| is_new) {
                actix::spawn(webhook.announce(pending.into()));
            }
            Ok(())
        })
    }

    fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        self.upgrade().map(|directory| directory.approvers.policy(pending)).unwrap_or_default()
    }

    fn may_allow<'a>(&'a self, pending: &'a Pending, user: &'a UserId) -> LocalBoxFuture<'a, bool> {
        Box::pin(async move {
            let Some(approvers) = self.upgrade().map(|directory| directory.approvers.clone()) else {
                return false;
            };
            let access = approvers.store.access(pending.conversation, &pending.owner, user).await;
            access.is_ok_and(|access| approvers.right(pending, user, access) == ApprovalRight::Allow)
        })
    }

    fn send<'a>(
        &'a self,
        pending: &'a Pending,
        author: UserId,
        text: String,
    ) -> LocalBoxFuture<'a, Result<TurnId, String>> {
        Box::pin(async move {
            let directory = self.upgrade().ok_or_else(|| CommandError::ShuttingDown.to_string())?;
            let idempotency_key = Some(format!("answer to {}", pending.id));
            let submit = Submit { idempotency_key, ..Submit::new(author, text.into()) };
            directory
                .ask(pending.conversation, &pending.owner, submit)
                .await
                .map_err(|refusal| refusal.to_string())
        })
    }
}
