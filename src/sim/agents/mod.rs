//! One simulated agent (`agent`), which `acp`, `bridge`, `hermes`, `opencode` and `squilla` each present in one
//! protocol. `streams` has what they share.

pub mod acp;
mod agent;
pub mod bridge;
pub mod hermes;
pub mod opencode;
pub mod squilla;
mod streams;

pub use agent::Agent;
