//! Ids, messages, events and failures: plain data that every other module shares.
//!
//! [`Conversation`], [`Message`], [`Pending`], [`Decision`], [`Grant`] and [`Preferences`] are stored as
//! their JSON, so a change to their fields is a change to the store's format.
//!
//! A doc comment on a type that derives `ToSchema` is published in the OpenAPI document. Notes for readers of the
//! code are plain `//` comments there.
//!
//! | Module | Job |
//! | --- | --- |
//! | `agent` | An agent's session, what it asks on a card, a person's `Choice` on an approval, and the verdict |
//! | `attachment` | Attached texts and images, and why an image was left out |
//! | `audit` | The entries of the audit log |
//! | `call` | A request to a provider, its preview (`Prompt`), and how the call ended (`Outcome`) |
//! | `capabilities` | What each kind of backend can take |
//! | `conversation` | A conversation's record and settings, and what was left out to fit a model (`ContextTrim`) |
//! | `event` | The events that subscribers get, and the `Envelope` that adds a cursor to each |
//! | `event_id` | Event ids and epochs |
//! | `failure` | The error of a failed turn |
//! | `id` | The id types, and `in_order`, which makes ids that sort in the order of their making |
//! | `invalidation` | The kinds of cached data that a node can be told to refresh |
//! | `message` | A stored message, its token counts, and the replies that an answer suggests (`Choices`) |
//! | `part` | The parts of a message, and `Channel`, which tells text from reasoning |
//! | `part_view` | Parts as clients see them |
//! | `pending` | Cards, how they ended (`Settlement`), decisions and grants |
//! | `people` | People, tokens, roles, one person's limits (`Allowance`), and who may use a provider (`Allow`) |
//! | `policy` | The operator's rules for an agent's approvals |
//! | `preferences` | The settings that each person chooses |
//! | `shell` | Takes a shell command apart, to match it against rules |
//! | `signature` | A vendor's proof that its model wrote a reasoning part |
//! | `spending` | The configured limits and prices, and what people have used |
//! | `text` | Shortens a text, or makes a short hash of it (`digest`) |
//! | `time` | The current time in milliseconds |
//! | `tool` | Steps, and the decisions on them |
//! | `view` | Conversations and messages as clients see them, and the size of a page of messages |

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
