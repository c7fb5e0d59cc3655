//! greenroom hosts durable, resumable conversations with LLMs and agents. `docs/architecture.md` is the map.

mod accounts;
mod activity;
mod actors;
mod bench;
pub mod cli;
mod cluster;
mod config;
mod conversations;
mod documents;
mod fanout;
mod gateway;
mod model;
mod notify;
mod protocols;
mod providers;
mod relay;
mod render;
mod server;
mod sim;
mod store;
mod turn;
