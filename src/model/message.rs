//! A stored message, with its status and its token counts.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Attached, Channel, MessageId, Part, StepRecord, TurnError, TurnId, UserId};

/// One message in a conversation's tree. Each turn adds two: the user message and the answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub turn: TurnId,
    /// `None` for the first message, and for a queued one, which joins the tree when its turn starts.
    pub parent: Option<MessageId>,
    pub role: Role,
    /// Who wrote the message. For an answer, who wrote the user message before it.
    pub author: UserId,
    /// The author's name at the time. Only a user message in a shared conversation has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author_name: Option<Arc<str>>,
    pub status: Status,
    /// The content, in order. A user message has one text.
    pub parts: Vec<Part>,
    /// The provider and the model that an answer came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Arc<str>>,
    /// Whether the answer was cut short, even after a second call that asked the model to continue it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// The client's key for a user message. Sending the same key again does not start a second turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The position of a queued message. Lower numbers start first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<i64>,
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
    /// The suggested replies that an answer ends with. They are not a card, and nothing waits for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Box<Choices>>,
    /// The id of the agent's session that this answer's turn was sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Whether this answer's turn also gave the agent the earlier turns that its session lacked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backfilled: bool,
}

/// A question that an answer ends with, and the replies that it offers. To pick one, send it as a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Choices {
    pub question: String,
    pub choices: Vec<String>,
}

impl Message {
    /// Creates the user message of a new turn that has not started yet.
    pub fn from_user(author: UserId, text: Arc<str>) -> Self {
        let parts = vec![Part::Text { text }];
        Self { parts, ..Self::blank(TurnId::generate(), Role::User, author, Status::Queued) }
    }

    /// Creates an empty answer to this user message.
    pub fn answer(&self, provider: Arc<str>, model: Arc<str>) -> Self {
        Self {
            parent: Some(self.id),
            provider: Some(provider),
            model: Some(model),
            ..Self::blank(self.turn, Role::Assistant, self.author.clone(), Status::Streaming)
        }
    }

    fn blank(turn: TurnId, role: Role, author: UserId, status: Status) -> Self {
        Self {
            id: MessageId::generate(),
            turn,
            parent: None,
            role,
            author,
            status,
            parts: Vec::new(),
            provider: None,
            model: None,
            truncated: false,
            usage: None,
            error: None,
            idempotency_key: None,
            place: None,
            author_name: None,
            attached: Attached::default(),
            choices: None,
            session: None,
            backfilled: false,
        }
    }

    /// Returns the message's texts or its reasonings, in order. Empty ones are left out.
    pub fn written(&self, channel: Channel) -> impl Iterator<Item = &Arc<str>> {
        self.parts.iter().filter_map(move |part| part.written(channel)).filter(|text| !text.is_empty())
    }

    /// Returns all texts or all reasonings as one, or `None` if there is none. A single one is not copied.
    pub fn joined(&self, channel: Channel) -> Option<Arc<str>> {
        let mut pieces = self.written(channel);
        let first = pieces.next()?;
        if pieces.next().is_none() {
            return Some(first.clone());
        }
        Some(self.concatenate(channel).into())
    }

    /// Returns all texts as one. A single one is not copied.
    pub fn joined_text(&self) -> Cow<'_, str> {
        let mut texts = self.written(Channel::Text);
        let first = texts.next().map_or("", |text| text);
        if texts.next().is_none() {
            return Cow::Borrowed(first);
        }
        Cow::Owned(self.concatenate(Channel::Text))
    }

    fn concatenate(&self, channel: Channel) -> String {
        self.written(channel).map(|text| &**text).collect()
    }

    /// Returns the length of [`Message::joined_text`] in bytes, without joining.
    pub fn text_len(&self) -> usize {
        self.written(Channel::Text).map(|text| text.len()).sum()
    }

    /// Returns whether the message has any text other than white space.
    pub fn has_words(&self) -> bool {
        self.written(Channel::Text).any(|text| !text.trim().is_empty())
    }

    /// Returns whether the model or agent produced anything. Notices come from the server, and do not count.
    pub fn has_output(&self) -> bool {
        self.parts.iter().any(|part| part.notice().is_none())
    }

    /// Returns the answer's steps, in order.
    pub fn steps(&self) -> impl Iterator<Item = &StepRecord> {
        self.parts.iter().filter_map(Part::tool)
    }

    /// Returns the size of the parts in bytes. The content of attachments is stored apart, and does not count.
    pub fn size(&self) -> usize {
        self.parts.iter().map(Part::size).sum()
    }

    /// Returns what to name a user message by: its text, or else the title of something attached to it.
    pub fn heading(&self) -> &str {
        let texts = self.written(Channel::Text).map(|text| &**text);
        let titles = self.attached.items.iter().map(|item| &*item.title);
        texts.chain(titles).find(|text| !text.trim().is_empty()).unwrap_or_default()
    }
}

/// Which side of the conversation wrote a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
}

/// How far a message has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Streaming,
    Done,
    Failed,
    Cancelled,
    /// The server stopped in the middle of the turn.
    Interrupted,
}

impl Status {
    /// Returns whether the turn has yet to end.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Streaming)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Streaming => "streaming",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
        }
    }
}

/// Token counts as the provider reported them. An absent count is unknown, not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// Includes the cached tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    /// How many of the output tokens were reasoning, streamed or not. Only the load tester needs this.
    #[serde(skip)]
    pub reasoning_tokens: Option<u64>,
}

impl Usage {
    /// Returns the usage of two requests together.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// Takes a later report from the same stream. Its counts are running totals, so they replace the earlier ones.
    pub fn updated(self, later: Self) -> Self {
        self.combine(later, |_, later| later)
    }

    /// Returns this usage, or `None` if the provider reported no count at all.
    pub fn known(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    /// Merges each count with `merge`. A count that only one side knows is kept.
    fn combine(self, other: Self, merge: fn(u64, u64) -> u64) -> Self {
        let merge_count = |own: Option<u64>, others: Option<u64>| match (own, others) {
            (Some(own), Some(others)) => Some(merge(own, others)),
            _ => own.or(others),
        };
        Self {
            input_tokens: merge_count(self.input_tokens, other.input_tokens),
            output_tokens: merge_count(self.output_tokens, other.output_tokens),
            cached_tokens: merge_count(self.cached_tokens, other.cached_tokens),
            reasoning_tokens: merge_count(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}
