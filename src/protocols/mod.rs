//! The wire protocols, behind one interface: a [`Backend`] turns a request into output for a [`Sink`].
//!
//! A call knows nothing of conversations and never paces its output. Dropping a call to an LLM closes
//! its connection; a call to an agent is stopped through its sink. No error leaves this module with a
//! secret in it.
//!
//! Each protocol is a module under `llm` or `agents`, listed in `registry`. All of them share `framer`,
//! which splits a response into events, and `error`, which classifies a provider's errors.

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
