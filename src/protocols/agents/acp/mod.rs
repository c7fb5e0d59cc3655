//! A client for the Agent Client Protocol (ACP), version 1. The agent is a child process.
//!
//! - `agent` is the entry point. `setup` takes a provider's command to a session that asks before it
//!   acts, with the help of three modules: `kind` recognises the agent, `modes` sets and checks its mode, and
//!   `opencode` gives OpenCode the permission rules that make it ask.
//! - `launch`, `spawn`, `child`, `process` and `pool` start processes, talk to them, and limit their number.
//! - `follower` reads one turn. `steps` and `output` report its tool calls, and `requests`, `card` and
//!   `form` turn what the agent asks into cards. `run` is the state of one turn.
//! - `jsonrpc` has the envelopes of messages. `settings` reads a session's modes and options, `updates` the
//!   agent's reports during a turn, and `prompt_result` the response that ends it.
//!
//! A *mode* is an agent's setting for how much it may do without asking. A *call* here is always a tool call,
//! and a *request* is a JSON-RPC request, which either side can send.
//!
//! Every message that is sent is a type from the official crate, `agent_client_protocol_schema`. What is
//! read uses those types too, except where one would lose something that matters. The official types replace a
//! malformed optional field with its default, and reject a whole value that lacks a display name. Either could
//! hide the agent's name, its mode or part of an edit, so `settings`, `updates` and a few other modules have
//! small types of their own, and say why.

mod agent;
mod card;
mod child;
mod follower;
mod form;
mod jsonrpc;
mod kind;
mod launch;
mod modes;
mod opencode;
mod output;
mod pool;
mod process;
mod prompt_result;
mod requests;
mod run;
mod settings;
mod setup;
mod spawn;
mod steps;
mod updates;

pub use agent::Acp;
pub use launch::{Folder, Launch};
// Reads ACP's `stopReason` text, for other protocols that pass it on.
pub use prompt_result::ending;
