//! Requests that wait for a person, how they were settled, and standing permissions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CardContent, CardSubject, Choice, ConversationId, Field, GrantId, PendingId, TurnId, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub id: PendingId,
    pub conversation: ConversationId,
    /// Set if that conversation is a thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ConversationId>,
    /// The conversation's owner.
    pub owner: UserId,
    pub turn: TurnId,
    /// Whose message led to it.
    pub author: UserId,
    pub provider: Arc<str>,
    pub ask: CardContent,
}

impl Pending {
    /// In milliseconds since 1970.
    pub fn deadline(&self) -> u64 {
        self.id.created_at().saturating_add(self.ask.timeout.as_millis().try_into().unwrap_or(u64::MAX))
    }

    pub fn outlives_turn(&self) -> bool {
        matches!(self.ask.subject, CardSubject::Clarification { outlives_turn: true, .. })
    }

    /// The decisions that are open to a person. A question can only be declined, or answered.
    pub fn offers(&self, choice: Choice) -> bool {
        match &self.ask.subject {
            CardSubject::Approval { command: Some(_), widest, .. } => choice <= *widest,
            CardSubject::Approval { command: None, widest, .. } => choice <= Choice::Once.min(*widest),
            CardSubject::Clarification { .. } => choice == Choice::Deny,
        }
    }
}

/// A pending request as clients see it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Card {
    pub id: PendingId,
    pub conversation: ConversationId,
    /// Set if that conversation is a thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ConversationId>,
    pub turn: TurnId,
    pub author: UserId,
    pub provider: Arc<str>,
    pub kind: CardKind,
    /// The whole command, diff or question.
    pub text: String,
    /// For an approval, the decisions on offer. For a single question, suggested answers.
    pub choices: Vec<String>,
    /// Where several things are asked at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The folder in which an approved command would run, if the agent says. `text` names it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// When it will be denied, in milliseconds since 1970.
    pub deadline: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CardKind {
    Approval,
    Clarification,
}

impl From<&Pending> for Card {
    fn from(pending: &Pending) -> Self {
        let Pending { id, conversation, parent, turn, author, provider, ask, .. } = pending.clone();
        let question = Self {
            id,
            conversation,
            parent,
            turn,
            author,
            provider,
            kind: CardKind::Clarification,
            text: ask.text,
            choices: Vec::new(),
            fields: Vec::new(),
            tool: None,
            folder: None,
            deadline: pending.deadline(),
        };
        match ask.subject {
            CardSubject::Approval { tool, folder, .. } => {
                let all = [Choice::Once, Choice::Session, Choice::Always, Choice::Deny].into_iter();
                let offered = all.filter(|&choice| pending.offers(choice));
                let choices = offered.map(|choice| choice.as_str().into()).collect();
                Self { kind: CardKind::Approval, tool: Some(tool), folder, choices, ..question }
            }
            CardSubject::Clarification { fields, .. } => match <[Field; 1]>::try_from(fields) {
                Ok([only]) => Self { choices: only.choices, ..question },
                Err(fields) => Self { fields, ..question },
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    Once,
    Session,
    Always,
    Deny,
    Answered,
    /// Nobody answered in time, so it was denied.
    Expired,
    /// The turn ended, the server restarted, or it was settled in the agent's own interface.
    Withdrawn,
}

impl From<Choice> for Settlement {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice::Deny => Self::Deny,
            Choice::Once => Self::Once,
            Choice::Session => Self::Session,
            Choice::Always => Self::Always,
        }
    }
}

impl Settlement {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Once => "allowed once",
            Self::Session => "allowed for this conversation",
            Self::Always => "allowed always",
            Self::Deny => "denied",
            Self::Answered => "answered",
            Self::Expired => "denied, since nobody answered in time",
            Self::Withdrawn => "withdrawn",
        }
    }
}

/// The record of how one request ended. It outlives its conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub request: Pending,
    pub outcome: Settlement,
    /// Who answered, or whose grant did. `None` if nobody did.
    pub by: Option<UserId>,
    pub at: u64,
    /// The grant that answered in a person's place.
    pub grant: Option<GrantId>,
    /// The operator's pattern that did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// What a question was answered with.
    pub answer: Option<String>,
}

/// A standing permission for one exact command in one folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub id: GrantId,
    /// Who gave it.
    pub user: UserId,
    pub provider: Arc<str>,
    /// Null if it holds in all of that user's conversations.
    pub conversation: Option<ConversationId>,
    /// Whose messages it covers.
    pub author: UserId,
    pub tool: String,
    /// The command, or all the arguments of a tool that is not a shell.
    pub command: String,
    /// The one folder that it holds in. If null, it holds only where the agent names no folder.
    #[serde(default)]
    pub folder: Option<String>,
    pub created_at: u64,
}
