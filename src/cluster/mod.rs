//! Delivers commands and events for a conversation, whichever node hosts it. On a single server it only passes
//! commands to the local directory.
//!
//! The store decides which nodes are alive and which hosts what. The bus only carries messages between nodes, and may
//! lose them: a command is then sent again, and a subscriber that may have missed an event is attached again.

mod bus;
mod heartbeat;
mod inbound;
mod leases;
mod link;
mod local;
mod message;
mod node;
mod outage;
mod outbound;
mod remote;
mod router;

pub use bus::Bus;
pub use leases::{NODE_HOSTING_RULES, NodeLeases};
pub use local::LocalServer;
pub use message::Command;
pub use node::Candidate;
pub use router::{Cluster, unless_gone};
