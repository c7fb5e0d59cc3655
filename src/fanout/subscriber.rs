//! The connection's end of a subscription.

use std::sync::{Arc, OnceLock};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::outbox::Outbox;
use crate::accounts::Credential;

/// A client that follows one conversation. The subscription lasts for as long as its connection keeps the `Arc`.
pub struct Subscriber {
    pub outbox: Arc<Outbox>,
    /// Whether the connection carries only this subscription, and so ends with it.
    owns_connection: bool,
    /// The token that the client subscribed with. Revoking it ends the subscription.
    pub(super) credential: Arc<Credential>,
    /// Set if a node that is shutting down is to wait until this subscriber has been dropped.
    pub shutdown_guard: OnceLock<TaskTrackerToken>,
}

impl Subscriber {
    /// A subscriber that has a connection of its own, such as an SSE stream.
    pub fn alone(credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self {
            outbox: Arc::default(),
            owns_connection: true,
            credential,
            shutdown_guard: OnceLock::new(),
        })
    }

    /// A subscriber on a WebSocket, whose `outbox` other subscribers write to as well.
    pub fn on_shared_connection(outbox: Arc<Outbox>, credential: Arc<Credential>) -> Arc<Self> {
        Arc::new(Self { outbox, owns_connection: false, credential, shutdown_guard: OnceLock::new() })
    }

    /// Called when the subscription has ended. Closes the connection if it has no other purpose.
    pub(super) fn end(&self) {
        if self.owns_connection {
            self.outbox.close();
        }
    }
}
