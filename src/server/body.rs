//! Reads JSON from clients, within limits, with errors that name the field.

use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::http::header::CONTENT_LENGTH;
use actix_web::{FromRequest, HttpRequest};
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;

use super::access;
use super::error::{ApiError, ErrorKind};
use super::upload::Upload;
use crate::model::shorten;
use crate::protocols::json::{MAX_VALUES, has_too_many_values};

/// The most bytes in a request body, or in a WebSocket message.
pub const BODY_LIMIT: usize = 16 << 20;
/// How long a whole body may take to arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How much of a parser's message, and of a field's path, an error repeats. Both can quote the client's input.
pub const MAX_CAUSE_CHARS: usize = 400;
const MAX_PATH_CHARS: usize = 100;
const MAX_CLIENT_KEY_CHARS: usize = 256;

/// Extracts a request body as a JSON object, whatever its content type says.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest for Body<T> {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let declared = declared_length(request);
        let mut payload = payload.take();
        let request = request.clone();
        Box::pin(async move {
            if declared.is_some_and(|length| length > BODY_LIMIT) {
                return Err(too_large());
            }
            let mut bytes = Vec::new();
            // `Upload` counts a large body against the memory that all connections share.
            let upload = Upload::default();
            let reading = async {
                while let Some(chunk) = upload.next_chunk(&mut payload).await? {
                    if bytes.len() + chunk.len() > BODY_LIMIT {
                        return Err(too_large());
                    }
                    bytes.extend_from_slice(&chunk);
                }
                Ok(())
            };
            tokio::time::timeout(BODY_TIMEOUT, reading).await.map_err(|_| too_slow())??;
            // The caller may have lost their token or role while the body was arriving.
            access::confirm(&request).await?;
            parse(&bytes).map(Self)
        })
    }
}

/// The `Content-Length`, if the request has a valid one.
pub fn declared_length(request: &HttpRequest) -> Option<usize> {
    request.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// The error for a body or a WebSocket message that is over [`BODY_LIMIT`].
pub fn too_large() -> ApiError {
    let message =
        format!("the request is larger than the limit of {} MiB. Send less at once", BODY_LIMIT >> 20);
    ApiError::new(ErrorKind::TooLarge, message)
}

fn too_slow() -> ApiError {
    let message = format!("the body did not arrive within {} s. Send it again", BODY_TIMEOUT.as_secs());
    ApiError::new(ErrorKind::Timeout, message)
}

/// Parses a JSON object. A byte order mark is ignored, and nothing at all counts as the empty object.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let json = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        [] => b"{}",
        json if has_too_many_values(json) => {
            let message = format!("the request has more than {MAX_VALUES} JSON values. Send less at once");
            return Err(ApiError::new(ErrorKind::TooLarge, message));
        }
        json @ [b'{', ..] => json,
        _ => return Err(ApiError::invalid("the body must be a JSON object, starting with `{`")),
    };
    serde_json::from_slice(json).map_err(|error| {
        let cause = shorten(&error.to_string(), MAX_CAUSE_CHARS);
        if !error.is_data() {
            return ApiError::invalid(format!("the body is not valid JSON: {cause}"));
        }
        match path_to_error::<T>(json) {
            Some(path) => ApiError::invalid(format!("`{path}`: {cause}")),
            None => ApiError::invalid(cause),
        }
    })
}

/// The field at which parsing fails, unless that is the top level. Tracking the path costs time, so only a body that
/// has already failed is parsed this way.
fn path_to_error<T: DeserializeOwned>(json: &[u8]) -> Option<String> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let error = serde_path_to_error::deserialize::<_, T>(&mut deserializer).err()?;
    let path = error.path().to_string();
    (path != ".").then(|| shorten(&path, MAX_PATH_CHARS))
}

/// Refuses the field `name` if its text has more than `limit` characters.
pub fn at_most(limit: usize, name: &str, text: Option<&str>) -> Result<(), ApiError> {
    match text.and_then(|text| text.chars().nth(limit)) {
        Some(_) => Err(ApiError::invalid(format!("`{name}` is longer than {limit} characters. Shorten it"))),
        None => Ok(()),
    }
}

/// Refuses the field `name` if it is present and has only white space.
pub fn not_blank(name: &str, text: Option<&str>) -> Result<(), ApiError> {
    if text.is_some_and(|text| text.trim().is_empty()) {
        return Err(ApiError::invalid(format!("`{name}` is empty. Put some text in it")));
    }
    Ok(())
}

/// Checks a name that a client makes up: a conversation's `key` or an idempotency key.
pub fn client_key(name: &str, key: Option<&str>) -> Result<(), ApiError> {
    not_blank(name, key)?;
    at_most(MAX_CLIENT_KEY_CHARS, name, key)
}

/// Parses a query parameter, and refuses a bad one with `error_message`. An empty parameter counts as absent.
pub fn parameter<T: std::str::FromStr>(
    text: Option<String>,
    error_message: &str,
) -> Result<Option<T>, ApiError> {
    text.filter(|text| !text.is_empty())
        .map(|text| text.parse().map_err(|_| ApiError::invalid(error_message)))
        .transpose()
}
