//! What a turn sends, and what to do when a request ends. Plain functions: no socket, clock or actor.
//!
//! The conversation decides when to call the provider. The [`RequestBuilder`] builds each request, and
//! makes it smaller if the provider rejects it for its size. [`after_answer`] decides whether an answer is
//! final or needs another request.
//!
//! | Module | Job |
//! | --- | --- |
//! | `choices` | Finds the replies that a model offers at the end of an answer, and hides them while it streams |
//! | `context` | Formats attached texts, and the *quote* of an answer that a thread begins with. Cleans their URLs |
//! | `exchange` | Decides how an earlier turn appears in later requests |
//! | `handover` | Finds the turns that an agent's session has missed, and writes them as a transcript |
//! | `images` | Checks images, and keeps them within their limits |
//! | `next` | Decides what follows the end of a call |
//! | `prompt` | Builds the system prompt |
//! | `request_builder` | Builds each request of a turn. A `RequestKind` says which: first, continuation or rewrite |
//! | `shrink` | Decides what to leave out of a request that is too large |
//! | `timestamps` | Checks an answer about a video for the times that it should cite |
//! | `title` | Makes the title of an agent's session |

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

pub use choices::{showable_len, split_offered_replies};
pub use context::{mark_changed_pages, quote, without_credentials};
pub use exchange::unsent_quote;
pub use handover::session_has_turn;
pub use images::{is_image_supported, merge_attachments, read_image};
pub use next::{Next, after_answer};
pub use prompt::SystemPrompt;
pub use request_builder::{RequestBuilder, RequestKind};
pub use title::session_title;

#[cfg(test)]
mod tests;
