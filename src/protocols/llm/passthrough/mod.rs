//! Passes a gateway caller's own chat completion request to a provider that speaks the same protocol.
//!
//! The request and the reply are not translated. Only their size, usage and errors are read, and secrets are removed
//! from errors.
//!
//! A *frame* is one server-sent event of a streamed reply.
//!
//! `body` reads a reply with a limit on silence, `stream` copies its frames, and `estimate` measures a
//! request or a reply for which the provider reports no usage.

mod body;
mod estimate;
mod stream;

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::BytesMut;
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::time::timeout;
use url::Url;

pub use stream::PassthroughStream;

use super::usage::read_usage;
use crate::model::{TurnError, Usage};
use crate::protocols::Endpoint;
use crate::protocols::error::{ERROR_BODY_LIMIT, ProviderError};
use crate::protocols::framer::{SIZE_LIMIT, oversized};
use crate::protocols::http::{Client, HeaderMap};
use crate::protocols::json::{has_too_many_values, is_error};
use crate::protocols::response::{accepted, silent};
use body::TimedBody;
use stream::UsageChunk;

const STREAM_OPTIONS: &str = "stream_options";

/// A request's top-level fields, each exactly as the caller wrote it.
pub type Fields = IndexMap<String, Box<RawValue>>;

/// The address and credentials of a provider that speaks chat completions.
pub struct Passthrough<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) url: &'a Url,
    pub(super) headers: &'a HeaderMap,
}

/// A reply that was not streamed.
pub struct WholeReply {
    pub body: Vec<u8>,
    pub usage: Usage,
    /// The bytes that the model wrote, from which its tokens are estimated. Zero if `usage` has the count.
    pub output_bytes: usize,
}

impl Passthrough<'_> {
    /// The size of a request in bytes, with a fixed allowance in place of each image or other embedded file.
    pub fn request_size(fields: &Fields) -> usize {
        let mut size = 0;
        for (name, value) in fields {
            size += if name == "messages" { estimate::messages_size(value.get()) } else { value.get().len() };
        }
        size
    }

    /// Sends a request that is not streamed, and reads the whole reply.
    pub async fn complete(
        &self,
        http: &Client,
        mut fields: Fields,
        model: &str,
    ) -> Result<WholeReply, TurnError> {
        self.add_provider_fields(&mut fields, model);
        let body = self.send(http, &fields).await.map_err(|error| self.redacted(&error))?;
        drop(fields);
        read_whole(body).await.map_err(|error| self.redacted(&error))
    }

    /// Sends a streamed request, and returns once the provider has accepted it. Usage is always asked for.
    pub async fn open(
        &self,
        http: &Client,
        mut fields: Fields,
        model: &str,
    ) -> Result<PassthroughStream, TurnError> {
        self.add_provider_fields(&mut fields, model);
        let callers_options = fields.shift_remove(STREAM_OPTIONS);
        let mut options: Map<String, Value> = match &callers_options {
            Some(options) => serde_json::from_str(options.get()).unwrap_or_default(),
            None => Map::new(),
        };
        let callers_include_usage = options.insert("include_usage".into(), true.into());
        let caller_wants_usage = callers_include_usage == Some(Value::Bool(true));
        fields.insert(STREAM_OPTIONS.into(), to_raw_json(&options.into()));

        let mut sent = self.send(http, &fields).await;
        // Some providers refuse `stream_options`. If only greenroom wanted them, the call can do without.
        if callers_options.is_none()
            && sent.as_ref().is_err_and(|error| error.full_text.contains(STREAM_OPTIONS))
        {
            fields.shift_remove(STREAM_OPTIONS);
            sent = self.send(http, &fields).await;
        }
        let body = sent.map_err(|error| self.redacted(&error))?;
        Ok(PassthroughStream::new(body, if caller_wants_usage { UsageChunk::Pass } else { UsageChunk::Hide }))
    }

    /// Appends the frames that have arrived on `stream` to `out`. Returns their number, or `None` after the last.
    pub fn poll_frames(
        &self,
        stream: &mut PassthroughStream,
        cx: &mut Context,
        out: &mut BytesMut,
    ) -> Poll<Result<Option<u32>, TurnError>> {
        stream.poll_frames(self.endpoint, cx, out).map_err(|error| self.redacted(&error))
    }

    /// Sets the provider's own name for the model, and adds the `extra_body` fields that the caller left out.
    fn add_provider_fields(&self, fields: &mut Fields, model: &str) {
        fields.insert("model".into(), to_raw_json(&model.into()));
        for (name, value) in &self.endpoint.extra_body {
            if name != STREAM_OPTIONS {
                fields.entry(name.clone()).or_insert_with(|| to_raw_json(value));
            }
        }
    }

    /// Sends the request, and returns the body of the reply if its status is a success.
    async fn send(&self, http: &Client, fields: &Fields) -> Result<TimedBody, ProviderError> {
        let max_silence = self.endpoint.options.silence;
        let sending =
            http.post(self.url.clone()).headers(self.headers.clone()).json(fields).repeatable().send();
        let sent = timeout(max_silence, sending).await.map_err(|_| silent(max_silence))?;
        // `accepted` turns an unsuccessful status into an error.
        let response = accepted(sent.map_err(ProviderError::transport)?).await?;
        Ok(TimedBody::new(response.into_body(), max_silence))
    }

    fn redacted(&self, error: &ProviderError) -> TurnError {
        error.to_turn_error(|text| self.endpoint.redact(text))
    }
}

fn to_raw_json(value: &Value) -> Box<RawValue> {
    to_raw_value(value).expect("a JSON value is JSON")
}

async fn read_whole(mut source: TimedBody) -> Result<WholeReply, ProviderError> {
    let mut body = Vec::new();
    while let Some(chunk) = poll_fn(|cx| source.poll_chunk(cx)).await? {
        body.extend_from_slice(&chunk);
        if body.len() > SIZE_LIMIT {
            return Err(oversized("an answer"));
        }
    }
    // `in_stream` reads any error that came with a successful status, streamed or not.
    let as_error =
        || ProviderError::in_stream(&String::from_utf8_lossy(&body[..body.len().min(ERROR_BODY_LIMIT)]));
    // Only two small fields are parsed. The rest can be large, as it is with log probabilities.
    let fields: HashMap<String, &RawValue> = serde_json::from_slice(&body).map_err(|_| as_error())?;
    if is_error(&parse_small(fields.get("error").copied())) {
        return Err(as_error());
    }
    let usage = read_usage(&parse_small(fields.get("usage").copied()));
    let output_bytes = match fields.get("choices") {
        Some(choices) if usage.output_tokens.is_none() => estimate::output_size(choices.get()),
        _ => 0,
    };
    Ok(WholeReply { body, usage, output_bytes })
}

/// Parses a field of a reply. The result is null if the field is missing, or too large to parse safely.
fn parse_small(field: Option<&RawValue>) -> Value {
    match field.map(RawValue::get) {
        Some(json) if !has_too_many_values(json.as_bytes()) => json.parse().unwrap_or_default(),
        _ => Value::Null,
    }
}
