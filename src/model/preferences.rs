//! The settings that each user chooses for themselves.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One user's preferences, as they are stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    /// The provider and model of the user's new conversations.
    pub default: Option<ModelChoice>,
    /// Whether the default has been chosen: by the user, or by their first successful ping, which is a test of whether
    /// a provider answers. Once this is set, no later ping changes the default.
    pub settled: bool,
    /// Stored under its old name.
    #[serde(rename = "manner")]
    pub replies: ReplyPreferences,
}

/// How a person wants to be answered, in the conversations that they own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplyPreferences {
    /// Added to the system prompt, after the operator's part.
    pub instructions: String,
    /// The name or tag of the language to answer in. If it is empty, the server's setting applies.
    pub reply_language: String,
}

/// A provider, and one of its models.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelChoice {
    pub provider: Arc<str>,
    pub model: Arc<str>,
}
