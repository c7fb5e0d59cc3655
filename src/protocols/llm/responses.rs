//! OpenAI's Responses API. This file writes requests; `decoder` reads the events that come back.

mod decoder;

use serde::Serialize;
use serde_json::{Value, json};

pub use decoder::ResponsesDecoder;

use super::content::Content;
use super::params::{BudgetField, IfRejected, RequestParams};
use super::protocol::LlmProtocol;
use crate::model::{HistoryMessage, Part, ProviderRequest, Role, Signature};

/// The protocol that `api = "responses"` selects.
pub struct Responses;

impl LlmProtocol for Responses {
    type Decoder = ResponsesDecoder;

    const ROUTE: &'static str = "/responses";

    fn default_params() -> RequestParams {
        // The field that limits the output tokens, and what to do if the provider does not know it.
        let budget = BudgetField { name: "max_output_tokens", if_rejected: IfRejected::Drop };
        // Unless told otherwise, OpenAI stores every conversation.
        RequestParams::new(budget, [("store", Value::Bool(false))])
    }

    fn prompt_fields(request: &ProviderRequest, _: &RequestParams) -> impl Serialize {
        let mut input = Vec::with_capacity(request.history.len());
        for message in &request.history {
            match message.role {
                Role::User => input.push(user_item(message)),
                Role::Assistant => input.extend(message.parts.iter().filter_map(answer_item)),
            }
        }
        ResponsesPrompt { instructions: request.system.as_deref(), input }
    }
}

#[derive(Serialize)]
struct ResponsesPrompt<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<&'a str>,
    input: Vec<InputItem<'a>>,
}

/// One entry of a request's `input`.
#[derive(Serialize)]
#[serde(untagged)]
enum InputItem<'a> {
    Message {
        #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
        kind: Option<&'static str>,
        role: Role,
        content: Content<'a>,
    },
    Reasoning(Value),
}

fn user_item(message: &HistoryMessage) -> InputItem<'_> {
    let content = Content::new(&message.parts, |part| match part {
        Part::Text { text } => Some(json!({"type": "input_text", "text": text})),
        Part::Image { url } => Some(json!({"type": "input_image", "image_url": url, "detail": "auto"})),
        Part::Reasoning { .. } | Part::Tool(_) | Part::Notice { .. } => None,
    });
    InputItem::Message { kind: None, role: Role::User, content }
}

/// Writes one part of an answer as an item of its own, or gives `None` for a part that is not sent.
fn answer_item(part: &Part) -> Option<InputItem<'_>> {
    match part {
        Part::Text { text } => Some(InputItem::Message {
            // llama.cpp rejects an assistant's item that has no type.
            kind: Some("message"),
            role: Role::Assistant,
            content: Content::Plain((&**text).into()),
        }),
        Part::Reasoning { text, signature } => {
            // A signature is opaque data that a provider needs back in order to accept its earlier reasoning.
            // Reasoning without one from this protocol is not sent.
            let Signature::Responses { item_id, encrypted_content } = signature.as_deref()? else {
                return None;
            };
            let summary =
                if text.is_empty() { json!([]) } else { json!([{"type": "summary_text", "text": text}]) };
            let mut item =
                json!({"type": "reasoning", "summary": summary, "encrypted_content": encrypted_content});
            if !item_id.is_empty() {
                item["id"] = item_id.as_str().into();
            }
            Some(InputItem::Reasoning(item))
        }
        Part::Tool(_) | Part::Image { .. } | Part::Notice { .. } => None,
    }
}
