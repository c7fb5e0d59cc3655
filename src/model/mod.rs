//! Ids, messages, events and failures: plain data that every other module shares.
//!
//! [`Conversation`], [`Message`], [`Pending`], [`Decision`], [`Grant`] and [`Preferences`] are stored as
//! their JSON, so a change to their fields is a change to the store's format.

mod agent;
mod attachment;
mod audit;
mod call;
mod capabilities;
mod conversation;
mod event;
mod failure;
mod id;
mod invalidation;
mod message;
mod part;
mod part_view;
mod pending;
mod people;
mod policy;
mod preferences;
mod shell;
mod signature;
mod spending;
mod tool;
mod view;

pub use agent::{
    Action, Answers, CardContent, CardSubject, Choice, Field, Session, UnaskedStep, Verdict, answers_as_text,
};
pub use attachment::{Attached, Attachment, AttachmentKind, LeftOut, embedded, with_content};
pub use audit::{Act, AuditEntry};
pub use call::{
    DOCUMENT_NAME, HistoryMessage, Outcome, Overflow, Prompt, ProviderRequest, StatusUpdate, Stop,
};
pub use capabilities::Capabilities;
pub use conversation::{ContextTrim, Conversation, ProviderSession, Thinking, WhenBusy};
pub use event::{Envelope, Epoch, Event, EventId};
pub use failure::{TurnError, TurnErrorKind};
pub use id::{
    AttachmentId, ConversationId, GrantId, MessageId, NodeId, PendingId, TokenId, TurnId, UserId, in_order,
};
pub use invalidation::Invalidation;
pub use message::{Choices, Message, Role, Status, Usage};
pub use part::{Channel, Part};
pub use part_view::{NoticeView, PartView, StepView};
pub use pending::{Card, CardKind, Decision, Grant, Pending, Settlement};
pub use people::{Access, Allow, Member, Person, Token, TokenKind, UserRole, UserSelector, is_same_name};
pub use policy::{ApprovalPolicy, Rule, StepInput};
pub use preferences::{ModelChoice, Preferences, ReplyPreferences};
pub use signature::Signature;
pub use spending::{Allowance, Limits, Price, Spending};
pub use tool::{StepDecision, StepRecord, ToolStatus, ToolStep};
pub use view::{
    AttachedView, ConversationView, MessageView, PAGE_BYTES, PAGE_SIZE, Summary, THINKING_CLOSE,
    THINKING_OPEN,
};

/// `text`, or its first `limit` characters with an ellipsis as the last.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        None => text.to_owned(),
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
    }
}

/// Tells texts apart without keeping them.
pub fn digest(text: &str) -> String {
    use sha2::{Digest, Sha256};
    hex::encode(&Sha256::digest(text)[..8])
}

/// In milliseconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
