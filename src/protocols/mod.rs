//! The wire protocols, behind one interface: a [`Backend`] turns a request into streamed text.
//!
//! A call knows nothing of conversations and never paces its output. Dropping an LLM's call hangs
//! up on it; an agent's is stopped through its sink. No failure leaves this module with a secret in it.
//!
//! Each protocol is one module on one of two skeletons, `llm` and `agents`. Both use `framer`, which cuts
//! bytes into events, and `error`, which classifies errors.

mod agents;
mod endpoint;
mod error;
mod framer;
mod greenroom;
pub mod http;
pub mod json;
mod listing;
mod llm;
pub mod sim;

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

pub use agents::acp::{Folder, Launch};
pub use agents::{
    AgentBackend, AgentOptions, DEFAULT_MODEL, DecisionDelivery, DecisionSender, Titled, Undelivered,
};
pub use endpoint::{Endpoint, POOLED, client_for, is_loopback};
pub use greenroom::Greenroom;
pub use llm::passthrough::{Fields, Passthrough};

use crate::model::{
    ApprovalPolicy, Capabilities, CardContent, Channel, Outcome, ProviderRequest, Session, StatusUpdate,
    ToolStep, TurnError, UnaskedStep,
};
use agents::{acp, bridge, hermes, opencode, squilla};
use llm::stream::Streaming;
use llm::{anthropic, chat, responses};

/// Every protocol, under the name that the config's `api` key gives it.
pub const APIS: &[Api] = &[
    Api { name: "chat", kind: ApiKind::Network(Streaming::<chat::Chat>::open) },
    Api { name: "responses", kind: ApiKind::Network(Streaming::<responses::Responses>::open) },
    Api { name: "anthropic", kind: ApiKind::Network(Streaming::<anthropic::Anthropic>::open) },
    Api { name: "runs", kind: ApiKind::Network(hermes::Hermes::open) },
    Api { name: "opencode", kind: ApiKind::Network(opencode::OpenCode::open) },
    Api { name: "squilla", kind: ApiKind::Network(squilla::Squilla::open) },
    Api { name: "bridge", kind: ApiKind::Network(bridge::Bridge::open) },
    Api { name: "acp", kind: ApiKind::Child(acp::Acp::open) },
    Api { name: "sim", kind: ApiKind::InProcess(sim::Simulator::open) },
];

pub struct Api {
    pub name: &'static str,
    pub kind: ApiKind,
}

pub enum ApiKind {
    Network(fn(Endpoint) -> Result<Box<dyn Backend>, SetupError>),
    Child(fn(Launch) -> Box<dyn Backend>),
    InProcess(fn() -> Box<dyn Backend>),
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("`extra_body` may not set `{0}`, which greenroom fills in for each request. Remove it")]
    ReservedField(String),
    #[error("`extra_body.{0}` must be a positive whole number")]
    Budget(&'static str),
    #[error("the API key has characters that cannot go in an HTTP header. Copy it again")]
    Key,
    #[error("`headers.{0}` is not a valid HTTP header. Check its name and value")]
    Header(String),
}

/// One configured provider. The value is shared by all arbiters; each brings its own `http`.
pub trait Backend: Send + Sync {
    /// A client that suits this provider. Its connections belong to the arbiter that first uses them.
    fn client(&self) -> Result<http::Client, http::Error>;

    fn capabilities(&self) -> Capabilities {
        Capabilities::LLM
    }

    /// Set if the provider itself speaks chat completions.
    fn passthrough(&self) -> Option<Passthrough<'_>> {
        None
    }

    /// An agent acts on the world, so its calls may be neither repeated nor begun on a guess.
    fn agent(&self) -> Option<&dyn AgentBackend> {
        None
    }

    fn call<'a>(
        &'a self,
        http: &'a http::Client,
        request: &'a ProviderRequest,
        policy: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome>;

    /// The models on offer, or `None` if the provider has no listing.
    fn models<'a>(
        &'a self,
        http: &'a http::Client,
    ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>>;
}

/// Receives a call's output the moment that it is decoded.
pub trait Sink {
    /// `text` is never empty.
    fn write(&mut self, channel: Channel, text: &str);

    fn status_update(&mut self, _: StatusUpdate) {}

    fn tool(&mut self, _: ToolStep) {}

    /// Dropping the courier denies the request.
    fn ask(&mut self, _: CardContent, _: DecisionSender) {}

    /// The rules that an agent's steps are watched against.
    fn approval_policy(&self) -> Arc<ApprovalPolicy> {
        Arc::default()
    }

    /// Ready once the step that ends this call is on record.
    fn unasked(&mut self, _: UnaskedStep) -> LocalBoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Ready with `true` once the agent's session would survive a crash.
    fn keep(&mut self, _: Session) -> LocalBoxFuture<'static, bool> {
        Box::pin(async { true })
    }

    /// Tells an agent's call to stop its run and end.
    fn stop_signal(&self) -> CancellationToken {
        CancellationToken::new()
    }
}

/// How hard a call tries.
#[derive(Clone, Copy, Debug)]
pub struct CallOptions {
    /// Further attempts after a passing fault, while there has been no output.
    pub retries: u32,
    /// Asks for no more output tokens than this.
    pub ceiling: Option<u32>,
    /// A refused request is not corrected and made again, though later calls learn from it. And with no
    /// `ceiling`, no budget is asked for that a provider could refuse.
    pub asks_once: bool,
}

impl CallOptions {
    pub const TURN: Self = Self { retries: 2, ceiling: None, asks_once: false };
    pub const PING: Self = Self { retries: 0, ceiling: Some(16), asks_once: false };

    pub fn measuring(ceiling: Option<u32>) -> Self {
        Self { retries: 0, ceiling, asks_once: true }
    }
}
