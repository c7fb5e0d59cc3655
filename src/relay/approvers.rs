//! Who may answer a request.

use std::sync::Arc;

use super::webhook::Webhook;
use crate::accounts::Accounts;
use crate::model::{Access, ApprovalPolicy, CardSubject, Pending, UserId};
use crate::notify::{Notifier, Topic};
use crate::providers::Providers;
use crate::store::Store;

/// Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum ApprovalRight {
    None,
    /// They see the conversation.
    Watch,
    Deny,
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
    /// Notifies everyone whose inbox can show `pending`.
    pub async fn notify_inboxes(&self, pending: &Pending) {
        let members = self.store.members(pending.conversation).await;
        let approvers = &self.policy(pending).approvers;
        for person in self.accounts.users.people() {
            // If the members cannot be read, anyone may be one.
            let is_member = members.as_ref().map_or(true, |all| all.iter().any(|one| one.user == person.id));
            if person.id == pending.owner || is_member || approvers.holds(&person) {
                self.notifier.notify(Topic::Inbox(person.id.clone()));
            }
        }
    }

    pub fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        self.providers
            .catalog
            .get(&pending.provider)
            .map(|provider| provider.approvals.clone())
            .unwrap_or_default()
    }

    /// For someone who has `access` to its conversation.
    pub fn right(&self, pending: &Pending, user: &UserId, access: Option<Access>) -> ApprovalRight {
        let (policy, Some(person)) = (self.policy(pending), self.accounts.users.person(user)) else {
            return ApprovalRight::None;
        };
        // Removing someone withdraws their requests. This covers any that a crash or a failure left waiting.
        if self.accounts.users.person(&pending.author).is_none() {
            return ApprovalRight::None;
        }
        let is_approval = matches!(pending.ask.subject, CardSubject::Approval { .. });
        let by_access = match access {
            None => ApprovalRight::None,
            Some(Access::Viewer | Access::Writer) => ApprovalRight::Watch,
            Some(_) if is_approval && !policy.approvers.0.is_empty() => ApprovalRight::Deny,
            Some(_) => ApprovalRight::Allow,
        };
        match if is_approval && policy.approvers.holds(&person) { ApprovalRight::Allow } else { by_access } {
            ApprovalRight::Allow if is_approval && !policy.self_approval && pending.author == *user => {
                ApprovalRight::Deny
            }
            say => say,
        }
    }
}
