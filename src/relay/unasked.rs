//! The record of steps that an agent took without asking.

use std::sync::Arc;

use crate::model::{Act, ApprovalPolicy, AuditEntry, ConversationId, UnaskedStep, UserId, now};
use crate::store::{Store, Write};

/// What one call to an agent needs in order to watch its steps and record a breach. It does not depend on
/// the conversation, which may be cancelled or deleted meanwhile.
pub struct StepAudit {
    pub store: Store,
    pub policy: Arc<ApprovalPolicy>,
    pub provider: Arc<str>,
    pub conversation: ConversationId,
    pub author: UserId,
}

impl StepAudit {
    pub fn record(&self, step: &UnaskedStep) -> impl Future<Output = ()> + use<> {
        let Self { provider, conversation, author, .. } = self;
        let author = author.as_str();
        tracing::warn!(
            %provider, %conversation, author, rule = step.pattern,
            "the agent took a step without asking. Check how it is set up to ask; the audit log has the step"
        );
        let stored = self.store.write(Write::default().audit(&AuditEntry {
            at: now(),
            by: None,
            act: Act::Unasked,
            subject: provider.to_string(),
            detail: format!("For {author} in conversation {conversation}, {provider} {step}"),
        }));
        async {
            if let Err(error) = stored.await {
                tracing::error!(%error, "a step taken without asking could not be added to the audit log");
            }
        }
    }
}
