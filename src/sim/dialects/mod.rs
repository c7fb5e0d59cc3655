//! How each LLM protocol writes a scripted answer, fully enough for its vendor's own client library.

mod anthropic;
mod chat;
mod dialect;
mod responses;

pub use anthropic::Anthropic;
pub use chat::Chat;
pub use dialect::{AnswerSoFar, Dialect};
pub use responses::Responses;
