//! What a node does while it is cut off from the bus or from the store.
//!
//! A node may *serve*, that is take requests and deliver events, only for a short time after each heartbeat that
//! reached the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::node::Node;

/// How often a node without the bus releases its idle conversations, since other nodes cannot reach them here.
const HAND_OVER_INTERVAL: Duration = Duration::from_secs(3);
/// By this long after a node has had to stop serving, other nodes may have taken its conversations over.
const TAKEOVER_TIME: Duration = Duration::from_secs(6);

impl Node {
    /// While NATS is unreachable, fails the requests to other nodes and lets those nodes host the conversations.
    pub async fn watch_bus(self: Arc<Self>) {
        let mut connected = self.bus.connected.clone();
        while connected.wait_for(|&is_up| !is_up).await.is_ok() {
            tracing::error!("the connection to NATS is lost");
            for link in self.bus.links() {
                link.abandon_requests();
            }
            while timeout(HAND_OVER_INTERVAL, connected.wait_for(|&is_up| is_up)).await.is_err() {
                self.local.directory.hand_over();
            }
            tracing::info!("the connection to NATS is back");
        }
    }

    /// When the node may no longer serve, detaches its subscribers, so that they get no events. If that lasts, closes
    /// their connections, so that the clients reconnect through another node.
    pub async fn watch_store(self: Arc<Self>) {
        let mut heartbeats = self.may_serve_until.subscribe();
        let may_serve = |until: &Instant| Instant::now() < *until;
        while heartbeats.wait_for(may_serve).await.is_ok() {
            while self.may_serve() {
                let until = *heartbeats.borrow();
                sleep_until(until).await;
            }
            // This detaches every subscriber. Attaching them again succeeds only once the node may serve.
            self.reattach_where(|_| true);
            if timeout(TAKEOVER_TIME, heartbeats.wait_for(may_serve)).await.is_err() {
                for subscribers in self.local.directory.all_subscribers() {
                    subscribers.disconnect_all();
                }
            }
        }
    }
}
