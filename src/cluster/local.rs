//! The parts of this process that the cluster acts on.

use std::sync::Arc;

use crate::accounts::Accounts;
use crate::activity::Activity;
use crate::actors::Directory;
use crate::notify::Notifier;
use crate::providers::AddedProviders;
use crate::store::Store;

#[derive(Clone)]
pub struct LocalServer {
    pub store: Store,
    pub directory: Arc<Directory>,
    pub notifier: Arc<Notifier>,
    pub activity: Arc<Activity>,
    /// The people and their tokens: a cache that invalidations keep up to date.
    pub accounts: Arc<Accounts>,
    /// The providers that were added through the API: a cache that invalidations keep up to date.
    pub added: Arc<AddedProviders>,
}
