use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    /// For new conversations.
    pub default: Option<ModelChoice>,
    /// The user has chosen a default, or a ping has. No later ping moves it.
    pub settled: bool,
    #[serde(rename = "manner")]
    pub replies: ReplyPreferences,
}

/// How a person wants to be answered, in the conversations that they own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplyPreferences {
    /// They follow the operator's system prompt.
    pub instructions: String,
    /// A language's name or tag. Empty means the server's.
    pub reply_language: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelChoice {
    pub provider: Arc<str>,
    pub model: Arc<str>,
}
