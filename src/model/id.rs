//! The types of ids. Each kind of id has its own type, so that one kind cannot be passed for another.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use ulid::{Generator, Ulid};
use utoipa::ToSchema;

/// Defines an id type that wraps a ULID. ULIDs are safe in a URL and sort by time, which keeps new rows
/// together in the store's indexes. An optional second argument is the function that generates the ULIDs.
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

ulid_id!(
    /// Identifies a conversation.
    ConversationId
);
ulid_id!(
    /// Identifies a user message or an answer.
    MessageId
);
ulid_id!(
    /// Identifies a card. The ids that one process makes sort in the order of their making.
    PendingId, in_order
);
ulid_id!(
    /// Identifies a grant, which allows later commands without a card.
    GrantId
);
ulid_id!(
    /// Identifies a token. Unlike the token itself, it is not secret.
    TokenId
);
ulid_id!(
    /// Identifies an attached text or image.
    AttachmentId
);
ulid_id!(
    /// Identifies one node of a cluster, from when it joins the store until it stops or is given up for dead.
    NodeId
);
ulid_id!(
    /// Identifies a user message together with its answer.
    TurnId
);

/// Gives id types a method that reads the time inside their ULID.
macro_rules! with_created_at {
    ($($name:ident),*) => {$(
        impl $name {
            /// When the id was generated, in milliseconds since 1970.
            pub fn created_at(self) -> u64 {
                self.0.timestamp_ms()
            }
        }
    )*};
}

with_created_at!(TokenId, ConversationId, MessageId, PendingId);

/// Returns a ULID that sorts after the previous one from this function. Ordinary ULIDs from the same
/// millisecond sort at random.
pub fn in_order() -> Ulid {
    static IDS: Mutex<Generator> = Mutex::new(Generator::new());
    next_monotonic(&mut IDS.lock(), SystemTime::now())
}

/// Returns a ULID that sorts after the generator's previous one, unless the clock has been set back.
fn next_monotonic(generator: &mut Generator, now: SystemTime) -> Ulid {
    const MAX_AHEAD_OF_CLOCK: Duration = Duration::from_secs(1);
    match generator.generate_from_datetime(now) {
        Ok(id) if id.datetime() <= now + MAX_AHEAD_OF_CLOCK => id,
        // The clock has been set back. The generator would stay at the later time, and a card's deadline is
        // worked out from its id, so start a new generator.
        _ => {
            *generator = Generator::new();
            Ulid::from_datetime(now)
        }
    }
}

impl ConversationId {
    /// Maps this conversation to a number below `count`, such as the index of a worker. The number comes from the
    /// ULID's random bits, so the numbers are spread evenly, and never change.
    pub fn shard(self, count: usize) -> usize {
        self.0.random() as usize % count
    }
}

/// Identifies a user. It is made from their name when they are added, and never changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct UserId(pub Arc<str>);

impl UserId {
    /// The server's owner: the built-in admin account, which the server's own token signs in.
    pub fn owner() -> Self {
        Self("owner".into())
    }

    /// Makes an id that is readable and safe in a URL. `attempt` counts from 1, and a higher number gives
    /// another id for a name whose id is taken.
    pub fn from_name(name: &str, attempt: u32) -> Self {
        let words: Vec<_> =
            name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let stem = if words.is_empty() { "user".into() } else { words.join("-").to_lowercase() };
        let id = if attempt == 1 { stem } else { format!("{stem}-{attempt}") };
        Self(id.into())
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
        next_monotonic(&mut generator, now + Duration::from_hours(24 * 365));
        assert_eq!(next_monotonic(&mut generator, now).datetime(), now);
        assert!(next_monotonic(&mut generator, now) < next_monotonic(&mut generator, now));
    }
}
