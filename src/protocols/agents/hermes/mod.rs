//! Hermes's runs API.
//!
//! The history goes with every run, since the conversation may have been edited. A run's events can be
//! read only once; if that stream breaks, the run's status is polled instead. The events carry neither a
//! tool's arguments nor its output, so those are read from the session that Hermes stores.

mod api;
mod approval_queue;
mod cards;
mod command_text;
mod follower;
mod protocol;
mod run;
mod session;
mod steps;
mod stored_calls;
mod wire;

pub use protocol::Hermes;
