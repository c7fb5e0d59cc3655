//! What a turn sends, and what to do when a request ends. Plain functions: no socket, clock or actor.
//!
//! The conversation decides when to ask again; the [`RequestBuilder`] builds what is sent each time.

mod choices;
mod context;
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
pub use handover::has_turn;
pub use images::{gather, is_taken, read_image};
pub use next::{Next, after_answer};
pub use prompt::SystemPrompt;
pub use request_builder::{RequestBuilder, RequestKind, unsent_quote};
pub use title::session_title;
