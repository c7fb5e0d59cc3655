//! The error of a failed turn, in the form that is stored and shown to people.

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

    /// The error for a turn that a bug in greenroom ended.
    pub fn internal() -> Self {
        let message = "greenroom hit a bug during this turn. Send the message again; the log has details.";
        Self::new(TurnErrorKind::Internal, message)
    }
}

/// The cause of a failed turn, for clients to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnErrorKind {
    /// The provider rejected the API key.
    Auth,
    /// The account with the provider is out of credit or quota.
    Quota,
    /// The provider asked for fewer requests for now.
    RateLimit,
    /// The request does not fit the model's context window.
    ContextOverflow,
    /// The provider rejected the request as invalid.
    BadRequest,
    /// The provider has no such route or model.
    NotFound,
    /// The provider's content filter stopped the request or the answer.
    ContentFilter,
    /// The provider failed on its own side.
    Upstream,
    /// The provider could not be reached, or stopped before the end of its answer.
    Network,
    /// The provider sent something that its protocol does not allow.
    Protocol,
    /// The agent would not ask before it acts, or acted without asking.
    Policy,
    /// A bug or a failure in greenroom itself.
    Internal,
}

impl TurnErrorKind {
    /// Advice on what a person can do about an error of this kind.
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
