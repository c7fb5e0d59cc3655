//! Hermes's runs API.
//!
//! The history goes with every run, since the conversation may have been edited. A run's events can be
//! read only once; if that stream breaks, the run's status is polled instead. The events carry neither a
//! tool's arguments nor its output, so those are read from the session that Hermes stores.
//!
//! - `protocol`: `Hermes`, the `Agent` that starts and stops runs and delivers verdicts.
//! - `api`: one method for each of Hermes's routes.
//! - `wire`: the JSON that Hermes sends and takes.
//! - `session`: the ids of a conversation's sessions.
//! - `run`: the state of one run.
//! - `follower`: follows a run to its end, and reports it to the turn.
//! - `steps`: a run's steps, paired with its approvals and its stored tool calls.
//! - `stored_calls`: reads the tool calls in the session that Hermes stores.
//! - `command_text`: compares the whole, summarized and masked forms of a command.
//! - `approval_queue`: our copy of the approvals that Hermes waits on.
//! - `cards`: turns approvals and questions into cards.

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
