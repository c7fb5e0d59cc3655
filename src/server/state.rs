//! What every request handler can reach.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::download::{Allowances, Download};
use super::fair_queue::Queues;
use super::inbox::Inboxes;
use super::sign_in::site::Site;
use crate::accounts::Accounts;
use crate::activity::Activity;
use crate::cluster::Cluster;
use crate::conversations::{Conversations, Principal};
use crate::notify::Notifier;
use crate::providers::{AddedProviders, Providers};
use crate::store::Store;

pub struct Server {
    pub conversations: Arc<Conversations>,
    /// For whether this node may serve. Conversations are reached only through `conversations`.
    pub cluster: Arc<Cluster>,
    pub store: Store,
    pub accounts: Arc<Accounts>,
    pub providers: Arc<Providers>,
    pub added: Arc<AddedProviders>,
    pub notifier: Arc<Notifier>,
    pub activity: Arc<Activity>,
    pub site: Site,
    /// Cancelled when the last turn has ended and connections should close.
    pub closing: CancellationToken,
    pub fairness: Fairness,
}

/// Keeps one person's costly requests from holding up other people.
#[derive(Default)]
pub struct Fairness {
    pub(super) queues: Queues,
    pub(super) inboxes: Inboxes,
    downloads: Allowances,
}

impl Server {
    /// Begins a large response to `caller`.
    pub(super) fn download(&self, caller: &Principal) -> Download {
        self.fairness.downloads.download(caller, self.fairness.queues.store.clone())
    }
}
