//! One WebSocket for any number of conversations.
//!
//! Commands for one conversation take effect in the order in which they were sent. Commands for other conversations
//! seldom wait for them.

mod connection;
mod messages;

pub use connection::connect;
pub use messages::{SocketCommand, SocketReply};
