//! What the actors are given when they start. Nothing outside `actors` reads it afterwards.

use std::sync::Arc;
use std::time::Duration;

use crate::accounts::Accounts;
use crate::activity::Activity;
use crate::notify::Notifier;
use crate::providers::Providers;
use crate::store::Store;
use crate::turn::SystemPrompt;

pub struct Dependencies {
    pub store: Store,
    pub accounts: Arc<Accounts>,
    pub providers: Arc<Providers>,
    pub notifier: Arc<Notifier>,
    pub activity: Arc<Activity>,
    pub settings: ConversationSettings,
}

/// The settings that apply to every conversation.
pub struct ConversationSettings {
    /// The operator's system prompt.
    pub prompt: SystemPrompt,
    /// How long a conversation stays loaded with nothing to do.
    pub idle_timeout: Duration,
    pub hosting: HostingRules,
}

/// Precautions that an actor takes when another process can take its conversation over.
///
/// `cluster` chooses them. By default none is taken, since each has a cost.
#[derive(Clone, Copy, Default)]
pub struct HostingRules {
    /// At shutdown, stop each actor as soon as it has no running turn, so that its conversation can be hosted
    /// elsewhere. Otherwise the actors answer commands until the process exits.
    pub hands_over_at_shutdown: bool,
    /// The relay holds a conversation's cards only while its actor is loaded, so the actor stays loaded while a
    /// card is open. Otherwise the cards stay in the relay when the actor stops.
    pub keeps_cards_with_actor: bool,
    /// Inboxes are read from the store, so a card has left them only once its withdrawal is stored. Otherwise they
    /// are read from the relay.
    pub lists_cards_from_store: bool,
}
