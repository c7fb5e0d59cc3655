//! Cards: the approvals and questions that wait for a person, from when an agent asks until they are settled.
//!
//! Each card is settled exactly once and leaves a record: decided, replied to, expired or withdrawn. The
//! [`Relay`] actor knows all open cards of this node, and each card has a `task` of its own. `rules` says what
//! a reply means, and `approvers` who may give one. How a verdict reaches the agent is up to `protocols`.
//!
//! - `actor` has the relay and its messages, from [`Open`] to [`Withdraw`]. [`Adopt`] takes over the stored cards of a
//!   conversation that is loading, and [`Forget`] leaves a card to the conversation's next host.
//! - `hooks` is how the relay reaches conversations, and a [`CardUpdate`] is what it tells them.
//! - `error` has the result of a person's reply.
//! - `unasked` has [`StepAudit`], which records a step that an agent took without the card that its policy required.
//! - `webhook` tells an outside service that a card waits.

mod actor;
mod approvers;
mod error;
mod hooks;
mod rules;
mod task;
#[cfg(test)]
mod tests;
mod unasked;
mod webhook;

pub use actor::{Adopt, Find, Forget, List, Open, Relay, SubmitReply, Withdraw};
pub use approvers::{ApprovalRight, Approvers};
pub use error::{ReplyError, ReplyResult};
pub use hooks::{CardUpdate, ConversationHooks};
pub use rules::Reply;
pub use unasked::StepAudit;
