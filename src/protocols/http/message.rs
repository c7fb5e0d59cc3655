//! The types of the requests and responses that pass through the client.

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;

use super::error::Error;

/// A request whose body is held whole, so that it can be sent again.
pub(super) type BufferedRequest = http::Request<Bytes>;
/// The body of a response, which is read as it arrives.
pub type Body = BoxBody<Bytes, Error>;
pub type Response = http::Response<Body>;

/// The next bytes of `body`, or `None` at its end.
pub async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, Error> {
    while let Some(frame) = body.frame().await {
        if let Ok(chunk) = frame?.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}
