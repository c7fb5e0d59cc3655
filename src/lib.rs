//! greenroom hosts durable, resumable conversations with LLMs and agents. `docs/architecture.md` is the map.

mod actors;
mod bench;
pub mod cli;
mod cluster;
mod config;
mod model;
mod protocols;
mod relay;
mod server;
mod sim;
mod store;
mod turn;
