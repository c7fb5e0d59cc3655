use std::sync::{Arc, OnceLock};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Outbox;
use crate::accounts::Credential;

/// One subscription. It lasts for as long as its connection keeps the `Arc`.
pub struct Subscriber {
    pub outbox: Arc<Outbox>,
    /// Whether the connection serves only this subscription, and so ends with it.
    sole: bool,
    pub(super) credential: Arc<Credential>,
    /// Set if a node that is stopping waits for it.
    pub awaited: OnceLock<TaskTrackerToken>,
}

impl Subscriber {
    pub fn alone(credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self { outbox: Arc::default(), sole: true, credential, awaited: OnceLock::new() })
    }

    pub fn sharing(outbox: Arc<Outbox>, credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self { outbox, sole: false, credential, awaited: OnceLock::new() })
    }

    pub(super) fn dismiss(&self) {
        if self.sole {
            self.outbox.close();
        }
    }
}
