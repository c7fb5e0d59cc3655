//! How each LLM protocol writes a scripted answer, fully enough for its vendor's own client library.
//!
//! A *dialect* is one protocol's format. A *scripted* answer is one that `protocols::sim` has planned from the
//! prompt.
//!
//! - `dialect` has the [`Dialect`] trait, and [`AnswerSoFar`], the reasoning and text that have been produced.
//! - `anthropic` is Anthropic's Messages API.
//! - `chat` is OpenAI's chat completions.
//! - `responses` is OpenAI's Responses API.

mod anthropic;
mod chat;
mod dialect;
mod responses;

pub use anthropic::Anthropic;
pub use chat::Chat;
pub use dialect::{AnswerSoFar, Dialect};
pub use responses::Responses;
