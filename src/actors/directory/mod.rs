//! Finds a conversation's actor, or starts it. No address of such an actor leaves this module.
//!
//! At most one actor serves a conversation at a time. One that panics is rebuilt from the store, and its subscribers
//! stay connected.

mod for_relay;
mod leases;
mod lifecycle;
mod registry;
mod shutdown;

pub use leases::{LeaseError, Leases, SoleHost};
pub use registry::Directory;
