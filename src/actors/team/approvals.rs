//! Who may answer a request.

use std::sync::Arc;

use crate::actors::Services;
use crate::model::{Access, ApprovalPolicy, Pending, Subject, UserId};

/// Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Say {
    None,
    /// They see the conversation.
    Watch,
    Deny,
    Allow,
}

impl Services {
    pub fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        self.catalog.get(&pending.provider).map(|provider| provider.approvals.clone()).unwrap_or_default()
    }

    /// For someone who has `access` to its conversation.
    pub fn say(&self, pending: &Pending, user: &UserId, access: Option<Access>) -> Say {
        let (policy, Some(person)) = (self.policy(pending), self.roster.person(user)) else {
            return Say::None;
        };
        // Removing someone withdraws their requests. This covers any that a crash or a failure left waiting.
        if self.roster.person(&pending.author).is_none() {
            return Say::None;
        }
        let is_approval = matches!(pending.ask.subject, Subject::Approval { .. });
        let by_access = match access {
            None => Say::None,
            Some(Access::Viewer | Access::Writer) => Say::Watch,
            Some(_) if is_approval && !policy.approvers.0.is_empty() => Say::Deny,
            Some(_) => Say::Allow,
        };
        match if is_approval && policy.approvers.holds(&person) { Say::Allow } else { by_access } {
            Say::Allow if is_approval && !policy.self_approval && pending.author == *user => Say::Deny,
            say => say,
        }
    }
}
