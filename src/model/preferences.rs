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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelChoice {
    pub provider: Arc<str>,
    pub model: Arc<str>,
}
