//! One WebSocket for any number of conversations.
//!
//! Commands for one conversation take effect in the order in which they were sent. Commands for other conversations
//! seldom wait for them.
//!
//! `connection` serves one socket, and [`connect`] is the route that opens it. `messages` has the JSON that a client
//! sends ([`SocketCommand`]), and what it gets besides events ([`SocketReply`]).

mod connection;
mod messages;

pub use connection::connect;
pub use messages::{SocketCommand, SocketReply};
