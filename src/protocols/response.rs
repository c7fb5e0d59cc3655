//! Helpers for a provider's HTTP response: checking its status, reading a bounded body, and giving up on
//! a stream that has gone silent.

use std::time::Duration;

use http_body_util::BodyExt;
use tokio::time::timeout;

use super::error::{ERROR_BODY_LIMIT, ProviderError, Retry};
use super::http::{self, Body, Response, next_chunk};
use crate::model::TurnErrorKind;

/// How long to wait for what follows an answer: its usage, or the end of the body.
pub const TRAILER_WAIT: Duration = Duration::from_secs(2);
/// Keep-alives show that a model is queued or thinking, so they reset the silence timeout. A stream that
/// has nothing but keep-alives for this many timeouts in a row fails all the same.
pub const KEEP_ALIVE_SILENCES: u32 = 6;

/// Returns a successful response unchanged, and reads any other into an error.
pub async fn accepted(mut response: Response) -> Result<Response, ProviderError> {
    if response.status().is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    // If the body breaks or never ends, the status is enough to classify the error.
    let _ = timeout(TRAILER_WAIT, read_up_to(ERROR_BODY_LIMIT, &mut response, &mut body)).await;
    let body = String::from_utf8_lossy(&body);
    Err(ProviderError::from_response(response.status().as_u16(), response.headers(), &body))
}

/// Appends the response's body to `body`, and stops early once `body` is longer than `limit` bytes.
pub async fn read_up_to(
    limit: usize,
    response: &mut Response,
    body: &mut Vec<u8>,
) -> Result<(), http::Error> {
    while body.len() <= limit
        && let Some(chunk) = next_chunk(response.body_mut()).await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(())
}

/// Discards the rest of `body` in the background. A connection is reused only if its body is read to the end.
pub fn drain(mut body: Body) {
    tokio::spawn(timeout(TRAILER_WAIT, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

/// The error for a provider that has sent nothing for `length`. It is not retried, because the person has
/// already waited that long.
pub fn silent(length: Duration) -> ProviderError {
    let message = format!("The provider sent no more of its answer for {} s", length.as_secs());
    ProviderError { retry: Retry::Never, ..ProviderError::new(TurnErrorKind::Network, message) }
}
