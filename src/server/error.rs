//! Errors as clients get them, and the HTTP status of each error from the rest of the program.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::{AdmissionError, UserError};
use crate::actors::CommandError;
use crate::conversations::ConversationError;
use crate::model::{Settlement, TurnError, TurnErrorKind, UserId};
use crate::providers::{AddError, ChoiceError, DefaultError};
use crate::relay::ReplyError;
use crate::store::StoreError;

/// The `Retry-After` of a 429 or 503 whose cause gives no better time.
const DEFAULT_RETRY_AFTER_SECONDS: u64 = 2;

/// Why a request was refused.
#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ErrorKind,
    /// The cause, and what to do about it.
    message: String,
    /// For a decision that came too late: how the card had already been settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Settlement>,
    /// Who settled it.
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<UserId>,
    /// For the `Retry-After` header.
    #[serde(skip)]
    retry_after_seconds: Option<u64>,
    /// The error's `code` in OpenAI's format.
    #[serde(skip)]
    code: Option<&'static str>,
    /// Tells OpenAI's client libraries not to repeat the request by themselves.
    #[serde(skip)]
    forbids_retry: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    BadRequest,
    Auth,
    Forbidden,
    NotFound,
    Timeout,
    // The conversation has a turn under way.
    Busy,
    Conflict,
    TooLarge,
    RateLimit,
    Internal,
    // A provider, or the identity provider, has failed.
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
            retry_after_seconds: None,
            code: None,
            forbids_retry: false,
        }
    }

    /// An error for a request that is malformed, with the status 400.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadRequest, message)
    }

    /// The response body in the format that OpenAI's clients read.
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

    /// Marks the error so that OpenAI's client libraries do not repeat the request.
    pub fn not_to_repeat(self) -> Self {
        Self { forbids_retry: true, ..self }
    }

    /// Sets the `code` that the error has in OpenAI's format.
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
        if self.forbids_retry {
            response.insert_header(("x-should-retry", "false"));
        }
        match self.kind {
            ErrorKind::Auth => {
                response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
            }
            ErrorKind::RateLimit | ErrorKind::Unavailable => {
                let seconds = self.retry_after_seconds.unwrap_or(DEFAULT_RETRY_AFTER_SECONDS);
                response.insert_header((header::RETRY_AFTER, seconds));
            }
            _ => {}
        }
        response.json(ErrorBody { error: self })
    }
}

impl From<CommandError> for ApiError {
    fn from(error: CommandError) -> Self {
        let kind = match error {
            CommandError::Store(error) => return error.into(),
            // The message has no content, or the request names a message that is not on the current branch.
            CommandError::Empty(_) | CommandError::NotOnBranch => {
                return Self::invalid(error.to_string().trim_end());
            }
            CommandError::NotAdmitted(error) => return error.into(),
            CommandError::TooMuchAttached => ErrorKind::TooLarge,
            // There is no such conversation, or no such attachment waits for the next message.
            CommandError::Gone | CommandError::NotWaiting => ErrorKind::NotFound,
            CommandError::Busy | CommandError::NotIdle => ErrorKind::Busy,
            // The provider's approval policy lets only a message's author edit or regenerate it.
            CommandError::NotYours => ErrorKind::Forbidden,
            // The idempotency key was used for a different message.
            CommandError::KeyReused => ErrorKind::Conflict,
            CommandError::QueueFull => ErrorKind::RateLimit,
            // `Full`: the server is at its capacity. `Elsewhere`: the conversation is moving to another node.
            // `Unreachable`: the node that hosts it did not answer.
            CommandError::ShuttingDown
            | CommandError::Full
            | CommandError::Elsewhere(_)
            | CommandError::Unreachable(_) => ErrorKind::Unavailable,
            CommandError::Panicked => ErrorKind::Internal,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<ConversationError> for ApiError {
    fn from(error: ConversationError) -> Self {
        let kind = match error {
            ConversationError::Command(error) => return error.into(),
            ConversationError::Store(error) => return error.into(),
            ConversationError::User(error) => return error.into(),
            ConversationError::Decision(error) => return error.into(),
            ConversationError::TokenRevoked => ErrorKind::Auth,
            ConversationError::RoleTooLow { .. }
            | ConversationError::MayNotDecide
            | ConversationError::MayOnlyDeny => ErrorKind::Forbidden,
            ConversationError::NothingToContinue => ErrorKind::Conflict,
            ConversationError::NothingToRegenerate
            | ConversationError::NestedThread
            | ConversationError::NotAnAnswer
            | ConversationError::ThreadHasNoMembers
            | ConversationError::CannotChangeOwner
            | ConversationError::CannotRemoveOwner => ErrorKind::BadRequest,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<AdmissionError> for ApiError {
    fn from(error: AdmissionError) -> Self {
        match error {
            AdmissionError::NotAllowed(_) => Self::new(ErrorKind::Forbidden, error.to_string()),
            AdmissionError::StorageFull { .. } => Self::new(ErrorKind::TooLarge, error.to_string()),
            AdmissionError::LimitExceeded(limit) => Self {
                // The extra second makes up for the fraction that `as_secs` drops.
                retry_after_seconds: Some(limit.wait.as_secs() + 1),
                code: (limit.kind == TurnErrorKind::Quota).then_some("insufficient_quota"),
                ..Self::new(ErrorKind::RateLimit, limit.to_string())
            },
            AdmissionError::Store(error) => error.into(),
        }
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

/// A `DefaultError` is any failure to choose a provider and model, whether named or taken from a person's default.
impl From<DefaultError> for ApiError {
    fn from(error: DefaultError) -> Self {
        match error {
            DefaultError::BlankModel | DefaultError::LongModel => Self::invalid(error.to_string()),
            DefaultError::NoProvider => Self::new(ErrorKind::Forbidden, error.to_string()),
            DefaultError::NotAllowed(error) => error.into(),
            DefaultError::Choice(error) => error.into(),
            DefaultError::NotStored(error) => error.into(),
        }
    }
}

/// `Unlisted` means that the provider's list of models could not be fetched, which is not the caller's mistake.
impl From<ChoiceError> for ApiError {
    fn from(error: ChoiceError) -> Self {
        let kind =
            if let ChoiceError::Unlisted(..) = error { ErrorKind::Upstream } else { ErrorKind::BadRequest };
        Self::new(kind, error.to_string())
    }
}

/// A `ReplyError` is why a person's reply to a card failed. `Undelivered` means that it did not reach the agent.
impl From<ReplyError> for ApiError {
    fn from(error: ReplyError) -> Self {
        let message = error.to_string();
        match error {
            ReplyError::Store(error) => error.into(),
            ReplyError::Unknown => Self::not_found(message),
            ReplyError::Invalid(_) => Self::invalid(message),
            ReplyError::Undelivered(_) => Self::new(ErrorKind::Upstream, message),
            ReplyError::Settled(earlier) => Self {
                outcome: Some(earlier.outcome),
                by: earlier.by,
                ..Self::new(ErrorKind::Conflict, message)
            },
        }
    }
}

/// An `AddError` is why an admin could not add, change or remove a provider. `Configured` means that the provider comes
/// from the config file.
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

impl From<UserError> for ApiError {
    fn from(error: UserError) -> Self {
        let kind = match error {
            UserError::Store(error) => return error.into(),
            UserError::NoSuchPerson | UserError::NoSuchLink | UserError::NoSuchToken => ErrorKind::NotFound,
            UserError::Revoked => ErrorKind::Auth,
            UserError::NameTaken(_)
            | UserError::TooManyTokens
            | UserError::NotRemoved(_)
            | UserError::Ambiguous(_) => ErrorKind::Conflict,
            // `Owner`: the change would remove or demote the server's owner. `Removed`: a removed person tried to sign
            // in.
            UserError::Owner | UserError::Removed | UserError::NotServerToken => ErrorKind::Forbidden,
        };
        Self::new(kind, error.to_string())
    }
}

/// A provider's refusal of greenroom's key becomes a 502, since a 401 would blame the caller's token.
impl From<TurnError> for ApiError {
    fn from(TurnError { kind, message }: TurnError) -> Self {
        match kind {
            TurnErrorKind::RateLimit => Self::new(ErrorKind::RateLimit, message),
            TurnErrorKind::Quota => Self::new(ErrorKind::RateLimit, message).coded("insufficient_quota"),
            TurnErrorKind::ContextOverflow => Self::invalid(message).coded("context_length_exceeded"),
            TurnErrorKind::ContentFilter => Self::invalid(message).coded("content_filter"),
            TurnErrorKind::BadRequest => Self::invalid(message),
            TurnErrorKind::NotFound => Self::not_found(message),
            _ => Self::new(ErrorKind::Upstream, message),
        }
    }
}
