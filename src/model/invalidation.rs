//! The messages by which one node of a cluster tells the others that their cached data is out of date.

use serde::{Deserialize, Serialize};

use super::{ConversationId, UserId};

/// A change in the store to something that each node keeps in memory.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Invalidation {
    /// This user's record, tokens or preferences have changed.
    Person(UserId),
    /// The providers that were added through the API have changed.
    Providers,
    /// `user` has lost access to these conversations, so their subscriptions to them must end.
    Unshared { conversations: Vec<ConversationId>, user: UserId },
}
