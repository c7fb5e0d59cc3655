//! Who may settle a card, and telling those people about it.
//!
//! A person's right over a card comes from their access to its conversation, which the store decides, and from
//! the approval policy of the provider that asked.
//!
//! A person's *inbox* is their list of the open cards that wait for them, from all conversations.

use std::sync::Arc;

use super::webhook;
use crate::accounts::Accounts;
use crate::config::Webhook;
use crate::model::{Access, ApprovalPolicy, CardSubject, Pending, UserId};
use crate::notify::{Notifier, Topic};
use crate::providers::Providers;
use crate::store::{Store, StoreError};

/// What a person may do with a card. Each right includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum ApprovalRight {
    /// The person may not know that the card exists.
    None,
    /// The person sees the card in its conversation, but cannot settle it.
    Watch,
    /// The person may deny the approval, but not allow it.
    Deny,
    /// The person may give any decision or reply that the card offers.
    Allow,
}

/// Decides who may settle a card, and tells those people about it.
pub struct Approvers {
    pub store: Store,
    pub accounts: Arc<Accounts>,
    pub providers: Arc<Providers>,
    pub notifier: Arc<Notifier>,
    pub webhook: Option<Webhook>,
}

impl Approvers {
    /// Tells inboxes and the webhook that a card has opened.
    pub async fn announce(&self, pending: &Pending) {
        self.notify_inboxes(pending).await;
        if let Some(webhook) = self.webhook.clone() {
            actix::spawn(webhook::announce(webhook, pending.into()));
        }
    }

    /// Notifies everyone whose inbox can show `pending`.
    pub async fn notify_inboxes(&self, pending: &Pending) {
        let with_access = self.store.people_with_access(pending.conversation, &pending.owner).await;
        let policy = self.policy(pending);
        for person in self.accounts.users.people() {
            let may_have_access = match &with_access {
                Ok(people) => people.contains(&person.id),
                // A notification carries no content, so one too many does no harm.
                Err(_) => true,
            };
            // The policy can name approvers, who need no access to the conversation.
            if may_have_access || policy.approvers.selects(&person) {
                self.notifier.notify(Topic::Inbox(person.id.clone()));
            }
        }
    }

    /// The policy of the card's provider, or the default policy if that provider is no longer configured.
    pub fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        match self.providers.catalog.get(&pending.provider) {
            Ok(provider) => provider.approvals.clone(),
            Err(_) => Arc::default(),
        }
    }

    /// What `user` may do with one card.
    pub async fn right_to(&self, pending: &Pending, user: &UserId) -> Result<ApprovalRight, StoreError> {
        let access = self.store.access(pending.conversation, &pending.owner, user).await?;
        Ok(self.right(pending, user, access))
    }

    /// What `user` may do with each of `cards`, in the same order. It takes at most one query.
    pub async fn rights_to(
        &self,
        cards: &[Arc<Pending>],
        user: &UserId,
    ) -> Result<Vec<ApprovalRight>, StoreError> {
        let conversations: Vec<_> =
            cards.iter().map(|pending| (pending.conversation, &pending.owner)).collect();
        let access = self.store.access_to_each(&conversations, user).await?;
        let right =
            |pending: &Arc<Pending>| self.right(pending, user, access.get(&pending.conversation).copied());
        Ok(cards.iter().map(right).collect())
    }

    /// Whether `user` may allow the card. If the store cannot say, they may not.
    pub async fn may_allow(&self, pending: &Pending, user: &UserId) -> bool {
        matches!(self.right_to(pending, user).await, Ok(ApprovalRight::Allow))
    }

    /// What `user` may do with a card, given their `access` to its conversation.
    fn right(&self, pending: &Pending, user: &UserId, access: Option<Access>) -> ApprovalRight {
        let Some(person) = self.accounts.users.person(user) else { return ApprovalRight::None };
        // Removing a person withdraws their cards. This covers any card that a crash or a failure left open.
        if self.accounts.users.person(&pending.author).is_none() {
            return ApprovalRight::None;
        }
        let by_access = match access {
            None => ApprovalRight::None,
            Some(Access::Viewer | Access::Writer) => ApprovalRight::Watch,
            Some(Access::Approver | Access::Owner) => ApprovalRight::Allow,
        };
        // The policy is about approvals, and has no say in who replies to a question.
        // `ask` is the card's content.
        if !matches!(pending.ask.subject, CardSubject::Approval { .. }) {
            return by_access;
        }
        let policy = self.policy(pending);
        let is_named_approver = policy.approvers.selects(&person);
        if !is_named_approver && by_access != ApprovalRight::Allow {
            return by_access;
        }
        let policy_names_approvers = !policy.approvers.0.is_empty();
        let is_left_to_others = policy_names_approvers && !is_named_approver;
        // `self_approval` is whether people may allow what their own message has led to.
        let is_barred_self_approval = !policy.self_approval && pending.author == *user;
        if is_left_to_others || is_barred_self_approval { ApprovalRight::Deny } else { ApprovalRight::Allow }
    }
}
