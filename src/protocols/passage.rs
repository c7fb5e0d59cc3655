//! A caller's own chat completion, passed to a provider that speaks them. Only usage and errors are read.

use std::sync::LazyLock;

use bytes::{BufMut, Bytes, BytesMut};
use indexmap::IndexMap;
use regex::Regex;
use reqwest::header::HeaderMap;
use reqwest::{Client, Response};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::time::timeout;
use url::Url;

use super::Endpoint;
use super::chat::read_usage;
use super::fault::{Fault, pattern};
use super::framer::{Framer, SIZE_LIMIT, Tail, oversized};
use super::json::{is_error, items};
use super::stream::{accepted, read_up_to, silent};
use crate::model::{Failure, FailureKind, Usage};

const LARGEST_ENVELOPE: usize = 400;
/// Even the smallest frame holds a token.
const LEAST_CONTENT: usize = 4;

/// A request's fields, as the caller wrote them.
pub type Fields = IndexMap<String, Box<RawValue>>;

pub struct Passage<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) url: &'a Url,
    pub(super) headers: &'a HeaderMap,
}

/// A provider's answer on its way to the caller.
pub struct Passed {
    response: Response,
    framer: Framer,
    /// Only we asked for usage, so the caller does not expect its chunk.
    hides_usage: bool,
    finished: bool,
    /// The smallest frame so far, which is taken to be all envelope.
    envelope: usize,
    pub usage: Usage,
}

impl Passage<'_> {
    /// The operator's `extra_body` fills only what the caller left out.
    pub async fn open(
        &self,
        http: &Client,
        mut fields: Fields,
        model: &str,
        streams: bool,
    ) -> Result<Passed, Failure> {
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
        Ok(Passed {
            response,
            framer: Framer::default(),
            hides_usage,
            finished: false,
            envelope: LARGEST_ENVELOPE,
            usage: Usage::default(),
        })
    }

    /// The body of an answer that is not streamed.
    pub async fn whole(&self, passed: &mut Passed) -> Result<Vec<u8>, Failure> {
        let (mut body, silence) = (Vec::new(), self.endpoint.waits.silence);
        let reading = async {
            timeout(silence, read_up_to(SIZE_LIMIT, &mut passed.response, &mut body))
                .await
                .map_err(|_| silent(silence))?
                .map_err(Fault::transport)?;
            match serde_json::from_slice::<Value>(&body) {
                _ if body.len() > SIZE_LIMIT => Err(oversized("an answer")),
                Ok(answer) if !is_error(&answer["error"]) => Ok(read_usage(&answer["usage"])),
                _ => Err(Fault::in_stream(&String::from_utf8_lossy(&body))),
            }
        };
        passed.usage = reading.await.map_err(|fault| self.show(&fault))?;
        Ok(body)
    }

    /// The frames that have arrived, and about how many bytes of answer they hold. `None` after the last.
    pub async fn next(&self, passed: &mut Passed) -> Result<Option<(Bytes, usize)>, Failure> {
        let silence = self.endpoint.waits.silence;
        let reading = async {
            let chunk = timeout(silence, passed.response.chunk()).await.map_err(|_| silent(silence))?;
            let (mut frames, mut count) = (BytesMut::new(), 0);
            let Some(chunk) = chunk.map_err(Fault::transport)? else {
                match passed.framer.end() {
                    Tail::Event(last) => self.pass(passed, &last.data, &mut frames),
                    Tail::Json(body) => return Err(Fault::in_stream(&body)),
                    Tail::Nothing if passed.finished => return Ok(None),
                    Tail::Nothing => {
                        return Err(Fault::new(
                            FailureKind::Network,
                            "The provider's stream ended before its answer did",
                        ));
                    }
                }
                return Ok(Some((frames.freeze(), LEAST_CONTENT)));
            };
            frames.reserve(chunk.len());
            let mut rest = &chunk[..];
            while let Some(event) = passed.framer.next(&mut rest)? {
                self.pass(passed, &event.data, &mut frames);
                if event.data != "[DONE]" {
                    passed.envelope = passed.envelope.min(event.data.len());
                    count += (event.data.len() - passed.envelope).max(LEAST_CONTENT);
                }
            }
            Ok(Some((frames.freeze(), count)))
        };
        reading.await.map_err(|fault| self.show(&fault))
    }

    fn pass(&self, passed: &mut Passed, data: &str, frames: &mut BytesMut) {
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

    async fn send(&self, http: &Client, fields: &Fields) -> Result<Response, Fault> {
        let (sending, silence) = (
            http.post(self.url.clone()).headers(self.headers.clone()).json(fields).send(),
            self.endpoint.waits.silence,
        );
        accepted(timeout(silence, sending).await.map_err(|_| silent(silence))?.map_err(Fault::transport)?)
            .await
    }

    fn show(&self, fault: &Fault) -> Failure {
        fault.shown(|text| self.endpoint.redact(text))
    }
}
