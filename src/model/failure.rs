use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a turn failed. The message is fit to show: it holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct TurnError {
    pub kind: TurnErrorKind,
    pub message: String,
}

impl TurnError {
    pub fn new(kind: TurnErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn internal() -> Self {
        let message = "greenroom hit a bug during this turn. Send the message again; the log has details.";
        Self::new(TurnErrorKind::Internal, message)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnErrorKind {
    Auth,
    Quota,
    RateLimit,
    ContextOverflow,
    BadRequest,
    NotFound,
    ContentFilter,
    Upstream,
    Network,
    Protocol,
    /// The agent would not ask before it acts, or acted without asking.
    Policy,
    Internal,
}

impl TurnErrorKind {
    /// What a person can do about it.
    pub fn hint(self) -> &'static str {
        match self {
            Self::Auth => "Check this provider's `api_key` or `api_key_env`.",
            Self::Quota => "Add credit to the provider's account, or choose another provider.",
            Self::RateLimit => "Wait a little and send the message again.",
            Self::ContextOverflow => {
                "Shorten the message, start a new conversation or choose a larger model."
            }
            Self::BadRequest => "Check this provider's `api`, `models` and `extra_body`.",
            Self::NotFound => "Check this provider's `base_url` and the model's name.",
            Self::ContentFilter => "Reword the message, or choose another provider.",
            Self::Upstream | Self::Internal => "Send the message again.",
            Self::Network => "Check that the provider is running at its `base_url`, then try again.",
            Self::Protocol => "Check that this provider's `api` matches its `base_url`.",
            Self::Policy => "Ask an admin to check how this agent is set up to ask for approval.",
        }
    }
}
