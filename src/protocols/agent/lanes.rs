//! Lets one task at a time act on each session.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::model::Session;

#[derive(Default)]
pub struct Lanes(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl Lanes {
    /// A session that does not exist yet needs no lane.
    pub async fn enter(&self, session: Option<&Session>) -> Option<OwnedMutexGuard<()>> {
        Some(self.lane(&session?.id).lock_owned().await)
    }

    fn lane(&self, session: &str) -> Arc<Mutex<()>> {
        let mut lanes = self.0.lock();
        if lanes.len() == lanes.capacity() {
            lanes.retain(|_, lane| lane.strong_count() > 0);
        }
        let lane = lanes.get(session).and_then(Weak::upgrade).unwrap_or_default();
        lanes.insert(session.to_owned(), Arc::downgrade(&lane));
        lane
    }
}
