//! The HTTP client through which every provider is called.
//!
//! A request never queues for a connection or an HTTP/2 stream: when none is free, another connection is
//! opened. A request that the server did not take is sent again. One that the server may have taken is sent
//! again only if it is [repeatable](HttpRequestBuilder::repeatable). Redirects are not followed.
//!
//! reqwest cannot do this, because it keeps one HTTP/2 connection to a host and hides its stream limit. So the
//! pool is ours, while the protocols, TLS and proxies come from the crates beneath reqwest.
//!
//! - `client`: `Client`, the handle to one server.
//! - `request`: builds a request and sends it.
//! - `pool`: chooses or opens a connection, and decides when to send again.
//! - `connector`: opens a socket, with TLS and any proxy.
//! - `http1`: one HTTP/1.1 connection.
//! - `http2`: one HTTP/2 connection and its streams.
//! - `message`: the request, response and body types.
//! - `error`: why a request failed, and whether the server may have acted on it.

mod client;
mod connector;
mod error;
mod http1;
mod http2;
mod message;
mod pool;
mod request;

pub use http::{HeaderMap, Method, StatusCode};

pub use client::Client;
pub use connector::is_loopback;
pub(super) use connector::{CONNECT_TIMEOUT, USER_AGENT};
pub use error::Error;
pub use message::{Body, Response, next_chunk};
pub use pool::POOL_IDLE_TIMEOUT;
pub use request::HttpRequestBuilder;

#[cfg(test)]
mod tests;
