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

/// The handles that all routes share. There is one for the process.
pub struct Server {
    pub conversations: Arc<Conversations>,
    /// Gives the workers, and says whether this node is fit to serve requests. Routes never use it to reach a
    /// conversation; they use `conversations`.
    pub cluster: Arc<Cluster>,
    pub store: Store,
    pub accounts: Arc<Accounts>,
    pub providers: Arc<Providers>,
    /// Adds and removes the providers that admins manage through the API.
    pub added: Arc<AddedProviders>,
    /// Tells open sockets that a person's conversation list or inbox has changed.
    pub notifier: Arc<Notifier>,
    /// This process's capacity, its metrics, and the work that shutdown waits for.
    pub activity: Arc<Activity>,
    /// The settings that concern browsers: origins and single sign-on.
    pub site: Site,
    /// Cancelled when the last turn has ended and connections should close.
    pub closing: CancellationToken,
    pub fairness: Fairness,
}

/// Keeps one person's costly requests from holding up other people.
#[derive(Default)]
pub struct Fairness {
    /// The fair queues for rendering, PDFs and large reads of the store.
    pub(super) queues: Queues,
    /// Each person's open cards, cached for all of their sockets.
    pub(super) inboxes: Inboxes,
    /// The memory that each person's unread responses may hold.
    downloads: Allowances,
}

impl Server {
    /// Begins a large response to `principal`.
    pub(super) fn download(&self, principal: &Principal) -> Download {
        self.fairness.downloads.download(principal, self.fairness.queues.store.clone())
    }
}
