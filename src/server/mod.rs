//! HTTP, SSE and the WebSocket: thin translations between the wire and the directory's commands.

pub mod access;
mod app;
pub mod body;
pub mod detach;
mod download;
pub mod error;
mod fair_queue;
mod inbox;
mod intake;
mod listener;
mod openapi;
mod overload;
mod page;
pub mod routes;
mod sign_in;
mod socket;
pub mod sse;
mod state;
mod unread;

pub use listener::{bind, run};
pub use sign_in::site::Site;
pub use state::Server;
