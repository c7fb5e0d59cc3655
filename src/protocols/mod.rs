//! The wire protocols, behind one interface: a [`Backend`] turns a request into output for a [`Sink`].
//!
//! A call knows nothing of conversations and never paces its output. Dropping a call to an LLM closes
//! its connection; a call to an agent is stopped through its sink. No error leaves this module with a
//! secret in it.
//!
//! Each protocol is a module under `llm` or `agents`, listed in `registry`. All of them share `framer`,
//! which splits a response into events, and `error`, which classifies a provider's errors.
//!
//! - `backend`, `sink`: the two traits above.
//! - `endpoint`: a provider's address and credentials.
//! - `http`: the HTTP client. `response` checks and reads what it returns.
//! - `json`, `lenient`: read JSON whose fields may be missing or of the wrong type.
//! - `listing`: asks a provider for its models.
//! - `greenroom`: another greenroom server as a backend, for the load tester.
//! - `sim`: the simulator, a provider with no model behind it.
//!
//! Among the re-exports, `Launch` holds the settings of an agent that runs as a child process, and `Folder`
//! says where it works. `DEFAULT_MODEL` is the name for an agent's own choice of model. `TitleResult` says
//! whether an agent replied when asked to title a session. A `VerdictSender` takes a `VerdictDelivery` to an
//! agent, and `Undelivered` says why the agent did not take it. `Passthrough` forwards a gateway request's
//! `Fields` untranslated. `client_for` makes a client for an address that is not a provider's.

mod agents;
mod backend;
mod endpoint;
mod error;
mod framer;
mod greenroom;
pub mod http;
pub mod json;
mod lenient;
mod listing;
mod llm;
mod registry;
mod response;
pub mod sim;
mod sink;

pub use agents::acp::{Folder, Launch};
pub use agents::{AgentOptions, DEFAULT_MODEL, TitleResult, Undelivered, VerdictDelivery, VerdictSender};
pub use backend::{Backend, CallOptions};
pub use endpoint::{Endpoint, SetupError, client_for};
pub use greenroom::Greenroom;
pub use http::{POOL_IDLE_TIMEOUT, is_loopback};
pub use llm::passthrough::{Fields, Passthrough, PassthroughStream};
pub use registry::{APIS, ApiKind};
pub use sink::Sink;
