//! Writes an answer in OpenAI's shape: as one chat completion, or as its chunks.
//!
//! This serves agents, and LLMs that speak another protocol. A *frame* is one server-sent event, and holds one chunk.

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{Channel, Usage, now};
use crate::server::error::{ApiError, ErrorKind};
use crate::server::sse;

/// An answer as it arrives. It ends with [`AnswerEvent::End`] or an error, unless its call is cancelled.
pub type AnswerEvents = LocalBoxStream<'static, Result<AnswerEvent, ApiError>>;

/// One event of an answer, whatever protocol it came in.
pub enum AnswerEvent {
    /// More text or reasoning.
    Delta(Channel, String),
    End(AnswerEnd),
}

/// How an answer ended.
pub struct AnswerEnd {
    pub reason: FinishReason,
    pub usage: Usage,
    /// An agent's final version of the answer, which can differ from what it streamed.
    pub whole_text: Option<String>,
}

/// OpenAI's `finish_reason`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
}

/// The request's `stream_options`.
#[derive(Clone, Copy)]
pub struct StreamOptions {
    /// Whether the caller wants a last chunk with the usage.
    pub include_usage: bool,
}

/// Writes the reply to one request.
pub struct GatewayReply {
    /// The fields that the completion, or each of its chunks, starts with.
    common_fields: Value,
    has_streamed_text: bool,
}

impl GatewayReply {
    /// `model` is the name that the caller used.
    pub fn new(model: String) -> Self {
        let id = format!("chatcmpl-{}", ulid::Ulid::generate());
        let unix_seconds = now() / 1000;
        let common_fields =
            json!({"id": id, "object": "chat.completion", "created": unix_seconds, "model": model});
        Self { common_fields, has_streamed_text: false }
    }

    /// Waits for the whole answer, and replies with one completion.
    pub async fn whole(self, mut events: AnswerEvents) -> Result<HttpResponse, ApiError> {
        let mut text = String::new();
        let mut reasoning = String::new();
        let end = loop {
            match events.next().await.ok_or_else(stopped)?? {
                AnswerEvent::Delta(Channel::Text, delta) => text += &delta,
                AnswerEvent::Delta(Channel::Reasoning, delta) => reasoning += &delta,
                AnswerEvent::End(end) => break end,
            }
        };
        let mut message = json!({"role": "assistant", "content": end.whole_text.unwrap_or(text)});
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
        let choice = json!({"index": 0, "message": message, "finish_reason": end.reason});
        Ok(HttpResponse::Ok().json(self.body(json!([choice]), end.usage)))
    }

    /// Replies with a stream of chunks. The response starts only with the first event, so that an error before then
    /// gets its own HTTP status.
    pub async fn stream(
        mut self,
        mut events: AnswerEvents,
        options: StreamOptions,
    ) -> Result<HttpResponse, ApiError> {
        self.common_fields["object"] = "chat.completion.chunk".into();
        let first = events.next().await.ok_or_else(stopped)??;
        let opening = self.delta_frame(json!({"role": "assistant", "content": ""}), None);
        let rest = stream::iter([Ok(first)]).chain(events).map(move |event| self.frames(event, options));
        let frames = stream::iter([opening]).chain(rest);
        Ok(sse::stream(frames.map(|frames| Ok(Bytes::from(frames)))))
    }

    /// The frames that stand for one event.
    fn frames(&mut self, event: Result<AnswerEvent, ApiError>, options: StreamOptions) -> String {
        match event {
            Ok(AnswerEvent::Delta(Channel::Reasoning, text)) => {
                self.delta_frame(json!({"reasoning_content": text}), None)
            }
            Ok(AnswerEvent::Delta(Channel::Text, text)) => {
                self.has_streamed_text = true;
                self.delta_frame(json!({"content": text}), None)
            }
            Ok(AnswerEvent::End(end)) => self.closing_frames(end, options),
            Err(error) => frame(&error.in_openai_shape()),
        }
    }

    fn closing_frames(&self, end: AnswerEnd, options: StreamOptions) -> String {
        // Some agents stream nothing, and give their text only at the end.
        let delta = match end.whole_text {
            Some(text) if !self.has_streamed_text => json!({"content": text}),
            _ => json!({}),
        };
        let mut frames = self.delta_frame(delta, Some(end.reason));
        if options.include_usage {
            frames += &frame(&self.body(json!([]), end.usage));
        }
        frames + "data: [DONE]\n\n"
    }

    fn delta_frame(&self, delta: Value, reason: Option<FinishReason>) -> String {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": reason});
        frame(&self.body(Value::Array(vec![choice]), Usage::default()))
    }

    /// A completion or a chunk. It has `usage` only if both counts are known.
    fn body(&self, choices: Value, usage: Usage) -> Value {
        let mut body = self.common_fields.clone();
        body["choices"] = choices;
        if let Usage { input_tokens: Some(input), output_tokens: Some(output), .. } = usage {
            let total = input.saturating_add(output);
            body["usage"] =
                json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": total});
        }
        body
    }
}

/// Writes `json` as one server-sent event.
pub fn frame(json: &Value) -> String {
    format!("data: {json}\n\n")
}

/// The error for a call that was cancelled from outside, as when the caller's token is revoked.
pub fn stopped() -> ApiError {
    ApiError::new(ErrorKind::Conflict, "the answer was stopped before its end")
}
