//! The JSON-RPC 2.0 envelopes that carry the messages of the Agent Client Protocol (ACP).
//!
//! Both sides send requests, each with its own sequence of ids.

use agent_client_protocol_schema::rpc::{JsonRpcMessage, Notification, Request, RequestId, Response};
use agent_client_protocol_schema::v1::{Error, ErrorCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::TurnErrorKind;
use crate::protocols::agents::decode::{decode, lenient};
use crate::protocols::error::{ProviderError, Retry};

/// What kind of message the agent has sent.
pub enum Incoming<'a> {
    Request {
        id: RequestId,
        method: &'a str,
    },
    Notification {
        method: &'a str,
    },
    Response {
        id: RequestId,
    },
    /// JSON that is not a JSON-RPC message.
    Invalid,
}

impl<'a> Incoming<'a> {
    /// Tells the kind of `message` by whether it has an `id`, a `method` or both.
    pub fn classify(message: &'a Value) -> Self {
        #[derive(Deserialize)]
        struct Header<'a> {
            id: Option<RequestId>,
            method: Option<&'a str>,
        }
        match Header::deserialize(message) {
            Ok(Header { id: Some(id), method: Some(method) }) => Self::Request { id, method },
            Ok(Header { id: None, method: Some(method) }) => Self::Notification { method },
            Ok(Header { id: Some(id), method: None }) => Self::Response { id },
            Ok(Header { id: None, method: None }) | Err(_) => Self::Invalid,
        }
    }
}

/// The id of greenroom's request with this sequence number.
pub fn request_id(number: u64) -> RequestId {
    RequestId::Number(number.cast_signed())
}

pub fn request(number: u64, method: &str, params: impl Serialize) -> Value {
    json!(JsonRpcMessage::wrap(Request {
        id: request_id(number),
        method: method.into(),
        params: Some(params)
    }))
}

pub fn notification(method: &str, params: impl Serialize) -> Value {
    json!(JsonRpcMessage::wrap(Notification { method: method.into(), params: Some(params) }))
}

/// The response to the agent's request `id`.
pub fn response(id: &RequestId, result: impl Serialize) -> Value {
    json!(JsonRpcMessage::wrap(Response::<_, Error>::Result { id: id.clone(), result }))
}

/// The response to a request that greenroom does not serve.
pub fn method_not_found(id: &RequestId) -> Value {
    json!(JsonRpcMessage::wrap(Response::<(), _>::Error { id: id.clone(), error: Error::method_not_found() }))
}

/// Reads the `params` of a request or notification. `what` names the message in the error.
pub fn params<'a, P: Deserialize<'a>>(what: &str, message: &'a Value) -> Result<P, ProviderError> {
    #[derive(Deserialize)]
    struct WithParams<P> {
        params: P,
    }
    decode(what, message).map(|WithParams { params }| params)
}

/// The `result` of a response, or its `error` as a provider error.
pub fn result(response: &Value) -> Result<Value, ProviderError> {
    #[derive(Deserialize)]
    struct Body {
        #[serde(default)]
        result: Value,
        error: Option<Value>,
    }
    let body: Body = decode("a response", response)?;
    match body.error {
        Some(error) => Err(agent_error(&error)),
        None => Ok(body.result),
    }
}

/// An error's `data`, where agents put the useful part of the message.
#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorData {
    Text(String),
    Fields {
        #[serde(default, deserialize_with = "lenient")]
        details: Option<String>,
        #[serde(default, deserialize_with = "lenient")]
        message: Option<String>,
    },
}

/// Converts a response's `error`. It is never retried. If the agent is not signed in, the error gets a hint that
/// names `pass_env`, the provider's setting for which environment variables the agent gets.
fn agent_error(json: &Value) -> ProviderError {
    let Ok(error) = Error::deserialize(json) else {
        return ProviderError { retry: Retry::Never, ..ProviderError::from_agent(json) };
    };
    let detail = match error.data.map(ErrorData::deserialize) {
        Some(Ok(ErrorData::Text(text))) => Some(text),
        Some(Ok(ErrorData::Fields { details, message })) => details.or(message),
        Some(Err(_)) | None => None,
    };
    let message = match detail {
        Some(detail) => format!("{}: {detail}", error.message),
        None => error.message,
    };
    let reported = ProviderError { retry: Retry::Never, ..ProviderError::from_agent(&message.into()) };
    if error.code == ErrorCode::AuthRequired {
        return ProviderError { kind: TurnErrorKind::Auth, ..reported }
            .with_hint("Sign in with the agent's own command, or name its key in `pass_env`.");
    }
    reported
}
