//! The one way to reach conversations, for routes, the WebSocket and the gateway.
//!
//! [`Conversations`] finds, lists and creates them for a [`Principal`]. Opening one checks the principal's access and gives
//! a [`ConversationHandle`], each of whose methods demands the role that it needs. Nothing here knows of HTTP, or
//! of which node hosts a conversation.

mod branches;
mod cards;
mod content;
mod deletion;
mod error;
mod handle;
mod lists;
mod principal;
mod service;
mod sharing;
mod turns;

pub use content::StoredContent;
pub use error::ConversationError;
pub use handle::ConversationHandle;
pub use lists::{ListPage, ListedConversation};
pub use principal::Principal;
pub use service::{Conversations, Creation};
