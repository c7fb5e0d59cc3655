use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use ulid::Ulid;
use utoipa::ToSchema;

/// ULIDs are safe in a URL and sort by time, which keeps new rows together in the store's indexes.
macro_rules! ulid_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
        #[schema(value_type = String, pattern = "^[0-9A-HJKMNP-TV-Z]{26}$")]
        pub struct $name(Ulid);

        impl $name {
            pub fn generate() -> Self {
                Self(Ulid::generate())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ulid::DecodeError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

ulid_id!(ConversationId);
ulid_id!(MessageId);
ulid_id!(PendingId);
ulid_id!(GrantId);
ulid_id!(AttachmentId);
ulid_id!(
    /// Names a user's message together with its answer.
    TurnId
);

macro_rules! dated {
    ($($name:ident),*) => {$(
        impl $name {
            /// In milliseconds since 1970.
            pub fn created_at(self) -> u64 {
                self.0.timestamp_ms()
            }
        }
    )*};
}

dated!(ConversationId, MessageId, PendingId);

impl ConversationId {
    /// Spreads conversations evenly, and always the same way, over `count` places.
    pub fn shard(self, count: usize) -> usize {
        self.0.random() as usize % count
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct UserId(Arc<str>);

impl UserId {
    /// Whoever holds the server's own token.
    pub fn owner() -> Self {
        Self("owner".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
