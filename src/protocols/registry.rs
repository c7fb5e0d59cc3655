//! The table of protocols that a provider can be configured with. A new protocol adds one line here.

use super::agents::acp::Launch;
use super::agents::{acp, bridge, hermes, opencode, squilla};
use super::backend::Backend;
use super::endpoint::{Endpoint, SetupError};
use super::llm::stream::LlmBackend;
use super::llm::{anthropic, chat, responses};
use super::sim;

/// Every protocol, under the name that the config's `api` key gives it.
pub const APIS: &[Api] = &[
    Api { name: "chat", kind: ApiKind::Network(LlmBackend::<chat::Chat>::open) },
    Api { name: "responses", kind: ApiKind::Network(LlmBackend::<responses::Responses>::open) },
    Api { name: "anthropic", kind: ApiKind::Network(LlmBackend::<anthropic::Anthropic>::open) },
    // Hermes's API, which is named after its `/v1/runs` route.
    Api { name: "runs", kind: ApiKind::Network(hermes::Hermes::open) },
    Api { name: "opencode", kind: ApiKind::Network(opencode::OpenCode::open) },
    Api { name: "squilla", kind: ApiKind::Network(squilla::Squilla::open) },
    Api { name: "bridge", kind: ApiKind::Network(bridge::Bridge::open) },
    // The Agent Client Protocol.
    Api { name: "acp", kind: ApiKind::Child(acp::Acp::open) },
    Api { name: "sim", kind: ApiKind::InProcess(sim::Simulator::open) },
];

/// One protocol that a provider can be configured with.
pub struct Api {
    /// The value of the config's `api` key.
    pub name: &'static str,
    pub kind: ApiKind,
}

/// How a protocol reaches its provider, with the function that makes the backend.
pub enum ApiKind {
    /// Over the network, at a base URL.
    Network(fn(Endpoint) -> Result<Box<dyn Backend>, SetupError>),
    /// Through the standard input and output of a child process.
    Child(fn(Launch) -> Box<dyn Backend>),
    /// Inside this process, with nothing to configure.
    InProcess(fn() -> Box<dyn Backend>),
}
