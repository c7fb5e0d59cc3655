//! The agent protocols, and the skeleton that they share.
//!
//! A protocol implements [`Agent`] and reports to a [`Turn`]. [`AgentDriver`] makes a backend of it, and
//! keeps the order of work that is safe for something that runs commands (see `driver`).
//!
//! The protocols are `acp`, `bridge`, `hermes`, `opencode` and `squilla`. The other modules are the skeleton.
//! ACP is the Agent Client Protocol. Hermes, OpenCode and OpenSquilla are agents with protocols of their own.

pub mod acp;
mod agent;
mod attempt;
mod backend;
pub mod bridge;
mod commands;
mod decision;
pub mod decode;
mod driver;
pub mod hermes;
mod http;
mod inbox;
pub mod opencode;
mod reconnect;
mod rpc;
mod session_locks;
pub mod squilla;
mod turn;

pub use agent::Agent;
pub use attempt::AttemptError;
pub use backend::{AgentBackend, AgentOptions, DEFAULT_MODEL, TitleResult};
pub use commands::{mentions, preview, resume_command, shell};
pub use decision::{EXPIRED_REASON, Undelivered, VerdictDelivery, VerdictSender};
pub use driver::{AgentDriver, session_lost};
pub use http::{EventStream, Rest, Streamed};
pub use inbox::{Inbox, InboxSender, inbox};
pub use reconnect::{RECONNECT_PAUSE, REQUEST_TIMEOUT, retry_transient};
pub use rpc::PendingRequests;
pub use turn::Turn;
