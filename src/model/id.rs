use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use ulid::{Generator, Ulid};
use utoipa::ToSchema;

/// ULIDs are safe in a URL and sort by time, which keeps new rows together in the store's indexes.
macro_rules! ulid_id {
    ($(#[$doc:meta])* $name:ident) => {
        ulid_id!($(#[$doc])* $name, Ulid::generate);
    };
    ($(#[$doc:meta])* $name:ident, $generate:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
        #[schema(value_type = String, pattern = "^[0-9A-HJKMNP-TV-Z]{26}$")]
        pub struct $name(Ulid);

        impl $name {
            pub fn generate() -> Self {
                Self($generate())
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
ulid_id!(PendingId, in_order);
ulid_id!(GrantId);
ulid_id!(TokenId);
ulid_id!(AttachmentId);
ulid_id!(
    /// One server, from when it joins the store until it stops or is given up for dead.
    NodeId
);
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

dated!(TokenId, ConversationId, MessageId, PendingId);

/// Plain ids of the same millisecond would sort at random.
pub fn in_order() -> Ulid {
    static IDS: Mutex<Generator> = Mutex::new(Generator::new());
    next_in_order(&mut IDS.lock(), SystemTime::now())
}

fn next_in_order(generator: &mut Generator, now: SystemTime) -> Ulid {
    const MAX_LEAD: Duration = Duration::from_secs(1);
    match generator.generate_from_datetime(now) {
        Ok(id) if id.datetime() <= now + MAX_LEAD => id,
        // The clock has been set back. The generator would keep to the later time, and deadlines come from ids.
        _ => {
            *generator = Generator::new();
            Ulid::from_datetime(now)
        }
    }
}

impl ConversationId {
    /// Spreads conversations evenly, and always the same way, over `count` places.
    pub fn shard(self, count: usize) -> usize {
        self.0.random() as usize % count
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct UserId(pub Arc<str>);

impl UserId {
    /// Whoever holds the server's own token.
    pub fn owner() -> Self {
        Self("owner".into())
    }

    /// Readable and safe in a URL. The `attempt` tells apart people who have had the same name.
    pub fn from_name(name: &str, attempt: u32) -> Self {
        let words: Vec<_> =
            name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let stem = if words.is_empty() { "user".into() } else { words.join("-").to_lowercase() };
        Self(if attempt == 1 { stem } else { format!("{stem}-{attempt}") }.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for UserId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_follow_the_clock_back_after_it_has_jumped_forward() {
        let mut generator = Generator::new();
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        next_in_order(&mut generator, now + Duration::from_hours(24 * 365));
        assert_eq!(next_in_order(&mut generator, now).datetime(), now);
        assert!(next_in_order(&mut generator, now) < next_in_order(&mut generator, now));
    }
}
