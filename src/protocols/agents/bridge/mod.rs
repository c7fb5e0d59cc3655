//! Agent Bridge: one HTTP daemon in front of one coding agent.
//!
//! A turn is one request. It has no cancel route and cannot be rejoined: closing the connection stops it.
//! The bridge reports a step's status and one line about it, but neither its arguments nor its output.
//!
//! - `protocol`: `Bridge`, the `Agent` that sends the requests.
//! - `follower`: reports the events of one turn.
//! - `wire`: the JSON that the bridge sends and takes.

mod follower;
mod protocol;
mod wire;

pub use protocol::Bridge;
