//! The OpenSquilla gateway, in its protocols 3 (release 0.3) and 4 (release 0.5). In this folder, "gateway"
//! always means OpenSquilla's server.
//!
//! Each turn has a WebSocket connection of its own, and resumes on a new one if that drops.

mod cards;
mod gateway;
mod mode;
mod protocol;
mod reply_tags;
mod run;
mod task;
mod wire;

pub use protocol::Squilla;
