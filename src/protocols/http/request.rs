//! Builds a request. Its body is held whole, so that the request can be sent again.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use http::Method;
use http::header::{self, HeaderMap, HeaderValue, IntoHeaderName};
use http_body::Frame;
use percent_encoding::percent_decode_str;
use reqwest::multipart::Form;
use serde::Serialize;
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};
use url::{Position, Url};

use super::connector::USER_AGENT;
use super::error::{BoxError, Error};
use super::message::{Body, Response};
use super::pool::{Pool, SendOptions};

const TIMED_OUT: &str = "the request timed out";

/// A request that is being put together. Nothing happens until [`HttpRequestBuilder::send`].
#[must_use]
pub struct HttpRequestBuilder {
    /// The server's connections. `None` for the client of a backend that makes no HTTP request.
    pool: Option<Arc<Pool>>,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    /// A multipart form, which becomes the body when the request is sent.
    form: Option<Form>,
    timeout: Option<Duration>,
    /// Whether the request may be sent again if its connection fails.
    options: SendOptions,
    /// An error from one of the builder's methods, which `send` reports.
    error: Option<Error>,
}

impl HttpRequestBuilder {
    pub(super) fn new(pool: Option<Arc<Pool>>, method: Method, url: Url, options: SendOptions) -> Self {
        let builder = Self {
            pool,
            options,
            method,
            url,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            form: None,
            timeout: None,
            error: None,
        };
        builder.header(header::USER_AGENT, USER_AGENT).header(header::ACCEPT, "*/*")
    }

    /// Sets a header, replacing any of the same name.
    pub fn header(
        mut self,
        name: impl IntoHeaderName,
        value: impl TryInto<HeaderValue, Error: Into<BoxError>>,
    ) -> Self {
        match value.try_into() {
            Ok(value) => {
                self.headers.insert(name, value);
            }
            Err(error) => self.error = Some(Error::unsent(error)),
        }
        self
    }

    /// Sets several headers, replacing any of the same names.
    pub fn headers(mut self, headers: HeaderMap) -> Self {
        self.headers.extend(headers);
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to `body` as JSON.
    pub fn json(mut self, body: &(impl Serialize + ?Sized)) -> Self {
        match serde_json::to_vec(body) {
            Ok(json) => self.body = json.into(),
            Err(error) => self.error = Some(Error::unsent(error)),
        }
        self.headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        self
    }

    pub fn multipart(self, form: Form) -> Self {
        let content_type = format!("multipart/form-data; boundary={}", form.boundary());
        Self { form: Some(form), ..self }.header(header::CONTENT_TYPE, content_type)
    }

    /// Limits the whole exchange, from connecting to the end of the response's body.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Declares that no harm is done if the server gets this request twice, as is assumed of GET, PUT and DELETE.
    /// The request then goes out on a pooled connection at once, and is sent again if that turns out to be dead.
    pub fn repeatable(mut self) -> Self {
        self.options.is_repeatable = true;
        self
    }

    /// Sends the request, and returns once the head of the response has arrived.
    pub async fn send(self) -> Result<Response, Error> {
        let Some(deadline) = self.timeout.map(|timeout| Instant::now() + timeout) else {
            return self.send_without_deadline().await;
        };
        let response = timeout_at(deadline, self.send_without_deadline()).await;
        let response = response.map_err(|_| Error::lost(TIMED_OUT))??;
        Ok(response.map(|body| Body::new(TimedBody { body, deadline: Box::pin(sleep_until(deadline)) })))
    }

    async fn send_without_deadline(mut self) -> Result<Response, Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let Some(pool) = self.pool.filter(|pool| pool.serves(&self.url)) else {
            return Err(Error::unsent("the request is for another server than its client's"));
        };
        if let Some(form) = self.form {
            self.body = form.into_stream().try_collect::<BytesMut>().await?.freeze();
        }
        if let Some(credentials) = basic_credentials(&self.url) {
            self.headers.entry(header::AUTHORIZATION).or_insert(credentials);
        }
        let uri =
            format!("{}://{}", self.url.scheme(), &self.url[Position::BeforeHost..Position::AfterQuery]);
        let request = http::Request::builder().method(self.method).uri(uri).body(self.body);
        let mut request = request.map_err(Error::unsent)?;
        *request.headers_mut() = self.headers;
        pool.send(&request, self.options).await
    }
}

/// The `Authorization` header for a URL that has a user or a password.
fn basic_credentials(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let encoded = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let credentials: Vec<u8> = percent_decode_str(&encoded).collect();
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(credentials))).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// A response's body that fails at a deadline.
struct TimedBody {
    body: Body,
    deadline: Pin<Box<Sleep>>,
}

impl http_body::Body for TimedBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if self.deadline.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(Err(Error::lost(TIMED_OUT))));
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }
}
