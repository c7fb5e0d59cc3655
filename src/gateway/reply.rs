//! An answer's pieces, as a chat completion or its chunks.

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use serde_json::{Value, json};

use crate::model::{Channel, Usage, now};
use crate::server::error::{ApiError, ErrorKind};
use crate::server::sse;

pub enum Piece {
    Written(Channel, String),
    /// The last. `text`, if set, is the whole answer.
    End {
        reason: &'static str,
        usage: Usage,
        text: Option<String>,
    },
}

pub type Pieces = LocalBoxStream<'static, Result<Piece, ApiError>>;

pub struct Reply {
    head: Value,
    streams: bool,
    wants_usage: bool,
    has_text: bool,
}

impl Reply {
    pub fn new(model: String, streams: bool, wants_usage: bool) -> Self {
        let object = if streams { "chat.completion.chunk" } else { "chat.completion" };
        let head = json!({"id": format!("chatcmpl-{}", ulid::Ulid::generate()), "object": object, "created": now() / 1000, "model": model});
        Self { head, streams, wants_usage, has_text: false }
    }

    pub async fn send(mut self, mut pieces: Pieces) -> Result<HttpResponse, ApiError> {
        let (mut written, mut reasoning) = (String::new(), None::<String>);
        loop {
            // Even a stream waits for its first piece, so that a refusal gets its status.
            match pieces.next().await.unwrap_or_else(|| Err(stopped()))? {
                first if self.streams => {
                    let opening = self.delta(json!({"role": "assistant", "content": ""}), None);
                    let rest = stream::iter([Ok(first)]).chain(pieces).map(move |piece| self.frames(piece));
                    return Ok(sse::stream(
                        stream::iter([opening]).chain(rest).map(|frames| Ok(Bytes::from(frames))),
                    ));
                }
                Piece::Written(Channel::Text, text) => written += &text,
                Piece::Written(Channel::Reasoning, text) => *reasoning.get_or_insert_default() += &text,
                Piece::End { reason, usage, text } => {
                    let mut message = json!({"role": "assistant", "content": text.unwrap_or(written)});
                    reasoning.into_iter().for_each(|text| message["reasoning_content"] = text.into());
                    let choice = json!({"index": 0, "message": message, "finish_reason": reason});
                    return Ok(HttpResponse::Ok().json(self.body(json!([choice]), Some(usage))));
                }
            }
        }
    }

    fn frames(&mut self, piece: Result<Piece, ApiError>) -> String {
        match piece {
            Ok(Piece::Written(Channel::Reasoning, text)) => {
                self.delta(json!({"reasoning_content": text}), None)
            }
            Ok(Piece::Written(Channel::Text, text)) => {
                self.has_text = true;
                self.delta(json!({"content": text}), None)
            }
            Ok(Piece::End { reason, usage, text }) => {
                let unstreamed =
                    text.filter(|_| !self.has_text).map_or(json!({}), |text| json!({"content": text}));
                let usage =
                    if self.wants_usage { frame(&self.body(json!([]), Some(usage))) } else { String::new() };
                format!("{}{usage}data: [DONE]\n\n", self.delta(unstreamed, Some(reason)))
            }
            Err(error) => frame(&error.in_openai_shape()),
        }
    }

    fn delta(&self, delta: Value, reason: Option<&str>) -> String {
        frame(&self.body(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), None))
    }

    fn body(&self, choices: Value, usage: Option<Usage>) -> Value {
        let mut body = self.head.clone();
        body["choices"] = choices;
        if let Some((input, output)) = usage.and_then(|usage| usage.input_tokens.zip(usage.output_tokens)) {
            body["usage"] = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(output)});
        }
        body
    }
}

pub fn frame(json: &Value) -> String {
    format!("data: {json}\n\n")
}

pub fn stopped() -> ApiError {
    ApiError::new(ErrorKind::Conflict, "the answer was stopped before its end")
}
