//! HTTP, server-sent events and the WebSocket. Routes only translate between the wire and the modules that do the work.

pub mod access;
mod app;
pub mod body;
pub mod detach;
mod download;
pub mod error;
mod fair_queue;
mod inbox;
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
mod upload;

pub use listener::{bind, run};
pub use sign_in::site::Site;
pub use state::Server;
