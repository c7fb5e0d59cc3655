use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;
use utoipa::ToSchema;

use crate::actors::{ChoiceError, Refusal, RosterError};
use crate::model::{Settlement, UserId};
use crate::relay::AnswerError;
use crate::store::StoreError;

/// Why a request was refused.
#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    kind: ErrorKind,
    /// The cause, and what to do about it.
    message: String,
    /// How a request was settled before this answer came.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Settlement>,
    /// Who settled it.
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<UserId>,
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
        Self { kind, message: message.into(), outcome: None, by: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadRequest, message)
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
        match self.kind {
            ErrorKind::Auth => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            ErrorKind::RateLimit | ErrorKind::Unavailable => {
                response.insert_header((header::RETRY_AFTER, "2"))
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
            Refusal::TooMuchAttached => ErrorKind::TooLarge,
            Refusal::Gone | Refusal::NotWaiting => ErrorKind::NotFound,
            Refusal::Busy | Refusal::NotIdle => ErrorKind::Busy,
            Refusal::NotAllowed(_) => ErrorKind::Forbidden,
            Refusal::KeyReused => ErrorKind::Conflict,
            Refusal::QueueFull => ErrorKind::RateLimit,
            Refusal::ShuttingDown => ErrorKind::Unavailable,
            Refusal::Panicked => ErrorKind::Internal,
        };
        Self::new(kind, refusal.to_string())
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::new(ErrorKind::Unavailable, format!("{error}. Try again; if it lasts, check the server's disk"))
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
                Self { kind: ErrorKind::Conflict, message, outcome: Some(first.outcome), by: first.by }
            }
        }
    }
}

impl From<RosterError> for ApiError {
    fn from(error: RosterError) -> Self {
        let kind = match error {
            RosterError::Store(error) => return error.into(),
            RosterError::NoSuchPerson | RosterError::NoSuchToken => ErrorKind::NotFound,
            RosterError::NameTaken(_) | RosterError::TooManyTokens => ErrorKind::Conflict,
            RosterError::Owner => ErrorKind::Forbidden,
        };
        Self::new(kind, error.to_string())
    }
}
