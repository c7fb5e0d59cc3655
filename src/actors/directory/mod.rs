//! Finds a conversation's actor, or starts it. No address of such an actor leaves this module.
//!
//! At most one actor serves a conversation at a time. One that panics is rebuilt from the store, and its subscribers
//! stay connected.
//!
//! - `registry` has the [`Directory`] itself, and delivers commands.
//! - `lifecycle` starts one actor and cleans up after it. `shutdown` stops them all.
//! - `leases` is the right to run an actor. [`SoleHost`] always grants it, for a server that is not in a cluster.
//! - `for_relay` is how the relay reaches conversations.

mod for_relay;
mod leases;
mod lifecycle;
mod registry;
mod shutdown;

pub use leases::{LeaseError, Leases, SoleHost};
pub use registry::Directory;
