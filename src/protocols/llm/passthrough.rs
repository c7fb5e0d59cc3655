//! A caller's own chat completion, passed to a provider that speaks them. Only usage and errors are read.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use http_body::Body as _;
use indexmap::IndexMap;
use regex::Regex;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::time::{Instant, Sleep, sleep, timeout};
use url::Url;

use super::chat::read_usage;
use super::stream::{KEEP_ALIVE_SILENCES, accepted, drain, silent};
use crate::model::{TurnError, TurnErrorKind, Usage};
use crate::protocols::Endpoint;
use crate::protocols::error::{ERROR_BODY_LIMIT, ProviderError, pattern};
use crate::protocols::framer::{Framer, SIZE_LIMIT, Tail, oversized};
use crate::protocols::http::{Body, Client, HeaderMap, Response};
use crate::protocols::json::{has_too_many_values, is_error, items};

const LARGEST_ENVELOPE: usize = 400;
/// Even the smallest frame holds a token.
const LEAST_CONTENT: usize = 4;

/// A request's fields, as the caller wrote them.
pub type Fields = IndexMap<String, Box<RawValue>>;

pub struct Passthrough<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) url: &'a Url,
    pub(super) headers: &'a HeaderMap,
}

/// A provider's answer on its way to the caller.
pub struct PassthroughStream {
    body: Body,
    heard: Instant,
    /// When it last sent more than a keep-alive.
    advanced: Instant,
    alarm: Pin<Box<Sleep>>,
    framer: Framer,
    /// Only we asked for usage, so the caller does not expect its chunk.
    hides_usage: bool,
    finished: bool,
    terminated: bool,
    /// The smallest frame so far, which is taken to be all envelope.
    envelope: usize,
    pub usage: Usage,
}

impl PassthroughStream {
    fn poll_chunk(
        &mut self,
        cx: &mut Context,
        silence: Duration,
    ) -> Poll<Result<Option<Bytes>, ProviderError>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            // A caller who is slow to read leaves a pause that is not the provider's.
            let waited = std::mem::replace(&mut self.heard, Instant::now()) - self.advanced;
            if waited > silence * KEEP_ALIVE_SILENCES {
                return Poll::Ready(Err(silent(waited)));
            }
            let chunk = frame.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()));
            return Poll::Ready(chunk.transpose().map_err(ProviderError::transport));
        }
        // Moving a timer for every token would cost more than the token, so it moves only when it fires.
        loop {
            ready!(self.alarm.as_mut().poll(cx));
            if self.heard.elapsed() >= silence {
                return Poll::Ready(Err(silent(silence)));
            }
            self.alarm.as_mut().reset(self.heard + silence);
        }
    }
}

impl Passthrough<'_> {
    /// The operator's `extra_body` fills only what the caller left out.
    pub async fn open(
        &self,
        http: &Client,
        mut fields: Fields,
        model: &str,
        streams: bool,
    ) -> Result<PassthroughStream, TurnError> {
        let raw = |value: &Value| to_raw_value(value).expect("a JSON value is JSON");
        fields.insert("model".into(), raw(&model.into()));
        for (name, value) in self.endpoint.extra_body.iter().filter(|(name, _)| *name != "stream_options") {
            fields.entry(name.clone()).or_insert_with(|| raw(value));
        }
        let theirs = fields.shift_remove("stream_options");
        let mut options: Map<_, _> =
            theirs.as_ref().and_then(|options| serde_json::from_str(options.get()).ok()).unwrap_or_default();
        let hides_usage = streams && options.insert("include_usage".into(), true.into()) != Some(true.into());
        let ours = if streams { Some(raw(&options.into())) } else { theirs.clone() };
        fields.extend(ours.map(|options| ("stream_options".into(), options)));
        let mut sent = self.send(http, &fields).await;
        if streams
            && theirs.is_none()
            && sent.as_ref().is_err_and(|fault| fault.prose.contains("stream_options"))
        {
            fields.pop();
            sent = self.send(http, &fields).await;
        }
        let response = sent.map_err(|fault| self.show(&fault))?;
        Ok(PassthroughStream {
            body: response.into_body(),
            heard: Instant::now(),
            advanced: Instant::now(),
            alarm: Box::pin(sleep(self.endpoint.options.silence)),
            framer: Framer::default(),
            hides_usage,
            finished: false,
            terminated: false,
            envelope: LARGEST_ENVELOPE,
            usage: Usage::default(),
        })
    }

    /// The body of an answer that is not streamed.
    pub async fn whole(&self, passed: &mut PassthroughStream) -> Result<Vec<u8>, TurnError> {
        let (mut body, silence) = (Vec::new(), self.endpoint.options.silence);
        let reading = async {
            while body.len() <= SIZE_LIMIT
                && let Some(chunk) = poll_fn(|cx| passed.poll_chunk(cx, silence)).await?
            {
                body.extend_from_slice(&chunk);
            }
            // The rest may be large, as with log probabilities, and is not ours to read.
            let read = |field: Option<&&RawValue>| {
                let text = field.map(|raw| raw.get()).filter(|text| !has_too_many_values(text.as_bytes()));
                text.and_then(|text| text.parse::<Value>().ok()).unwrap_or_default()
            };
            match serde_json::from_slice::<HashMap<String, &RawValue>>(&body) {
                _ if body.len() > SIZE_LIMIT => Err(oversized("an answer")),
                Ok(answer) if !is_error(&read(answer.get("error"))) => {
                    Ok(read_usage(&read(answer.get("usage"))))
                }
                _ => Err(ProviderError::in_stream(&String::from_utf8_lossy(
                    &body[..body.len().min(ERROR_BODY_LIMIT)],
                ))),
            }
        };
        passed.usage = reading.await.map_err(|fault| self.show(&fault))?;
        Ok(body)
    }

    /// Adds what has arrived to `frames`. Gives their number and about how many bytes of answer they hold,
    /// or `None` after the last.
    pub fn poll_frames(
        &self,
        passed: &mut PassthroughStream,
        cx: &mut Context,
        frames: &mut BytesMut,
    ) -> Poll<Result<Option<(u32, usize)>, TurnError>> {
        if passed.terminated {
            drain(std::mem::take(&mut passed.body));
            return Poll::Ready(Ok(None));
        }
        let chunk = ready!(passed.poll_chunk(cx, self.endpoint.options.silence));
        Poll::Ready(
            chunk.and_then(|chunk| self.read(passed, chunk, frames)).map_err(|fault| self.show(&fault)),
        )
    }

    fn read(
        &self,
        passed: &mut PassthroughStream,
        chunk: Option<Bytes>,
        frames: &mut BytesMut,
    ) -> Result<Option<(u32, usize)>, ProviderError> {
        let Some(chunk) = chunk else {
            match passed.framer.end()? {
                Tail::Event(last) => self.pass(passed, &last.data, frames),
                Tail::Json(body)
                    if body.parse::<Value>().is_ok_and(|json| !items(&json["choices"]).is_empty()) =>
                {
                    let whole =
                        ProviderError::new(TurnErrorKind::Protocol, "The provider did not stream its answer");
                    return Err(whole.hinting("Send `stream: false`."));
                }
                Tail::Json(body) => return Err(ProviderError::in_stream(&body)),
                Tail::Nothing => {}
            }
            let cut = || {
                ProviderError::new(
                    TurnErrorKind::Network,
                    "The provider's stream ended before its answer did",
                )
            };
            return passed.finished.then_some(None).ok_or_else(cut);
        };
        let (mut rest, mut count, mut content) = (&chunk[..], 0, 0);
        while !passed.terminated
            && let Some(event) = passed.framer.next(&mut rest)?
        {
            self.pass(passed, &event.data, frames);
            (passed.advanced, passed.terminated) = (passed.heard, event.data == "[DONE]");
            if !passed.terminated {
                passed.envelope = passed.envelope.min(event.data.len());
                (count, content) =
                    (count + 1, content + (event.data.len() - passed.envelope).max(LEAST_CONTENT));
            }
        }
        Ok(Some((count, content)))
    }

    fn pass(&self, passed: &mut PassthroughStream, data: &str, frames: &mut BytesMut) {
        // Nearly every frame is a plain delta, which is not worth parsing.
        static NOTABLE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#""(usage|error|finish_reason)" *: *[{"]"#));
        let mut data = std::borrow::Cow::Borrowed(data);
        passed.finished |= data == "[DONE]";
        if NOTABLE.is_match(&data)
            && let Ok(chunk) = serde_json::from_str::<Value>(&data)
        {
            let (choices, failed) = (items(&chunk["choices"]), is_error(&chunk["error"]));
            passed.usage = passed.usage.updated(read_usage(&chunk["usage"]));
            passed.finished |= failed
                || choices
                    .iter()
                    .any(|choice| choice["finish_reason"].as_str().is_some_and(|why| !why.is_empty()));
            if failed || choices.iter().any(|choice| is_error(&choice["error"])) {
                data = self.endpoint.redact(&data).into();
            } else if passed.hides_usage && choices.is_empty() {
                return;
            }
        }
        for line in data.split('\n') {
            ["data: ", line, "\n"].iter().for_each(|part| frames.put_slice(part.as_bytes()));
        }
        frames.put_u8(b'\n');
    }

    async fn send(&self, http: &Client, fields: &Fields) -> Result<Response, ProviderError> {
        let (sending, silence) = (
            http.post(self.url.clone()).headers(self.headers.clone()).json(fields).repeatable().send(),
            self.endpoint.options.silence,
        );
        accepted(
            timeout(silence, sending)
                .await
                .map_err(|_| silent(silence))?
                .map_err(ProviderError::transport)?,
        )
        .await
    }

    fn show(&self, fault: &ProviderError) -> TurnError {
        fault.shown(|text| self.endpoint.redact(text))
    }
}
