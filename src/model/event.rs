//! The events that tell subscribers what happens in a conversation. They are part of the API, and are never stored.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    AttachedView, Card, ConversationId, ConversationView, EventId, MessageView, PendingId, Settlement,
    Status, StepView, Summary, TurnId, UserId,
};

/// An event as it travels, the same over SSE and the WebSocket.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Envelope<'a> {
    #[serde(flatten)]
    pub event: Event<'a>,
    /// Absent for an event about the conversation as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<TurnId>,
    pub conversation_id: ConversationId,
    /// Resume from here to get exactly the events after this one.
    pub cursor: EventId,
}

/// Something that has happened in a conversation. A client must ignore a `type` that it does not know.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    /// Replaces everything that the client knew.
    // It is sent to a subscriber that cannot resume from a cursor, and when the current branch changes.
    Snapshot { conversation: ConversationView<'a> },
    /// The turn waits for an earlier turn, or for its provider.
    Queued {
        text: Cow<'a, str>,
        /// The user's message, when it waits for an earlier turn.
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<MessageView<'a>>,
    },
    /// The turn has begun, and its answer follows.
    Started {
        /// The user's message.
        message: MessageView<'a>,
        /// An agent answers, so the final text may differ from the deltas.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        agent: bool,
    },
    /// A request to the provider has failed, and will be made again.
    Retrying { text: Cow<'a, str> },
    /// Something that a person should know.
    Notice {
        text: Cow<'a, str>,
        /// Whether the notice is appended to the answer as a part. If not, it is only a passing remark.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stored: bool,
    },
    /// Extends the answer's last part if that is text, and otherwise starts a new text.
    Delta { text: Cow<'a, str> },
    /// Extends the answer's last part if that is reasoning, and otherwise starts a new reasoning.
    Reasoning { text: Cow<'a, str> },
    /// Appends a step to the answer, or replaces in place the step that has the same id.
    Tool(StepView),
    /// Appends an image to the answer.
    Image {
        /// A `data:` URL.
        url: Cow<'a, str>,
    },
    /// A card waits for a person.
    Pending { pending: Card },
    /// A card no longer waits.
    // `by` is the person who decided, if any.
    Settled { id: PendingId, outcome: Settlement, by: Option<UserId> },
    /// Ends the turn. The stored answer replaces all that its events built.
    Done { message: MessageView<'a> },
    /// Ends a turn that a person stopped.
    Cancelled { message: MessageView<'a> },
    /// Ends a turn that failed or was interrupted.
    Failed { message: MessageView<'a> },
    /// The title, provider, model or instructions were changed.
    Updated { conversation: Summary },
    /// What waits for the next message has changed, and is now this.
    // That is, the attachments that will go with the next user message.
    Attached { attached: AttachedView },
    /// The conversation's last event.
    Deleted,
}

impl<'a> Event<'a> {
    /// Creates a notice that is shown in passing, and is not part of the answer.
    pub fn progress(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Notice { text: text.into(), stored: false }
    }

    /// Creates the event that ends the turn of a finished answer.
    pub fn ending(message: MessageView<'a>) -> Self {
        match message.status {
            Status::Done => Self::Done { message },
            Status::Cancelled => Self::Cancelled { message },
            _ => Self::Failed { message },
        }
    }

    pub fn ends_turn(&self) -> bool {
        matches!(self, Self::Done { .. } | Self::Cancelled { .. } | Self::Failed { .. })
    }
}
