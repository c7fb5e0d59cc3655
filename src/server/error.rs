use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;
use utoipa::ToSchema;

use crate::actors::{ChoiceError, Refusal, RosterError};
use crate::config::AddError;
use crate::model::{Failure, FailureKind, Settlement, UserId};
use crate::relay::AnswerError;
use crate::store::StoreError;

/// Why a request was refused.
#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ErrorKind,
    /// The cause, and what to do about it.
    message: String,
    /// How a request was settled before this answer came.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Settlement>,
    /// Who settled it.
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<UserId>,
    /// Seconds, for `Retry-After`.
    #[serde(skip)]
    wait: Option<u64>,
    /// Its name in OpenAI's shape.
    #[serde(skip)]
    code: Option<&'static str>,
    #[serde(skip)]
    is_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    BadRequest,
    Auth,
    Forbidden,
    NotFound,
    Timeout,
    Busy,
    Conflict,
    TooLarge,
    RateLimit,
    Internal,
    Upstream,
    Unavailable,
}

#[derive(Serialize, ToSchema)]
pub struct ErrorBody<'a> {
    error: &'a ApiError,
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            outcome: None,
            by: None,
            wait: None,
            code: None,
            is_final: false,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadRequest, message)
    }

    pub fn in_openai_shape(&self) -> serde_json::Value {
        let r#type = match self.kind {
            ErrorKind::Auth => "authentication_error",
            ErrorKind::Forbidden => "permission_error",
            ErrorKind::RateLimit => "rate_limit_error",
            _ if self.status_code().is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        serde_json::json!({"error": {"message": self.message, "type": r#type, "code": self.code, "param": null, "kind": self.kind}})
    }

    pub fn not_to_repeat(self) -> Self {
        Self { is_final: true, ..self }
    }

    pub fn coded(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        match self.kind {
            ErrorKind::BadRequest => StatusCode::BAD_REQUEST,
            ErrorKind::Auth => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Timeout => StatusCode::REQUEST_TIMEOUT,
            ErrorKind::Busy | ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::RateLimit => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Upstream => StatusCode::BAD_GATEWAY,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if self.is_final {
            response.insert_header(("x-should-retry", "false"));
        }
        match self.kind {
            ErrorKind::Auth => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            ErrorKind::RateLimit | ErrorKind::Unavailable => {
                response.insert_header((header::RETRY_AFTER, self.wait.unwrap_or(2)))
            }
            _ => &mut response,
        }
        .json(ErrorBody { error: self })
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Store(error) => return error.into(),
            Refusal::Empty(_) | Refusal::NotOnBranch => return Self::invalid(refusal.to_string().trim_end()),
            Refusal::Denied(denied) => {
                let code = (denied.kind == FailureKind::Quota).then_some("insufficient_quota");
                return Self {
                    wait: Some(denied.wait.as_secs() + 1),
                    code,
                    ..Self::new(ErrorKind::RateLimit, denied.to_string())
                };
            }
            Refusal::TooMuchAttached | Refusal::StorageFull { .. } => ErrorKind::TooLarge,
            Refusal::Gone | Refusal::NotWaiting => ErrorKind::NotFound,
            Refusal::Busy | Refusal::NotIdle => ErrorKind::Busy,
            Refusal::NotAllowed(_) | Refusal::NotYours => ErrorKind::Forbidden,
            Refusal::KeyReused => ErrorKind::Conflict,
            Refusal::QueueFull => ErrorKind::RateLimit,
            Refusal::ShuttingDown | Refusal::Full | Refusal::Elsewhere(_) | Refusal::Unreachable(_) => {
                ErrorKind::Unavailable
            }
            Refusal::Panicked => ErrorKind::Internal,
        };
        Self::new(kind, refusal.to_string())
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::new(
            ErrorKind::Unavailable,
            format!("{error}. Try again; if it lasts, check the server's disk or database"),
        )
    }
}

impl From<ChoiceError> for ApiError {
    fn from(error: ChoiceError) -> Self {
        let kind =
            if let ChoiceError::Unlisted(..) = error { ErrorKind::Upstream } else { ErrorKind::BadRequest };
        Self::new(kind, error.to_string())
    }
}

impl From<AnswerError> for ApiError {
    fn from(error: AnswerError) -> Self {
        let message = error.to_string();
        match error {
            AnswerError::Store(error) => error.into(),
            AnswerError::Unknown => Self::not_found(message),
            AnswerError::Invalid(_) => Self::invalid(message),
            AnswerError::Undelivered(_) => Self::new(ErrorKind::Upstream, message),
            AnswerError::Settled(first) => {
                Self { outcome: Some(first.outcome), by: first.by, ..Self::new(ErrorKind::Conflict, message) }
            }
        }
    }
}

impl From<AddError> for ApiError {
    fn from(error: AddError) -> Self {
        let kind = match error {
            AddError::Store(error) => return error.into(),
            AddError::Invalid(_) => ErrorKind::BadRequest,
            AddError::Unknown(_) => ErrorKind::NotFound,
            AddError::Configured => ErrorKind::Conflict,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<RosterError> for ApiError {
    fn from(error: RosterError) -> Self {
        let kind = match error {
            RosterError::Store(error) => return error.into(),
            RosterError::NoSuchPerson | RosterError::NoSuchLink | RosterError::NoSuchToken => {
                ErrorKind::NotFound
            }
            RosterError::Revoked => ErrorKind::Auth,
            RosterError::NameTaken(_)
            | RosterError::TooManyTokens
            | RosterError::NotRemoved(_)
            | RosterError::Ambiguous(_) => ErrorKind::Conflict,
            RosterError::Owner | RosterError::Removed | RosterError::NotServerToken => ErrorKind::Forbidden,
        };
        Self::new(kind, error.to_string())
    }
}

/// A provider's refusal of our key is not the caller's 401.
impl From<Failure> for ApiError {
    fn from(Failure { kind, message }: Failure) -> Self {
        match kind {
            FailureKind::RateLimit => Self::new(ErrorKind::RateLimit, message),
            FailureKind::Quota => Self::new(ErrorKind::RateLimit, message).coded("insufficient_quota"),
            FailureKind::ContextOverflow => Self::invalid(message).coded("context_length_exceeded"),
            FailureKind::ContentFilter => Self::invalid(message).coded("content_filter"),
            FailureKind::BadRequest => Self::invalid(message),
            FailureKind::NotFound => Self::not_found(message),
            _ => Self::new(ErrorKind::Upstream, message),
        }
    }
}
