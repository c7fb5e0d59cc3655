//! greenroom hosts durable, resumable conversations with LLMs. `docs/architecture.md` is the map.

mod actors;
pub mod cli;
mod config;
mod model;
mod protocols;
mod server;
mod sim;
mod store;
mod turn;
