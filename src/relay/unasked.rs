//! Records the steps that an agent took without asking, although its approval policy required a card.

use std::sync::Arc;

use crate::model::{ApprovalPolicy, AuditAction, AuditEntry, ConversationId, UnaskedStep, UserId, now};
use crate::store::{Store, Write};

/// What one call to an agent needs to check its steps against the policy, and to record a step that breaks it.
/// It holds nothing of the conversation's actor, since the turn may be cancelled or the conversation deleted
/// meanwhile.
pub struct StepAudit {
    pub store: Store,
    pub policy: Arc<ApprovalPolicy>,
    pub provider: Arc<str>,
    pub conversation: ConversationId,
    /// The person whose message started the call.
    pub author: UserId,
}

impl StepAudit {
    /// Logs `step`, and queues its audit entry at once. The future is ready when that write has ended.
    pub fn record(&self, step: &UnaskedStep) -> impl Future<Output = ()> + use<> {
        let Self { provider, conversation, author, .. } = self;
        // Below, `step.pattern` is the pattern of the rule that required a card.
        let author = author.as_str();
        tracing::warn!(
            %provider, %conversation, author, rule = step.pattern,
            "the agent took a step without asking. Check how it is set up to ask; the audit log has the step"
        );
        let stored = self.store.write(Write::default().audit(&AuditEntry {
            at: now(),
            // No person acted: the agent did.
            by: None,
            act: AuditAction::Unasked,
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
