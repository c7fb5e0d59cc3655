//! One HTTP/1.1 connection, which carries one request at a time.

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::client::proxy::matcher::Intercept;

use super::connector::Socket;
use super::error::{BoxError, Error, SendError};
use super::message::{BufferedRequest, Response};

/// The sending half of a connection. A spawned task drives its socket.
pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(socket: Box<dyn Socket>) -> Result<Self, BoxError> {
        let (sender, driver) = handshake(socket).await?;
        tokio::spawn(driver);
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Waits for the end of the response in progress, and says whether another request can follow.
    pub async fn becomes_idle(&mut self) -> bool {
        self.0.ready().await.is_ok()
    }

    /// Sends `request`. A `forward_proxy` is given the whole URL, and a server only its path.
    /// A forward proxy is one that reads and passes on plain HTTP requests.
    pub async fn send(
        &mut self,
        request: &BufferedRequest,
        forward_proxy: Option<&Intercept>,
    ) -> Result<Response, SendError> {
        let mut request = request.clone().map(Full::new);
        if let Some(host) =
            request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok())
        {
            request.headers_mut().entry(header::HOST).or_insert(host);
        }
        if let Some(proxy) = forward_proxy {
            if let Some(credentials) = proxy.basic_auth() {
                request.headers_mut().entry(header::PROXY_AUTHORIZATION).or_insert(credentials.clone());
            }
        } else if let Some(path) = request.uri().path_and_query() {
            *request.uri_mut() = path.clone().into();
        }
        match self.0.try_send_request(request).await {
            Ok(response) => Ok(response.map(|body| body.map_err(Error::lost).boxed())),
            // hyper hands the request back only if none of it was written.
            Err(error) if error.message().is_some() => Err(SendError::NotTaken(error.into_error().into())),
            // The server replied, though not in valid HTTP, so it may have acted on the request.
            Err(error) if error.error().is_parse() => Err(SendError::Failed(Error::lost(error.into_error()))),
            Err(error) => Err(SendError::DeadConnection(error.into_error().into())),
        }
    }
}
