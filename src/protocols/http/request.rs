//! Builds a request. Its body is held whole, so that the request can be sent again.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use http::header::{self, HeaderMap, HeaderValue, IntoHeaderName};
use http_body::Frame;
use percent_encoding::percent_decode_str;
use reqwest::multipart::Form;
use serde::Serialize;
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};
use url::{Position, Url};

use super::error::BoxError;
use super::{Body, Client, Error, Method, Response, USER_AGENT};

const TIMED_OUT: &str = "the request timed out";

pub(super) type Request = http::Request<Bytes>;

#[must_use]
pub struct RequestBuilder {
    client: Client,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    form: Option<Form>,
    timeout: Option<Duration>,
    is_repeatable: bool,
    /// What went wrong in a step of building, which `send` reports.
    error: Option<Error>,
}

impl RequestBuilder {
    pub(super) fn new(client: Client, method: Method, url: Url) -> Self {
        let builder = Self {
            client,
            is_repeatable: method.is_idempotent(),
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

    /// Replaces any header of that name.
    pub fn header(
        mut self,
        name: impl IntoHeaderName,
        value: impl TryInto<HeaderValue, Error: Into<BoxError>>,
    ) -> Self {
        match value.try_into() {
            Ok(value) => drop(self.headers.insert(name, value)),
            Err(error) => self.error = Some(Error::unsent(error)),
        }
        self
    }

    /// Replaces any headers of those names.
    pub fn headers(mut self, headers: HeaderMap) -> Self {
        self.headers.extend(headers);
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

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
    pub fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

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
        let Some(pool) = self.client.pool.filter(|pool| pool.serves(&self.url)) else {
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
        pool.send(&request, self.is_repeatable, self.client.is_measuring).await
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
