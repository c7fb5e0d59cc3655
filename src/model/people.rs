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
    pub role: UserRole,
    pub groups: Vec<String>,
    /// What an admin has set in place of the config file's figures.
    #[serde(default, skip_serializing_if = "Allowance::is_unset")]
    pub limits: Allowance,
    /// They have an invitation, and have never signed in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub invited: bool,
    /// Lists such as `allow` match them as `id:ID` or by group, but not by name: a removed person had that
    /// name, or nobody has verified it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub id_only: bool,
    /// The latest recovery links that were made for this account, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recoveries: Vec<Recovery>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed_at: Option<u64>,
}

/// When a recovery link was made, and when someone signed in with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Recovery {
    pub made_at: u64,
    pub used_at: Option<u64>,
}

impl Person {
    const MAX_RECOVERIES: usize = 20;

    /// A member in no group.
    pub fn new(id: UserId, name: Arc<str>) -> Self {
        Self {
            id,
            name,
            role: UserRole::Member,
            groups: Vec::new(),
            limits: Allowance::default(),
            invited: false,
            id_only: false,
            recoveries: Vec::new(),
            removed_at: None,
        }
    }

    /// At the limit an unused link is forgotten first, so that making links cannot hide the use of one.
    pub fn record_recovery_link(&mut self, made_at: u64) {
        if self.recoveries.len() >= Self::MAX_RECOVERIES {
            let unused = self.recoveries.iter().position(|recovery| recovery.used_at.is_none());
            self.recoveries.remove(unused.unwrap_or(0));
        }
        self.recoveries.push(Recovery { made_at, used_at: None });
    }

    /// Only the latest link can be used.
    pub fn record_recovery_used(&mut self) {
        if let Some(latest) = self.recoveries.last_mut() {
            latest.used_at = Some(super::now());
        }
    }

    /// For the audit log.
    pub fn describe(&self) -> String {
        let role = if self.role == UserRole::Admin { "admin" } else { "member" };
        let groups = (!self.groups.is_empty()).then(|| format!(" in {:?}", self.groups));
        let limits = (!self.limits.is_unset())
            .then(|| format!(", with the limits {}", serde_json::json!(self.limits)));
        format!("{}: {role}{}{}", self.name, groups.unwrap_or_default(), limits.unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UserRole {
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
    /// For a browser's token that renews a session, that session's first token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renews: Option<TokenId>,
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
    /// Like an invitation, for someone who is locked out.
    Recovery,
    /// GREENROOM_ADMIN_TOKEN, or the token in the data folder. It is never stored or listed.
    Server,
}

impl TokenKind {
    /// Whether it is the code in a one-time sign-in link.
    pub fn is_link(self) -> bool {
        matches!(self, Self::Invitation | Self::Recovery)
    }

    pub fn lifetime(self) -> Option<Duration> {
        match self {
            Self::Program | Self::Server => None,
            Self::Browser => Some(Duration::from_hours(30 * 24)),
            Self::Invitation => Some(Duration::from_hours(7 * 24)),
            Self::Recovery => Some(Duration::from_hours(1)),
        }
    }
}

impl Token {
    /// What a browser's token has in common with its renewals.
    pub fn session(&self) -> TokenId {
        self.renews.unwrap_or(self.id)
    }

    pub fn has_expired(&self) -> bool {
        let age = Duration::from_millis(super::now().saturating_sub(self.id.created_at()));
        self.kind.lifetime().is_some_and(|lifetime| age > lifetime)
    }
}

/// Who besides the admins may use a provider.
#[derive(Clone, Debug, PartialEq)]
pub enum Allow {
    Everyone,
    Only(UserSelector),
}

impl Allow {
    pub fn admits(&self, person: &Person) -> bool {
        match self {
            Self::Everyone => true,
            Self::Only(circle) => person.role == UserRole::Admin || circle.holds(person),
        }
    }
}

/// Names, groups as `group:NAME`, and ids as `id:ID`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct UserSelector(pub Vec<String>);

impl UserSelector {
    pub fn holds(&self, person: &Person) -> bool {
        self.0.iter().any(|entry| match entry.trim().split_once(':') {
            Some(("group", group)) => person.groups.iter().any(|own| Self::is_same_group(own, group)),
            Some(("id", id)) => id.trim() == person.id.as_str(),
            _ => !person.id_only && is_same_name(entry, &person.name),
        })
    }

    /// Keycloak writes a group as a path, so a leading `/` does not count.
    pub fn is_same_group(one: &str, other: &str) -> bool {
        is_same_name(one.trim().trim_start_matches('/'), other.trim().trim_start_matches('/'))
    }
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}
