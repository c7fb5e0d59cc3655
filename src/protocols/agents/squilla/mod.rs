//! The client of an OpenSquilla server, in its protocols 3 (release 0.3) and 4 (release 0.5). OpenSquilla's
//! own term for that server is "gateway", which has nothing to do with greenroom's `/v1` API.
//!
//! Each turn has a WebSocket connection of its own, and resumes on a new one if that drops.
//!
//! - `protocol`: `Squilla`, the `Agent` that manages sessions and sends prompts.
//! - `connection`: one WebSocket connection, with its handshake, requests and events.
//! - `wire`: the JSON that the server sends and takes.
//! - `mode`: puts a session in Safe mode, the only mode in which OpenSquilla asks for approvals.
//! - `run`: follows one turn, reconnects, and delivers verdicts.
//! - `task`: reports the events of one *task*, OpenSquilla's word for a run.
//! - `cards`: turns approvals and questions into cards.
//! - `reply_tags`: removes OpenSquilla's `[[reply_to…]]` tags from an answer.

mod cards;
mod connection;
mod mode;
mod protocol;
mod reply_tags;
mod run;
mod task;
mod wire;

pub use protocol::Squilla;
