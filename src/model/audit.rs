use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Decision, UserId, now};

/// One line of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub at: u64,
    /// Null for a request that a rule answered, or nobody did.
    pub by: Option<UserId>,
    pub act: Act,
    /// The id of the person, conversation or provider.
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    UserAdded,
    UserChanged,
    UserRemoved,
    TokenMade,
    TokenRevoked,
    /// An admin ended all of a person's tokens.
    TokensEnded,
    RecoveryLinkMade,
    /// A person signed in with a recovery link.
    Recovered,
    /// An admin erased the conversations of a person who had been removed.
    Erased,
    Shared,
    Unshared,
    Decided,
    /// An agent took a step that the approval policy covers, and did not ask first.
    Unasked,
    ProviderSet,
    ProviderRemoved,
}

impl AuditEntry {
    pub fn new(by: &UserId, act: Act, subject: impl ToString, detail: impl Into<String>) -> Self {
        Self { at: now(), by: Some(by.clone()), act, subject: subject.to_string(), detail: detail.into() }
    }

    /// `None` for a question, whose words belong to a private conversation and allow nothing.
    pub fn of_decision(Decision { request, outcome, by, at, grant, rule, .. }: &Decision) -> Option<Self> {
        let how = rule
            .as_ref()
            .map(|rule| format!(" by the rule {rule:?}"))
            .or(grant.map(|_| " by a grant".into()))
            .unwrap_or_default();
        let (author, provider) = (request.author.as_str(), &request.provider);
        let detail = format!("{}{how}, for {author} on {provider}: {}", outcome.describe(), request.ask.text);
        let entry = Self {
            at: *at,
            by: by.clone(),
            act: Act::Decided,
            subject: request.conversation.to_string(),
            detail,
        };
        matches!(request.ask.subject, super::CardSubject::Approval { .. }).then_some(entry)
    }
}
