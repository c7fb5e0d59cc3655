//! The handle through which requests are made to one server.

use std::sync::Arc;

use http::Method;
use url::Url;

use super::connector::Connector;
use super::error::Error;
use super::pool::{Pool, SendOptions};
use super::request::HttpRequestBuilder;

/// A pool of connections to one server, which all clones share.
///
/// Each connection is driven by the thread that opened it, so each thread should have a client of its own.
#[derive(Clone)]
pub struct Client {
    /// `None` for a backend that makes no HTTP request.
    pub(super) pool: Option<Arc<Pool>>,
    /// Whether the load tester is timing the requests, so that an HTTP/1.1 hang-up must not be hidden by a
    /// resend.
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

    /// Prepares for a load test. How many HTTP/2 streams the server allows on a connection is learned now, so
    /// that no timed request waits for that. And an HTTP/1.1 hang-up is reported instead of being hidden by a
    /// second request.
    pub async fn for_measuring(self) -> Self {
        if let Some(pool) = &self.pool {
            pool.learn_stream_limit().await;
        }
        Self { is_measuring: true, ..self }
    }

    pub fn request(&self, method: Method, url: Url) -> HttpRequestBuilder {
        let options = SendOptions { is_repeatable: method.is_idempotent(), is_measured: self.is_measuring };
        HttpRequestBuilder::new(self.pool.clone(), method, url, options)
    }

    pub fn get(&self, url: Url) -> HttpRequestBuilder {
        self.request(Method::GET, url)
    }

    pub fn post(&self, url: Url) -> HttpRequestBuilder {
        self.request(Method::POST, url)
    }
}
