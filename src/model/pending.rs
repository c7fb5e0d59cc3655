//! Cards, which are the approvals and questions that wait for a person; how they were settled; and grants.
//!
//! Some names here are fixed by the stored JSON and the API, and differ from the project's terms. An `ask` is a
//! card's content, a `request` is the card itself, a `clarification` is a question, and an `answer` is a person's
//! reply to a question.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CardContent, CardSubject, Choice, ConversationId, Field, GrantId, PendingId, TurnId, UserId};

/// The stored record of a card. [`Card`] is the form that clients see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub id: PendingId,
    pub conversation: ConversationId,
    /// If `conversation` is a thread, the conversation that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ConversationId>,
    /// The conversation's owner.
    pub owner: UserId,
    pub turn: TurnId,
    /// The person whose message led to the card.
    pub author: UserId,
    pub provider: Arc<str>,
    /// The card's content: the approval or question as the agent put it.
    pub ask: CardContent,
}

impl Pending {
    /// When the card expires, in milliseconds since 1970.
    pub fn deadline(&self) -> u64 {
        let timeout = u64::try_from(self.ask.timeout.as_millis()).unwrap_or(u64::MAX);
        self.id.created_at().saturating_add(timeout)
    }

    /// Whether this is a question that stays open after its turn has ended. Its reply starts a new turn.
    pub fn outlives_turn(&self) -> bool {
        matches!(self.ask.subject, CardSubject::Clarification { outlives_turn: true, .. })
    }

    /// Whether a person may make `choice`.
    ///
    /// An approval offers each choice up to its `widest`. The choices above `Once` make a grant, so they also need
    /// an exact command. The only choice for a question is to decline it.
    pub fn offers(&self, choice: Choice) -> bool {
        match &self.ask.subject {
            CardSubject::Approval { command: Some(_), widest, .. } => choice <= *widest,
            CardSubject::Approval { command: None, widest, .. } => choice <= Choice::Once.min(*widest),
            CardSubject::Clarification { .. } => choice == Choice::Deny,
        }
    }
}

/// An approval or a question that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Card {
    pub id: PendingId,
    pub conversation: ConversationId,
    /// If `conversation` is a thread, the conversation that it belongs to.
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
    /// For a question that asks several things at once, each of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Field>,
    /// For an approval, the tool that the agent wants to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The folder in which an approved command would run, if the agent says. `text` names it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// When the card expires and is denied, in milliseconds since 1970.
    pub deadline: u64,
}

/// A `clarification` is a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CardKind {
    Approval,
    Clarification,
}

impl From<&Pending> for Card {
    fn from(pending: &Pending) -> Self {
        let Pending { id, conversation, parent, turn, author, provider, ask, .. } = pending.clone();
        // Start with the fields that both kinds share. The `match` below sets the rest, and an approval's `kind`.
        let mut card = Self {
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
                card.kind = CardKind::Approval;
                card.tool = Some(tool);
                card.folder = folder;
                for choice in [Choice::Once, Choice::Session, Choice::Always, Choice::Deny] {
                    if pending.offers(choice) {
                        card.choices.push(choice.as_str().into());
                    }
                }
            }
            CardSubject::Clarification { mut fields, .. } if fields.len() == 1 => {
                card.choices = fields.remove(0).choices;
            }
            CardSubject::Clarification { fields, .. } => card.fields = fields,
        }
        card
    }
}

/// How a card ended: with one of the choices for an approval, or in one of three other ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    // Allowed this one time, with no grant.
    Once,
    // Allowed, under a grant for this conversation. The name does not refer to an agent's session.
    Session,
    // Allowed, under a grant for all conversations with this provider.
    Always,
    // An approval was denied, or a question was declined.
    Deny,
    /// A person replied to a question.
    Answered,
    /// Nobody decided in time, so the card was denied.
    Expired,
    /// The turn ended, the server restarted, or the card was settled in the agent's own interface.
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
    /// The outcome in words that complete the sentence "the card was ...".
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

/// The record of how one card ended. It outlives its conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// The card that was settled.
    pub request: Pending,
    pub outcome: Settlement,
    /// Who decided, or whose grant did. `None` if a rule decided, or nobody did.
    pub by: Option<UserId>,
    /// In milliseconds since 1970.
    pub at: u64,
    /// The grant that decided in a person's place.
    pub grant: Option<GrantId>,
    /// The pattern of the approval policy that decided in a person's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The person's reply as text, if the card was a question.
    pub answer: Option<String>,
}

/// A standing permission for one exact command in one folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub id: GrantId,
    /// The person who gave the grant.
    pub user: UserId,
    pub provider: Arc<str>,
    /// The one conversation that the grant holds in. If null, it holds in all.
    pub conversation: Option<ConversationId>,
    /// The person whose messages the grant covers.
    pub author: UserId,
    pub tool: String,
    /// The command, or all the arguments of a tool that is not a shell.
    pub command: String,
    /// The one folder that the grant holds in. If null, it holds only where the agent names no folder.
    #[serde(default)]
    pub folder: Option<String>,
    pub created_at: u64,
}
