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
    /// A cache that invalidations keep current.
    pub accounts: Arc<Accounts>,
    /// A cache that invalidations keep current.
    pub added: Arc<AddedProviders>,
}
