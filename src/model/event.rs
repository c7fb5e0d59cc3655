use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    AttachedView, Card, ConversationId, ConversationView, MessageView, PendingId, Settlement, Status,
    StepView, Summary, TurnId, UserId,
};

/// Counts the times that a conversation has been loaded and has had something to say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(u32);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Stands after every event of earlier epochs and before the first of this one.
    pub fn start(self) -> EventId {
        EventId(u64::from(self.0) << EventId::COUNTER_BITS)
    }
}

/// An event's place in its conversation. It only grows, and stays below 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct EventId(pub u64);

impl EventId {
    const COUNTER_BITS: u32 = 28;

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The epoch to store before numbering on from here. It runs half an epoch ahead, which is more
    /// events than a turn can have, so a counter that overflows lands in an epoch that is stored.
    pub fn epoch_to_store(self) -> Epoch {
        Epoch(((self.0 + (1 << (Self::COUNTER_BITS - 1))) >> Self::COUNTER_BITS) as u32)
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An event as it travels, the same over SSE and the WebSocket.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Envelope<'a> {
    #[serde(flatten)]
    pub event: Event<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<TurnId>,
    pub conversation_id: ConversationId,
    /// Resume from here to get exactly the events after this one.
    pub cursor: EventId,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    /// Replaces everything that the client knew.
    Snapshot {
        conversation: ConversationView<'a>,
    },
    Queued {
        text: Cow<'a, str>,
        /// The user's message, when it waits for an earlier turn.
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<MessageView<'a>>,
    },
    Started {
        message: MessageView<'a>,
        /// An agent answers, so the final text may differ from the deltas.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        agent: bool,
    },
    Retrying {
        text: Cow<'a, str>,
    },
    Notice {
        text: Cow<'a, str>,
    },
    Delta {
        text: Cow<'a, str>,
    },
    Reasoning {
        text: Cow<'a, str>,
    },
    /// Appends a step to the answer, or replaces in place the step that has the same id.
    Tool(StepView),
    Pending {
        pending: Card,
    },
    Settled {
        id: PendingId,
        outcome: Settlement,
        by: Option<UserId>,
    },
    Done {
        message: MessageView<'a>,
    },
    Cancelled {
        message: MessageView<'a>,
    },
    Failed {
        message: MessageView<'a>,
    },
    /// The title, provider, model or instructions were changed.
    Updated {
        conversation: Summary,
    },
    /// What waits for the next message has changed, and is now this.
    Attached {
        attached: AttachedView,
    },
    Deleted,
}

impl<'a> Event<'a> {
    /// The event that ends the turn of a finished answer.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_after_a_reload_are_larger_even_if_the_counter_overflowed_mid_turn() {
        let turn_began = EventId(Epoch(4).start().0 - 10);
        let last_sent = EventId(turn_began.0 + 20_000_000);
        assert!(turn_began.epoch_to_store().next().start() > last_sent);
        assert_eq!(Epoch(4).start().next().epoch_to_store(), Epoch(4));
    }
}
