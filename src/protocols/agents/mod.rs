//! The agent protocols, and the skeleton that they share.
//!
//! A protocol implements [`Agent`] and reports to a [`Turn`]. [`AgentDriver`] makes a backend of it, and
//! keeps the order of work that is safe for something that runs commands (see `driver`).
//!
//! | Protocol | Speaks to |
//! | --- | --- |
//! | `acp` | A child process, in the Agent Client Protocol |
//! | `bridge` | Agent Bridge, an HTTP daemon in front of one coding agent |
//! | `hermes`, `opencode`, `squilla` | The servers of the agents Hermes, OpenCode and OpenSquilla |
//!
//! | Skeleton | Job |
//! | --- | --- |
//! | `agent` | The trait that each protocol implements |
//! | `attempt` | How an attempt at a turn can fail, and whether its prompt may be sent again |
//! | `backend` | An agent's settings, and the operations on it besides turns, such as giving a session a title |
//! | `commands` | Shell commands as text: a step's preview, and the command that reopens a session |
//! | `decision` | The channel that takes a verdict to the agent |
//! | `decode` | Reads an agent's JSON into serde types |
//! | `driver` | Runs a turn on any protocol |
//! | `http` | JSON requests and event streams |
//! | `inbox` | The queue of an agent's messages that wait for one turn to read them |
//! | `reconnect` | Time limits, and retries after a lost connection |
//! | `rpc` | Pairs requests with their responses on a shared connection |
//! | `session_locks` | Lets one task at a time act on a session |
//! | `turn` | Where a protocol gets its prompt, and reports text, steps and cards |

pub mod acp;
mod agent;
mod attempt;
mod backend;
pub mod bridge;
mod commands;
mod decision;
pub mod decode;
mod driver;
pub mod hermes;
mod http;
mod inbox;
pub mod opencode;
mod reconnect;
mod rpc;
mod session_locks;
pub mod squilla;
mod turn;

pub use agent::Agent;
pub use attempt::AttemptError;
pub use backend::{AgentBackend, AgentOptions, DEFAULT_MODEL, TitleResult};
pub use commands::{mentions, preview, resume_command, shell};
pub use decision::{EXPIRED_REASON, Undelivered, VerdictDelivery, VerdictSender};
pub use driver::{AgentDriver, session_lost};
pub use http::{EventStream, Rest, Streamed};
pub use inbox::{Inbox, InboxSender, inbox};
pub use reconnect::{RECONNECT_PAUSE, REQUEST_TIMEOUT, retry_transient};
pub use rpc::PendingRequests;
pub use turn::Turn;
