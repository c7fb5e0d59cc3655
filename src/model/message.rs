//! A stored message, with its status and its token counts.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Attached, Channel, MessageId, Part, StepRecord, TurnError, TurnId, UserId};

/// One node of a conversation's tree. Each turn adds two: the user's and the answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub turn: TurnId,
    /// `None` for the first message, and for a queued one, which joins the tree when its turn starts.
    pub parent: Option<MessageId>,
    pub role: Role,
    /// Who wrote it, or for an answer, who asked.
    pub author: UserId,
    /// Set on a user's message in a shared conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author_name: Option<Arc<str>>,
    pub status: Status,
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// While queued: lower places start first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<i64>,
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Box<Choices>>,
    /// For an agent's answer: the session that its turn was sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// For an agent's answer: its turn carried the earlier ones that the session lacked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backfilled: bool,
}

/// The ways on that an answer offers. Each is a whole message, to be sent as the user's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Choices {
    pub question: String,
    pub choices: Vec<String>,
}

impl Message {
    /// A user's message that opens a new turn and has not started yet.
    pub fn question(author: UserId, text: Arc<str>) -> Self {
        let parts = vec![Part::Text { text }];
        Self { parts, ..Self::blank(TurnId::generate(), Role::User, author, Status::Queued) }
    }

    /// An empty answer to this message.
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

    /// Returns the first part of `channel` only. Use [`Message::joined`].
    pub fn part(&self, channel: Channel) -> Option<&Arc<str>> {
        self.parts.iter().find_map(|part| part.written(channel))
    }

    /// Returns the first text only. Use [`Message::joined_text`].
    pub fn text(&self) -> &str {
        self.part(Channel::Text).map_or("", |text| text)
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
    /// Whether the turn has yet to end.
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
    /// Among the output tokens, whether or not they were streamed. Only the load tester needs it.
    #[serde(skip)]
    pub reasoning_tokens: Option<u64>,
}

impl Usage {
    /// The usage of two requests together.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// Within one stream counts are running totals, so the later one wins.
    pub fn updated(self, later: Self) -> Self {
        self.combine(later, |_, later| later)
    }

    /// `None` if the provider reported nothing.
    pub fn known(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    fn combine(self, other: Self, both: fn(u64, u64) -> u64) -> Self {
        let field = |a: Option<u64>, b| a.into_iter().chain(b).reduce(both);
        Self {
            input_tokens: field(self.input_tokens, other.input_tokens),
            output_tokens: field(self.output_tokens, other.output_tokens),
            cached_tokens: field(self.cached_tokens, other.cached_tokens),
            reasoning_tokens: field(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}
