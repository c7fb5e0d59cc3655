//! The protocols of LLM providers: `chat`, `responses` and `anthropic`, and the code that they share.
//!
//! A protocol implements [`protocol::LlmProtocol`]: it writes a request's messages and decodes events, with
//! no socket or clock. Around it, `stream` sends the request, `reader` feeds the response to the decoder,
//! `output` passes what is decoded to the sink, and `negotiate` retries, with corrected parameters if the
//! provider rejected them. `passthrough` forwards a gateway request without translating it.
//!
//! - `content`: a message's `content` field in a request.
//! - `params`: the request parameters that a provider may reject, such as the limit on output tokens.
//! - `correction`: reads an error for the change to those parameters that it calls for.
//! - `image`: checks an image that a model made.
//! - `usage`: the token counts of chat completions.
//! - `think`: separates a leading `<think>` block from the answer.
//! - `reasoning_details`: joins the fragments of signed or encrypted reasoning in chat completions.
//! - `chunk_template`: decodes a chat chunk without parsing it, if only its text is new.

pub mod anthropic;
pub mod chat;
mod chunk_template;
pub mod content;
pub mod correction;
mod image;
pub mod negotiate;
mod output;
pub mod params;
pub mod passthrough;
mod protocol;
mod reader;
mod reasoning_details;
pub mod responses;
pub mod stream;
mod think;
mod usage;

#[cfg(test)]
mod tests;
