//! Delivers commands and events for a conversation, whichever node hosts it. On a single server it only passes
//! commands to the local directory.
//!
//! The store decides which nodes are alive and which hosts what. The bus only carries messages between nodes, and may
//! lose them: a command is then sent again, and a subscriber that may have missed an event is attached again.
//!
//! - `router` has [`Cluster`], the interface. [`unless_gone`] treats a deleted conversation as success.
//! - `local` has [`LocalServer`], the parts of this process that the cluster acts on.
//! - `node` is this server as a member, and a [`Candidate`] is one that is about to join.
//! - `heartbeat` keeps it alive and finds dead nodes. `outage` is what it does without the bus or the store.
//! - `leases` decides which node hosts a conversation, and has the precautions that actors take on a node.
//! - `remote` takes a [`Command`] to that host.
//! - `inbound` handles other nodes' messages, and `outbound` tells those nodes what has happened here.
//! - `message` defines what is sent, `link` is the ordered stream to one node, and `bus` is the connection to NATS.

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
