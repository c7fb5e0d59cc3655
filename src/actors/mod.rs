//! The actors, and the directory that finds them.
//!
//! The way of a token: a `provider` task decodes it into a `tap`, which hands it to its
//! `conversation` at the pace that the arbiter can afford. The conversation's `journal` encodes it
//! once and puts the same bytes in each viewer's `outbox`. Up to the outbox, all of that happens
//! on one `stage`.

mod activity;
mod capacity;
mod conversation;
mod directory;
mod metrics;
mod naming;
mod pace;
mod peers;
mod provider;
mod stage;
mod team;
mod viewers;

use tokio_util::task::TaskTracker;

pub use activity::{Activity, Bell};
pub use capacity::{Berth, Capacity};
pub use conversation::{
    Attach, Cancel, Decide, Delete, Detach, Edit, Follow, Fork, OpenThread, Page, Preview, Read, Refusal,
    StopWork, Submit, Switch,
};
pub use directory::Directory;
pub use metrics::{Census, Metrics};
pub use pace::{Pacer, count_tokens};
pub use peers::{Peers, Tidings};
pub use provider::catalog::{Catalog, ChoiceError};
pub use provider::configured::{Place, Provider, ProviderLoad};
pub use team::approvals::Say;
pub use team::meter::{Admitting, Budget, Denied, Meter, today};
pub use team::roster::{Credential, Newcomer, Roster, RosterError};
pub use team::storage::Storage;
pub use team::ticket::Ticket;
pub use team::webhook::Webhook;
pub use viewers::audience::{Audience, Cue, Guest, Mirror};
pub use viewers::outbox::{Frame, Outbox};
pub use viewers::viewer::Viewer;

use crate::model::UserId;
use crate::store::Store;
use crate::turn::SystemPrompt;

/// What all actors share.
pub struct Services {
    pub store: Store,
    pub catalog: Catalog,
    pub capacity: Capacity,
    pub roster: Roster,
    pub meter: std::sync::Arc<Meter>,
    pub storage: Storage,
    pub webhook: Option<Webhook>,
    pub peers: Peers,
    pub activity: Activity,
    pub prompt: SystemPrompt,
    pub metrics: Metrics,
    /// How long a conversation stays loaded with nothing to do.
    pub idle: std::time::Duration,
    /// Has a token for each running turn. Once it is closed, no turn starts.
    pub turns: TaskTracker,
    /// Work that goes on after a turn has ended, such as stopping its agent or titling its session.
    pub errands: TaskTracker,
}

impl Services {
    /// Someone who has been removed may use nothing.
    pub fn may_use(&self, user: &UserId, provider: &Provider) -> bool {
        self.roster.person(user).is_some_and(|person| provider.allow.admits(&person))
    }

    /// The one way in for a turn or a call. `size` is as for [`Meter::admit`].
    pub fn admit(
        &self,
        user: &UserId,
        provider: &str,
        model: &str,
        size: impl FnOnce() -> (usize, u64),
    ) -> Admitting {
        let person = self
            .check_use(user, provider)
            .and_then(|()| self.roster.person(user).ok_or_else(|| Refusal::NotAllowed(provider.into())));
        match person {
            Ok(person) => self.meter.admit(&person, provider, model, size),
            Err(refusal) => Box::pin(std::future::ready(Err(refusal))),
        }
    }

    /// A provider that is no longer configured passes, and fails its call.
    pub fn check_use(&self, user: &UserId, provider: &str) -> Result<(), Refusal> {
        match self.catalog.get(provider) {
            Ok(provider) if !self.may_use(user, &provider) => Err(Refusal::NotAllowed(provider.id.clone())),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
