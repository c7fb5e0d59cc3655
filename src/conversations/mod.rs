//! The one way to reach conversations, for routes, the WebSocket and the gateway.
//!
//! [`Conversations`] finds, lists and creates them for a [`Principal`]. Opening one checks the principal's access and gives
//! a [`ConversationHandle`], each of whose methods demands the role that it needs. Nothing here knows of HTTP, or
//! of which node hosts a conversation.
//!
//! - `service` has [`Conversations`], and [`Creation`], which says whether a new one was made or its key was taken.
//! - `handle` has the handle and the role that each command needs. `principal` is who acts, and `error` has refusals.
//! - `lists` lists and searches conversations, and `cards` lists and decides a person's cards.
//! - `turns` sends messages and subscribes to events. `content` reads stored messages and attachments.
//! - `branches` makes forks and threads, `sharing` gives and takes roles, and `deletion` deletes and erases.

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
