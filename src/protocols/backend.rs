//! The interface that every protocol implements, and the options of one call.

use futures_util::future::LocalBoxFuture;

use super::agents::AgentBackend;
use super::http;
use super::llm::params::FIRST_BUDGET;
use super::llm::passthrough::Passthrough;
use super::sink::Sink;
use crate::model::{Capabilities, Outcome, ProviderRequest, TurnError};

/// One configured provider, as its protocol sees it.
///
/// All worker threads share the backend, and each passes in its own HTTP client.
pub trait Backend: Send + Sync {
    /// Makes an HTTP client for this provider. Its connections belong to the thread that first uses them.
    fn client(&self) -> Result<http::Client, http::Error>;

    /// What this provider can take in a request.
    fn capabilities(&self) -> Capabilities {
        Capabilities::LLM
    }

    /// The most output tokens that one request to `model` may ask for.
    /// The default, `FIRST_BUDGET`, is what a request asks for until a provider has named a lower limit.
    fn output_limit(&self, _model: &str) -> u32 {
        FIRST_BUDGET
    }

    /// A way to forward a gateway request untranslated, if the provider itself speaks chat completions.
    fn passthrough(&self) -> Option<Passthrough<'_>> {
        None
    }

    /// The operations that only an agent has, if this is an agent.
    ///
    /// An agent acts on the world, so a call to it is never repeated, and never starts before its turn is
    /// stored.
    fn agent(&self) -> Option<&dyn AgentBackend> {
        None
    }

    /// Sends `request` and streams the answer into `sink`.
    fn call<'a>(
        &'a self,
        http: &'a http::Client,
        request: &'a ProviderRequest,
        options: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome>;

    /// Lists the provider's models. Gives `None` if the provider has no listing.
    fn models<'a>(
        &'a self,
        http: &'a http::Client,
    ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>>;
}

/// How often a call may try, and how much output it may ask for.
#[derive(Clone, Copy, Debug)]
pub struct CallOptions {
    /// How many more attempts may follow a transient error, as long as there has been no output.
    pub retries: u32,
    /// The most output tokens that the call may ask for.
    pub ceiling: Option<u32>,
    /// A *correction* changes a parameter that the provider rejected, such as the limit on output tokens.
    ///
    /// If set, a request whose parameters were rejected is not corrected and sent again, though later
    /// calls still use the correction. Without a `ceiling`, the call also avoids stating a limit on output
    /// tokens that the provider might reject. An agent's lost session then fails the call, and is not replaced.
    pub skips_corrections: bool,
}

impl CallOptions {
    /// For a turn of a conversation.
    pub const TURN: Self = Self { retries: 2, ceiling: None, skips_corrections: false };
    /// For checking that a provider answers at all, which takes only a few output tokens.
    pub const PING: Self = Self { retries: 0, ceiling: Some(16), skips_corrections: false };

    /// For a benchmark, where each call must be exactly one request.
    pub fn measuring(ceiling: Option<u32>) -> Self {
        Self { retries: 0, ceiling, skips_corrections: true }
    }
}
