//! One simulated agent (`agent`), which each of the other modules presents in one protocol.

pub mod acp;
mod agent;
pub mod bridge;
pub mod hermes;
pub mod opencode;
pub mod squilla;
mod streams;

pub use agent::Agent;
