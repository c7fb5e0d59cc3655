//! The HTTP client through which every provider is called.
//!
//! A request never queues for a connection or an HTTP/2 stream: when none is free, another connection is
//! opened. A request that the server did not take is sent again. One that the server may have taken is sent
//! again only if it is [repeatable](RequestBuilder::repeatable). Redirects are not followed.
//!
//! reqwest cannot do this, because it keeps one HTTP/2 connection to a host and hides its stream limit. So the
//! pool is ours, while the protocols, TLS and proxies come from the crates beneath reqwest.

mod connector;
mod error;
mod http1;
mod http2;
mod pool;
mod request;

use std::sync::Arc;

use bytes::Bytes;
pub use error::Error;
pub use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
pub use pool::POOLED;
pub use request::RequestBuilder;
use url::Url;

use connector::Connector;
pub(super) use connector::{CONNECT_TIMEOUT, USER_AGENT};
use pool::Pool;

pub type Body = BoxBody<Bytes, Error>;
pub type Response = http::Response<Body>;

/// The connections to one server, shared by all clones. Each is driven by the thread that opened it, so a
/// thread should have a client of its own.
#[derive(Clone)]
pub struct Client {
    pool: Option<Arc<Pool>>,
    is_measuring: bool,
}

impl Client {
    /// A client for the scheme, host and port of `url`.
    pub fn new(url: &Url) -> Result<Self, Error> {
        Ok(Self { pool: Some(Arc::new(Pool::new(Connector::new(url)?))), is_measuring: false })
    }

    /// A client for a backend that makes no HTTP request.
    pub fn without_server() -> Self {
        Self { pool: None, is_measuring: false }
    }

    /// Prepares for a load test. The server's stream limit is learned now, so that no timed request waits for
    /// that. And an HTTP/1.1 hang-up is reported instead of being hidden by a second request.
    pub async fn for_measuring(self) -> Self {
        if let Some(pool) = &self.pool {
            pool.learn_stream_limit().await;
        }
        Self { is_measuring: true, ..self }
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        RequestBuilder::new(self.clone(), method, url)
    }

    pub fn get(&self, url: Url) -> RequestBuilder {
        self.request(Method::GET, url)
    }

    pub fn post(&self, url: Url) -> RequestBuilder {
        self.request(Method::POST, url)
    }
}

/// The next bytes of `body`, or `None` at its end.
pub async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Error> {
    while let Some(frame) = body.frame().await {
        if let Ok(chunk) = frame?.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests;
