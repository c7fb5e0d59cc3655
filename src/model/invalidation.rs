use serde::{Deserialize, Serialize};

use super::{ConversationId, UserId};

/// A change in the store to something that each node keeps in memory.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Invalidation {
    /// Their record, tokens or preferences.
    Person(UserId),
    /// Those that were added through the API.
    Providers,
    Unshared {
        conversations: Vec<ConversationId>,
        user: UserId,
    },
}
