//! What a turn sends, and what to do when a request ends. Plain functions: no socket, clock or actor.

mod ladder;
mod prompt;

pub use ladder::{Next, after_first_request, continuation, initial};
pub use prompt::SystemPrompt;
