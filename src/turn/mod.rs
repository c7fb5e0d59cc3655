//! What a turn sends, and what to do when a request ends. Plain functions: no socket, clock or actor.
//!
//! The conversation decides when to call the provider. The [`RequestBuilder`] builds each request, and
//! makes it smaller if the provider rejects it for its size. [`after_answer`] decides whether an answer is
//! final or needs another request.

mod choices;
mod context;
mod exchange;
mod handover;
mod images;
mod next;
mod prompt;
mod request_builder;
mod shrink;
mod timestamps;
mod title;

pub use choices::{split_choices, visible_end};
pub use context::{mark_changed, quote, without_credentials};
pub use exchange::unsent_quote;
pub use handover::session_has_turn;
pub use images::{gather, is_image_supported, read_image};
pub use next::{Next, after_answer};
pub use prompt::SystemPrompt;
pub use request_builder::{RequestBuilder, RequestKind};
pub use title::session_title;

#[cfg(test)]
mod tests;
