//! What a node does while it is cut off from the bus or from the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::node::Node;

/// How often a node without the bus frees the conversations that no other can reach.
const HAND_OVER_INTERVAL: Duration = Duration::from_secs(3);
/// By this long after it has stopped serving, other nodes may have taken over.
const REPLACEMENT: Duration = Duration::from_secs(6);

impl Node {
    pub async fn watch_bus(self: Arc<Self>) {
        let mut connected = self.bus.connected.clone();
        while connected.wait_for(|&is_up| !is_up).await.is_ok() {
            tracing::error!("the connection to NATS is lost");
            self.bus.links().iter().for_each(|link| link.abandon_requests());
            while timeout(HAND_OVER_INTERVAL, connected.wait_for(|&is_up| is_up)).await.is_err() {
                self.local.directory.hand_over();
            }
            tracing::info!("the connection to NATS is back");
        }
    }

    /// A node that is not current shows its viewers nothing. If that lasts, they are better off elsewhere.
    pub async fn watch_store(self: Arc<Self>) {
        let mut beats = self.current_until.subscribe();
        let is_current = |until: &Instant| Instant::now() < *until;
        while beats.wait_for(is_current).await.is_ok() {
            while self.is_current() {
                let until = *beats.borrow();
                sleep_until(until).await;
            }
            self.recall(|_| true);
            if timeout(REPLACEMENT, beats.wait_for(is_current)).await.is_err() {
                self.local
                    .directory
                    .all_subscribers()
                    .iter()
                    .for_each(|subscribers| subscribers.disconnect_all());
            }
        }
    }
}
