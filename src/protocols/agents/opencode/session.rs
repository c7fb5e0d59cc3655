//! An OpenCode session, as the server describes it.

use serde::Deserialize;

use super::rules::Rule;
use crate::protocols::agents::decode::lenient;

/// A session's record. Version 1 and version 2 are OpenCode's major versions, which differ in some fields.
#[derive(Deserialize)]
pub struct SessionInfo {
    pub id: String,
    /// The session that started this one. It is set for a subagent, a helper that works in a session of its own.
    #[serde(rename = "parentID")]
    pub parent: Option<String>,
    /// The id of the OpenCode agent that answers in it: one of OpenCode's named configurations, such as `build`.
    pub agent: Option<String>,
    /// The model that it uses, in version 2.
    #[serde(default, deserialize_with = "lenient")]
    pub model: Option<ModelRef>,
    /// The session's own permission rules, which come after those of its agent and so override them.
    #[serde(default, rename = "permissions", alias = "permission")]
    pub rules: Vec<Rule>,
    /// The working folder, in version 1.
    directory: Option<String>,
    /// The working folder, in version 2.
    location: Option<Location>,
}

/// How version 2 names a model.
#[derive(Deserialize)]
pub struct ModelRef {
    #[serde(rename = "providerID")]
    pub provider: String,
    pub id: String,
}

#[derive(Deserialize)]
struct Location {
    directory: String,
}

impl SessionInfo {
    /// The folder that the session works in.
    pub fn folder(&self) -> Option<&str> {
        match &self.location {
            Some(location) => Some(&location.directory),
            None => self.directory.as_deref(),
        }
    }
}
