//! A client for OpenCode's HTTP server, in major versions 1 and 2.
//!
//! - `agent` opens a session and sends the prompt, and `follower` reads the turn's events until it ends.
//! - `server` and `control` have the routes of both versions, and `hub` shares the server's one event
//!   stream among turns.
//! - `v1` and `v2` translate each version's JSON into the types of `events`. `dialect` picks between the two by
//!   `version`, and `transcript` turns the result into the turn's text and steps.
//! - `prompt` builds the prompt's body, and `run` is the state of one turn.
//! - `session`, `calls` and `requests` have the types for a session, a tool call, and what a session waits for.
//! - `approval` and `form` turn what OpenCode asks into cards.
//! - `asking` gives each session the permission rules from `rules` before any prompt is sent, so that it asks
//!   for approval. That is skipped if the operator has made the provider *unattended*.
//!
//! The client for the Agent Client Protocol (`acp`) also runs OpenCode, and shares `rules` and the other
//! public items here.

mod agent;
mod approval;
mod asking;
mod calls;
mod control;
mod dialect;
mod events;
mod follower;
mod form;
mod hub;
mod prompt;
mod requests;
pub mod rules;
mod run;
mod server;
mod session;
mod transcript;
mod v1;
mod v2;
mod version;

pub use agent::OpenCode;
// For `acp`: how long an approval waits for its tool call's arguments, how a command ended, and the script that
// OpenCode 2's tool `execute` runs.
pub use calls::{ARGUMENTS_WAIT, ToolMetadata, script_of};
pub use version::Version;
