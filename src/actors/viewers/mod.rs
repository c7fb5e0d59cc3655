//! From an event to the connections that watch it: `journal`, then `audience`, then each viewer's `outbox`.

pub mod audience;
mod doorbell;
pub mod journal;
pub mod outbox;
pub mod viewer;
