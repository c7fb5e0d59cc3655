//! What the relay needs of conversations and of the team.

use std::sync::{Arc, Weak};

use futures_util::future::LocalBoxFuture;

use super::Directory;
use crate::actors::conversation::Hear;
use crate::actors::{Refusal, Say, Submit};
use crate::model::{ApprovalPolicy, Pending, TurnId, UserId};
use crate::relay::{Conversations, News};
use crate::store::StoreError;

impl Conversations for Weak<Directory> {
    fn tell<'a>(&'a self, pending: &'a Pending, news: News) -> LocalBoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let Some(directory) = self.upgrade() else { return Ok(()) };
            let is_new = matches!(news, News::Opened(_));
            // A conversation that is gone need not know, and one that is rebuilt reads the store.
            if let Err(Refusal::Store(error)) =
                directory.ask(pending.conversation, &pending.owner, Hear(news)).await
            {
                return Err(error);
            }
            directory.services.ring_inboxes(pending).await;
            if let Some(webhook) = directory.services.webhook.clone().filter(|_| is_new) {
                actix::spawn(webhook.announce(pending.into()));
            }
            Ok(())
        })
    }

    fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        self.upgrade().map(|directory| directory.services.policy(pending)).unwrap_or_default()
    }

    fn may_allow<'a>(&'a self, pending: &'a Pending, user: &'a UserId) -> LocalBoxFuture<'a, bool> {
        Box::pin(async move {
            let Some(services) = self.upgrade().map(|directory| directory.services.clone()) else {
                return false;
            };
            let access = services.store.access(pending.conversation, &pending.owner, user).await;
            access.is_ok_and(|access| services.say(pending, user, access) == Say::Allow)
        })
    }

    fn send<'a>(
        &'a self,
        pending: &'a Pending,
        author: UserId,
        text: String,
    ) -> LocalBoxFuture<'a, Result<TurnId, String>> {
        Box::pin(async move {
            let directory = self.upgrade().ok_or_else(|| Refusal::ShuttingDown.to_string())?;
            let idempotency_key = Some(format!("answer to {}", pending.id));
            let submit = Submit { idempotency_key, ..Submit::new(author, text.into()) };
            directory
                .ask(pending.conversation, &pending.owner, submit)
                .await
                .map_err(|refusal| refusal.to_string())
        })
    }
}
