//! People, their tokens and limits, and what each may do with a provider or in someone else's conversation.
//!
//! A *recovery link* is a one-time sign-in link for a person who is locked out. A *session* here is a browser's
//! sign-in, and has nothing to do with an agent's session.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{TokenId, UserId};

/// Someone who has an account on this server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Person {
    pub id: UserId,
    pub name: Arc<str>,
    pub role: UserRole,
    pub groups: Vec<String>,
    /// The limits that an admin has set for this person, in place of the config file's.
    #[serde(default, skip_serializing_if = "Allowance::is_unset")]
    pub limits: Allowance,
    /// Whether the person has been invited, and has not signed in yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub invited: bool,
    /// Whether lists such as `allow` match this person only as `id:ID` or by group, and not by name. That is so if a
    /// removed person had the name, or if nobody has verified it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    // `allow` is a provider's setting for who may use it. Such lists are matched by `UserSelector`.
    pub id_only: bool,
    /// The latest recovery links that were made for this account, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recoveries: Vec<Recovery>,
    /// When an admin removed the person, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed_at: Option<u64>,
}

/// One person's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Allowance {
    /// The token budget for each period.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub tokens: Option<NonZeroU64>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub turns_per_minute: Option<NonZeroU32>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub concurrent_turns: Option<NonZeroU32>,
    /// The most that the person's own conversations may hold, in MiB.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub storage_mib: Option<NonZeroU32>,
}

impl Allowance {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    /// Whether any of these limits can refuse a turn. The storage limit is checked separately.
    pub fn limits_turns(&self) -> bool {
        self.tokens.is_some() || self.turns_per_minute.is_some() || self.concurrent_turns.is_some()
    }

    /// Takes each limit that is unset here from `fallback`.
    pub(super) fn with_fallback(self, fallback: Self) -> Self {
        Self {
            tokens: self.tokens.or(fallback.tokens),
            turns_per_minute: self.turns_per_minute.or(fallback.turns_per_minute),
            concurrent_turns: self.concurrent_turns.or(fallback.concurrent_turns),
            storage_mib: self.storage_mib.or(fallback.storage_mib),
        }
    }
}

/// When a recovery link was made, and when someone signed in with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Recovery {
    pub made_at: u64,
    pub used_at: Option<u64>,
}

impl Person {
    const MAX_RECOVERIES: usize = 20;

    /// Makes a person who is not an admin, and is in no group.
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

    /// Records that a recovery link was made.
    ///
    /// When the list is full, an unused link is forgotten first, so that making more links cannot hide a used one.
    pub fn record_recovery_link(&mut self, made_at: u64) {
        if self.recoveries.len() >= Self::MAX_RECOVERIES {
            let oldest_unused = self.recoveries.iter().position(|recovery| recovery.used_at.is_none());
            self.recoveries.remove(oldest_unused.unwrap_or(0));
        }
        self.recoveries.push(Recovery { made_at, used_at: None });
    }

    /// Records that the latest recovery link was used. Earlier links are no longer valid.
    pub fn record_recovery_used(&mut self) {
        if let Some(latest) = self.recoveries.last_mut() {
            latest.used_at = Some(super::now());
        }
    }

    /// Describes the person's role, groups and limits, for the audit log.
    pub fn describe(&self) -> String {
        let role = if self.role == UserRole::Admin { "admin" } else { "member" };
        let mut text = format!("{}: {role}", self.name);
        if !self.groups.is_empty() {
            text += &format!(" in {:?}", self.groups);
        }
        if !self.limits.is_unset() {
            text += &format!(", with the limits {}", serde_json::json!(self.limits));
        }
        text
    }
}

/// A person's role on the whole server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UserRole {
    Admin,
    #[default]
    Member,
}

/// What a person may do in one conversation. Each role includes the rights of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Viewer,
    // May also send messages.
    Writer,
    // May also decide the conversation's approvals.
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

/// The stored record of a token. The token's own text is shown once, and is not kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub user: UserId,
    pub name: String,
    /// The hash of the token's text.
    pub digest: String,
    #[serde(default)]
    pub kind: TokenKind,
    /// If this token renews a browser's session, the id of that session's first token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renews: Option<TokenId>,
}

/// What a token is for, which decides how long it lasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    /// An API token for a script or an application.
    #[default]
    Program,
    /// A browser's session, which is kept in a cookie.
    Browser,
    /// The code in a new person's sign-in link. It can be exchanged once, for a browser's session.
    Invitation,
    /// Like an invitation, for someone who is locked out.
    Recovery,
    /// GREENROOM_ADMIN_TOKEN, or the token in the data folder. It is never stored or listed.
    Server,
}

impl TokenKind {
    /// Whether a token of this kind is the code in a one-time sign-in link.
    pub fn is_link(self) -> bool {
        matches!(self, Self::Invitation | Self::Recovery)
    }

    /// How long a token of this kind is valid, or `None` if it never expires.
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
    /// The id of the session, which a browser's token shares with all of its renewals.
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
            Self::Only(selector) => person.role == UserRole::Admin || selector.selects(person),
        }
    }
}

/// A list that selects people: by name, by group as `group:NAME`, or by id as `id:ID`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct UserSelector(pub Vec<String>);

impl UserSelector {
    /// Whether any entry selects `person`.
    pub fn selects(&self, person: &Person) -> bool {
        self.0.iter().any(|entry| match entry.trim().split_once(':') {
            Some(("group", group)) => person.groups.iter().any(|own| Self::is_same_group(own, group)),
            Some(("id", id)) => id.trim() == person.id.as_str(),
            _ => !person.id_only && is_same_name(entry, &person.name),
        })
    }

    /// Compares two groups' names. Keycloak writes a group as a path, so a leading `/` does not count.
    pub fn is_same_group(one: &str, other: &str) -> bool {
        is_same_name(one.trim().trim_start_matches('/'), other.trim().trim_start_matches('/'))
    }
}

/// Compares two names, ignoring case and surrounding spaces.
pub fn is_same_name(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}
