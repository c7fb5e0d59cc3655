//! Who may use the server, and how far into someone else's conversation.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Allowance, TokenId, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Person {
    pub id: UserId,
    pub name: Arc<str>,
    pub role: Rank,
    pub groups: Vec<String>,
    /// What an admin has set in place of the config file's figures.
    #[serde(default, skip_serializing_if = "Allowance::is_unset")]
    pub limits: Allowance,
}

impl Person {
    /// For the audit log.
    pub fn describe(&self) -> String {
        let role = if self.role == Rank::Admin { "admin" } else { "member" };
        let groups = (!self.groups.is_empty()).then(|| format!(" in {:?}", self.groups));
        let limits = (!self.limits.is_unset())
            .then(|| format!(", with the limits {}", serde_json::json!(self.limits)));
        format!("{}: {role}{}{}", self.name, groups.unwrap_or_default(), limits.unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    Admin,
    #[default]
    Member,
}

/// What a person may do in one conversation. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Viewer,
    Writer,
    Approver,
    Owner,
}

impl Access {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Writer => "writer",
            Self::Approver => "approver",
            Self::Owner => "owner",
        }
    }
}

/// Someone that a conversation is shared with.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub user: UserId,
    pub role: Access,
}

/// What is kept of a token. The token itself is shown once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub user: UserId,
    pub name: String,
    pub digest: String,
    #[serde(default)]
    pub kind: TokenKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    #[default]
    Program,
    /// Held in a cookie.
    Browser,
    /// Good only for one exchange, for a browser's.
    Invitation,
}

impl TokenKind {
    pub fn lifetime(self) -> Option<Duration> {
        match self {
            Self::Program => None,
            Self::Browser => Some(Duration::from_hours(30 * 24)),
            Self::Invitation => Some(Duration::from_hours(7 * 24)),
        }
    }
}

impl Token {
    pub fn has_expired(&self) -> bool {
        let age = Duration::from_millis(super::now().saturating_sub(self.id.created_at()));
        self.kind.lifetime().is_some_and(|lifetime| age > lifetime)
    }
}

/// Who besides the admins may use a provider.
#[derive(Clone, Debug, PartialEq)]
pub enum Allow {
    Everyone,
    Only(Circle),
}

impl Allow {
    pub fn admits(&self, person: &Person) -> bool {
        match self {
            Self::Everyone => true,
            Self::Only(circle) => person.role == Rank::Admin || circle.holds(person),
        }
    }
}

/// Names, and groups as `group:NAME`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Circle(pub Vec<String>);

impl Circle {
    pub fn holds(&self, person: &Person) -> bool {
        self.0.iter().any(|entry| match entry.trim().strip_prefix("group:") {
            Some(group) => person.groups.iter().any(|own| is_same_name(own, group)),
            None => is_same_name(entry, &person.name),
        })
    }
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}
