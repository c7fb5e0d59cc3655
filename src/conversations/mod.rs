//! The one way to reach conversations, for routes, the WebSocket and the gateway.
//!
//! [`Conversations`] finds, lists and creates them for a [`Caller`]. Opening one checks the caller's access and gives
//! a [`ConversationAccess`], each of whose methods demands the role that it needs. Nothing here knows of HTTP, or
//! of which node hosts a conversation.

mod branches;
mod caller;
mod cards;
mod deletion;
mod error;
mod handle;
mod lists;
mod service;
mod sharing;
mod turns;

pub use caller::Caller;
pub use error::ConversationError;
pub use handle::ConversationAccess;
pub use lists::ListPage;
pub use service::{Conversations, Creation};
