//! Reads JSON from clients, within limits, with errors that name the field.

use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::http::header::CONTENT_LENGTH;
use actix_web::{FromRequest, HttpRequest};
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;

use super::access;
use super::error::{ApiError, ErrorKind};
use super::intake::Intake;
use crate::model::shorten;
use crate::protocols::json::{MAX_VALUES, has_too_many_values};

pub const BODY_LIMIT: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// A JSON object, whatever the content type says. No body is the empty object.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest for Body<T> {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let declared = declared_length(request);
        let (mut payload, request) = (payload.take(), request.clone());
        Box::pin(async move {
            if declared.is_some_and(|length| length > BODY_LIMIT) {
                return Err(too_large());
            }
            let late = format!("the body did not arrive within {} s. Send it again", BODY_TIMEOUT.as_secs());
            let (mut bytes, intake) = (Vec::new(), Intake::default());
            let reading = async {
                while let Some(chunk) = intake.next(&mut payload).await? {
                    if bytes.len() + chunk.len() > BODY_LIMIT {
                        return Err(too_large());
                    }
                    bytes.extend_from_slice(&chunk);
                }
                Ok(())
            };
            tokio::time::timeout(BODY_TIMEOUT, reading)
                .await
                .map_err(|_| ApiError::new(ErrorKind::Timeout, late))??;
            access::confirm(&request).await?;
            parse(&bytes).map(Self)
        })
    }
}

pub fn declared_length(request: &HttpRequest) -> Option<usize> {
    request.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

pub fn too_large() -> ApiError {
    let message =
        format!("the request is larger than the limit of {} MiB. Send less at once", BODY_LIMIT >> 20);
    ApiError::new(ErrorKind::TooLarge, message)
}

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
        let cause = shorten(&error.to_string(), 400);
        // Tracking the path costs time, so only a body that has failed pays for it.
        let tracked =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        ApiError::invalid(match tracked.err().map(|tracked| shorten(&tracked.path().to_string(), 100)) {
            _ if !error.is_data() => format!("the body is not valid JSON: {cause}"),
            Some(path) if path != "." => format!("`{path}`: {cause}"),
            _ => cause,
        })
    })
}

pub fn at_most(limit: usize, name: &str, text: Option<&str>) -> Result<(), ApiError> {
    match text.and_then(|text| text.chars().nth(limit)) {
        Some(_) => Err(ApiError::invalid(format!("`{name}` is longer than {limit} characters. Shorten it"))),
        None => Ok(()),
    }
}

pub fn not_blank(name: &str, text: Option<&str>) -> Result<(), ApiError> {
    match text.is_some_and(|text| text.trim().is_empty()) {
        true => Err(ApiError::invalid(format!("`{name}` is empty. Put some text in it"))),
        false => Ok(()),
    }
}

/// The rule for names that a client makes up: a conversation's `key` and an idempotency key.
pub fn client_key(name: &str, key: Option<&str>) -> Result<(), ApiError> {
    not_blank(name, key)?;
    at_most(256, name, key)
}

/// An empty parameter is an absent one.
pub fn parameter<T: std::str::FromStr>(text: Option<String>, wrong: &str) -> Result<Option<T>, ApiError> {
    text.filter(|text| !text.is_empty())
        .map(|text| text.parse().map_err(|_| ApiError::invalid(wrong)))
        .transpose()
}
