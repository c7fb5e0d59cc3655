//! Conversations and messages as clients see them.
//!
//! A *page* is one batch of a conversation's messages, and a *detail thread* is the API's name for a thread.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Attached, Attachment, Card, Channel, Choices, Conversation, ConversationId, Message, MessageId,
    NoticeView, Part, PartView, Pending, Role, Status, StepRecord, StepView, Thinking, TurnError, TurnId,
    Usage, UserId,
};

/// One read of a conversation returns whole turns, until it has this many messages or [`PAGE_BYTES`].
pub const PAGE_SIZE: usize = 200;
/// The size at which a page of messages is full.
pub const PAGE_BYTES: usize = 4 << 20;
/// The tags around reasoning that is shown inline.
pub const THINKING_OPEN: &str = "<thinking>";
pub const THINKING_CLOSE: &str = "</thinking>";

/// A conversation without its messages.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub id: ConversationId,
    pub owner: UserId,
    // The owner's own identifier for the conversation, such as a browser tab's id.
    pub key: Option<Arc<str>>,
    /// Empty until the first message or a rename.
    pub title: Arc<str>,
    pub provider: Arc<str>,
    pub model: Arc<str>,
    // Whether the model's reasoning is shown apart from the answer or inside it.
    pub thinking: Thinking,
    // Text for the system prompt of this one conversation.
    pub instructions: Option<Arc<str>>,
    /// The conversation that this one is a detail thread of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ConversationId>,
    /// The answer in `parent` that this detail thread is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<MessageId>,
    /// Milliseconds since 1970, as are all times.
    pub created_at: u64,
    pub updated_at: u64,
}

impl From<&Conversation> for Summary {
    fn from(conversation: &Conversation) -> Self {
        Self {
            id: conversation.id,
            owner: conversation.owner.clone(),
            key: conversation.key.clone(),
            title: conversation.title.clone().unwrap_or_default(),
            provider: conversation.provider.clone(),
            model: conversation.model.clone(),
            thinking: conversation.thinking,
            instructions: conversation.instructions.clone(),
            parent: conversation.parent,
            about: conversation.about,
            created_at: conversation.id.created_at(),
            updated_at: conversation.updated_at,
        }
    }
}

/// The descriptions of some attachments. The content of each is read from its own route.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct AttachedView {
    // The attachments that are text: everything but images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<Attachment>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Attachment>,
    /// A sentence for each reason why images were left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

impl From<&Attached> for AttachedView {
    fn from(attached: &Attached) -> Self {
        let (images, context) = attached.items.iter().cloned().partition(Attachment::is_image);
        Self { context, images, left_out: attached.explanations() }
    }
}

/// A conversation with one page of its messages.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConversationView<'a> {
    #[serde(flatten)]
    pub summary: Summary,
    /// Oldest first. Queued messages come last.
    pub messages: Vec<MessageView<'a>>,
    /// Pass this as `before` to get the page before this one. Null on the oldest page.
    pub earlier: Option<MessageId>,
    /// Null for an LLM, and before an agent's first turn.
    pub agent_session: Option<SessionView>,
    /// The cards that wait for a person, oldest first.
    pub pending: Vec<Card>,
    /// The attachments that wait for the next message.
    pub attached: AttachedView,
}

/// An agent's own session for a conversation.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionView {
    pub id: String,
    /// The shell command that opens the session in the agent's own interface, on the agent's machine.
    pub resume: Option<String>,
}

impl<'a> ConversationView<'a> {
    pub fn new(conversation: &Conversation, messages: &'a [Arc<Message>], pending: &[Arc<Pending>]) -> Self {
        let session = conversation.sessions.get(&conversation.provider).cloned();
        Self {
            summary: conversation.into(),
            messages: messages.iter().map(|message| MessageView::new(message, conversation)).collect(),
            // Only the conversation's first message has no parent, so a parent means that there is an earlier page.
            earlier: messages.first().filter(|oldest| oldest.parent.is_some()).map(|oldest| oldest.id),
            agent_session: session.map(|session| SessionView { id: session.id, resume: session.resume }),
            pending: pending.iter().map(|pending| Card::from(&**pending)).collect(),
            attached: (&conversation.attached).into(),
        }
    }
}

/// A user's message or an answer.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct MessageView<'a> {
    pub id: MessageId,
    pub turn: TurnId,
    pub parent: Option<MessageId>,
    pub role: Role,
    pub author: UserId,
    /// The author's name. Only a user's message in a shared conversation has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author_name: Option<Arc<str>>,
    pub status: Status,
    /// All of the message's texts, joined.
    pub text: Cow<'a, str>,
    /// All of the answer's reasonings, joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<StepView>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<NoticeView>,
    /// The answer in the order in which it was written. Absent if it is at most a reasoning followed by a text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<PartView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Arc<str>>,
    /// Whether the answer is cut short, even after one continuation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    // A continuation is a second call, which asks the model to go on where it stopped.
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    #[serde(flatten)]
    pub attached: AttachedView,
    #[serde(skip_serializing_if = "Option::is_none")]
    // The suggested replies that the answer ends with. They are not a card.
    pub choices: Option<Box<Choices>>,
    /// Every version of a user's message that was edited or regenerated, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub versions: Option<Vec<MessageId>>,
    pub created_at: u64,
}

impl<'a> MessageView<'a> {
    /// Creates the view for pages and events, in which long results of steps are cut.
    pub fn new(message: &'a Message, conversation: &Conversation) -> Self {
        Self::with_steps(message, conversation, StepView::new)
    }

    /// Creates the view for exports, in which nothing is cut.
    pub fn whole(message: &'a Message, conversation: &Conversation) -> Self {
        Self::with_steps(message, conversation, StepView::whole)
    }

    fn with_steps(
        message: &'a Message,
        conversation: &Conversation,
        step_view: fn(&StepRecord) -> StepView,
    ) -> Self {
        let mut text = message.joined_text();
        let mut reasoning = message.joined(Channel::Reasoning);
        // With inline thinking, the reasoning moves out of its own field and to the start of the text.
        if let Some(inline) = reasoning.take_if(|_| conversation.thinking == Thinking::Inline) {
            // While the model still thinks the block stays open, so that later deltas extend it.
            let close = if message.status.is_open() && text.is_empty() { "" } else { THINKING_CLOSE };
            text = [THINKING_OPEN, &inline, close, &text].concat().into();
        }
        let notices = message.parts.iter().filter_map(Part::notice);
        Self {
            id: message.id,
            turn: message.turn,
            parent: message.parent,
            role: message.role,
            author: message.author.clone(),
            author_name: message.author_name.clone(),
            status: message.status,
            text,
            reasoning,
            tools: message.steps().map(step_view).collect(),
            notices: notices.map(|text| NoticeView { text: text.clone() }).collect(),
            parts: PartView::list(&message.parts),
            provider: message.provider.clone(),
            model: message.model.clone(),
            truncated: message.truncated,
            usage: message.usage,
            error: message.error.clone(),
            attached: (&message.attached).into(),
            choices: message.choices.clone(),
            versions: conversation.versions.iter().find(|versions| versions.contains(&message.id)).cloned(),
            created_at: message.id.created_at(),
        }
    }
}
