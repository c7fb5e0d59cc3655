//! What an LLM protocol must provide: how it writes a request, and how it decodes a response.

use serde::Serialize;

use super::output::Output;
use super::params::RequestParams;
use crate::model::ProviderRequest;
use crate::protocols::endpoint::Versioned;

/// Everything that is particular to one LLM protocol.
pub trait LlmProtocol: Send + Sync + 'static {
    type Decoder: Decoder;

    /// The path that requests are posted to, after the API's version.
    const ROUTE: &'static str;
    /// Where a base URL may already name the API's version.
    const VERSIONED: Versioned = Versioned::AnySegment;
    /// Headers that every request has.
    const HEADERS: &'static [(&'static str, &'static str)] = &[];
    /// A header that carries the API key, in addition to `Authorization`.
    const KEY_HEADER: Option<&'static str> = None;
    /// Whether this is the gateway's own protocol, so that gateway requests can be forwarded untranslated.
    const IS_CHAT_COMPLETIONS: bool = false;

    /// The parameters of a first request, before the provider has rejected any.
    fn default_params() -> RequestParams;

    /// The fields of the request's body that carry the system prompt and the history.
    ///
    /// A reasoning part is written only if its signature came from this protocol.
    fn prompt_fields(request: &ProviderRequest, params: &RequestParams) -> impl Serialize;
}

/// Turns one protocol's events into an answer. A decoder has no socket, clock or actor.
pub trait Decoder: Default {
    /// Decodes one event of a stream. `name` is from its `event:` line, and `data` is its JSON.
    ///
    /// Returns `false` if the protocol has no such event.
    fn event(&mut self, name: &str, data: &str, output: &mut Output) -> Result<bool, DecodeError>;

    /// Decodes a response that was not streamed. Returns `false` if `body` is not an answer in this protocol.
    fn whole(&mut self, body: &str, output: &mut Output) -> Result<bool, DecodeError>;

    /// Writes out anything that is still held back. This is called once, however the response ended.
    fn finish(&mut self, _output: &mut Output) {}
}

/// Why an event could not be decoded into part of an answer.
#[derive(Debug)]
pub enum DecodeError {
    /// The event is not the JSON that the protocol expects.
    Malformed(serde_json::Error),
    /// The event reports an error. The caller reads it, because errors follow no one protocol's format.
    Reported,
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error)
    }
}
