//! Ids, messages, events and failures: plain data that every other module shares.
//!
//! [`Conversation`], [`Message`], [`Pending`], [`Decision`], [`Grant`] and [`Preferences`] are stored as
//! their JSON, so a change to their fields is a change to the store's format.
//!
//! A doc comment on a type that derives `ToSchema` is published in the OpenAPI document. Notes for readers of the
//! code are plain `//` comments there.

mod agent;
mod attachment;
mod audit;
mod call;
mod capabilities;
mod conversation;
mod event;
mod event_id;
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
mod text;
mod time;
mod tool;
mod view;

pub use agent::{
    Action, CardContent, CardSubject, Choice, Field, FieldReplies, Session, UnaskedStep, Verdict,
    replies_as_text,
};
pub use attachment::{Attached, Attachment, AttachmentKind, LeftOut, embedded, with_content};
pub use audit::{AuditAction, AuditEntry};
pub use call::{
    DOCUMENT_NAME, HistoryMessage, Outcome, Overflow, Prompt, ProviderRequest, StatusUpdate, Stop,
};
pub use capabilities::Capabilities;
pub use conversation::{ContextTrim, Conversation, ProviderSession, Thinking, WhenBusy};
pub use event::{Envelope, Event};
pub use event_id::{Epoch, EventId};
pub use failure::{TurnError, TurnErrorKind};
pub use id::{
    AttachmentId, ConversationId, GrantId, MessageId, NodeId, PendingId, TokenId, TurnId, UserId, in_order,
};
pub use invalidation::Invalidation;
pub use message::{Choices, Message, Role, Status, Usage};
pub use part::{Channel, Part};
pub use part_view::{NoticeView, PartView, StepView};
pub use pending::{Card, CardKind, Decision, Grant, Pending, Settlement};
pub use people::{
    Access, Allow, Allowance, Member, Person, Token, TokenKind, UserRole, UserSelector, is_same_name,
};
pub use policy::{ApprovalPolicy, Rule, StepInput};
pub use preferences::{ModelChoice, Preferences, ReplyPreferences};
pub use signature::Signature;
pub use spending::{Limits, Price, Spending};
pub use text::{digest, shorten};
pub use time::now;
pub use tool::{StepDecision, StepRecord, ToolStatus, ToolStep};
pub use view::{
    AttachedView, ConversationView, MessageView, PAGE_BYTES, PAGE_SIZE, Summary, THINKING_CLOSE,
    THINKING_OPEN,
};
