//! Ids, messages, events and failures: plain data that every other module shares.
//!
//! [`Conversation`] and [`Message`] are stored as their JSON, so a change to their fields is a
//! change to the store's format. What clients see is separate, in the `*View` types.

mod call;
mod conversation;
mod event;
mod failure;
mod id;
mod message;
mod view;

pub use call::{Outcome, Remark, Request, Stop};
pub use conversation::{Conversation, Thinking, WhenBusy};
pub use event::{Envelope, Epoch, Event, EventId};
pub use failure::{Failure, FailureKind};
pub use id::{ConversationId, MessageId, TurnId, UserId};
pub use message::{Channel, Message, Part, Role, Status, Usage};
pub use view::{ConversationView, MessageView, PAGE_SIZE, Summary, THINKING_CLOSE, THINKING_OPEN};

/// `text`, or its first `limit` characters with an ellipsis as the last.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        None => text.to_owned(),
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
    }
}
