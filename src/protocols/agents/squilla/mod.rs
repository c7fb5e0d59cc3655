//! The client of an OpenSquilla server, in its protocols 3 (release 0.3) and 4 (release 0.5). OpenSquilla's
//! own term for that server is "gateway", which has nothing to do with greenroom's `/v1` API.
//!
//! Each turn has a WebSocket connection of its own, and resumes on a new one if that drops.

mod cards;
mod connection;
mod mode;
mod protocol;
mod reply_tags;
mod run;
mod task;
mod wire;

pub use protocol::Squilla;
