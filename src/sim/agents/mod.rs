//! One simulated agent, and the protocols in which it is served.
//!
//! | Module | Job |
//! | --- | --- |
//! | `agent` | The [`Agent`] itself: its sessions and runs, in no wire format |
//! | `acp` | Serves it in the Agent Client Protocol, on stdin and stdout |
//! | `bridge` | Serves it as Agent Bridge, an HTTP server in front of a command-line agent |
//! | `hermes`, `opencode` | Serve it with the HTTP APIs of the Hermes and OpenCode agents |
//! | `squilla` | Serves it with the WebSocket protocol of the OpenSquilla agent |
//! | `streams` | Turns a run into a stream, and events into a response of server-sent events |

pub mod acp;
mod agent;
pub mod bridge;
pub mod hermes;
pub mod opencode;
pub mod squilla;
mod streams;

pub use agent::Agent;
