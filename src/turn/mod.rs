//! What a turn sends, and what to do when a request ends. Plain functions: no socket, clock or actor.

mod ladder;
mod prompt;
mod title;

pub use ladder::{Next, after_agent_turn, after_first_request, continuation, initial};
pub use prompt::SystemPrompt;
pub use title::session_title;
