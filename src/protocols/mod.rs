//! The wire protocols, behind one interface: a [`Backend`] turns a request into streamed text.
//!
//! A call knows nothing of conversations and never paces its output. Dropping its future hangs up
//! on the provider. No failure leaves this module with a secret in it.
//!
//! The LLM protocols share one skeleton: `stream` sends and reads, `framing` cuts bytes into
//! events, `fault` classifies errors, and `negotiate` retries and corrects. A protocol adds a
//! [`stream::Wire`]: a request builder and a pure decoder.

mod anthropic;
mod chat;
mod correction;
mod endpoint;
mod fault;
mod framing;
mod listing;
mod negotiate;
mod responses;
pub mod sim;
mod stream;
mod terms;
mod think;

use futures_util::future::LocalBoxFuture;

pub use endpoint::{Endpoint, is_loopback};

use crate::model::{Channel, Failure, Outcome, Remark, Request};
use stream::Streaming;

/// Every protocol, under the name that the config's `api` key gives it.
pub const APIS: &[Api] = &[
    Api { name: "chat", kind: ApiKind::Network(Streaming::<chat::Chat>::open) },
    Api { name: "responses", kind: ApiKind::Network(Streaming::<responses::Responses>::open) },
    Api { name: "anthropic", kind: ApiKind::Network(Streaming::<anthropic::Anthropic>::open) },
    Api { name: "sim", kind: ApiKind::InProcess(sim::Simulator::open) },
];

pub struct Api {
    pub name: &'static str,
    pub kind: ApiKind,
}

pub enum ApiKind {
    Network(fn(Endpoint) -> Result<Box<dyn Backend>, SetupError>),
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
    fn client(&self) -> reqwest::Result<reqwest::Client>;

    fn call<'a>(
        &'a self,
        http: &'a reqwest::Client,
        request: &'a Request,
        policy: Policy,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome>;

    /// The models on offer, or `None` if the provider has no listing.
    fn models<'a>(
        &'a self,
        http: &'a reqwest::Client,
    ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, Failure>>;
}

/// Receives a call's output the moment that it is decoded.
pub trait Sink {
    /// `text` is never empty.
    fn write(&mut self, channel: Channel, text: &str);

    fn remark(&mut self, _: Remark) {}
}

/// How hard a call tries.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Further attempts after a passing fault, while there has been no output.
    pub retries: u32,
    /// Asks for no more output tokens than this.
    pub ceiling: Option<u32>,
}

impl Policy {
    pub const TURN: Self = Self { retries: 2, ceiling: None };
    pub const PING: Self = Self { retries: 0, ceiling: Some(16) };
}
