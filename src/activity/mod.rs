//! The work that is running in this process: how much there is, whether more fits, and when it has ended.
//!
//! | Module | Job |
//! | --- | --- |
//! | `capacity` | Whether another connection or turn fits. A `CapacityPermit` holds the room for one |
//! | `metrics` | The Prometheus metrics, the labels of a provider call, and the counts of what is running now |

mod capacity;
mod metrics;

use tokio_util::task::TaskTracker;

pub use capacity::{Capacity, CapacityPermit};
pub use metrics::{ActivityCounts, CallLabels, Metrics};

/// Tracks this process's work, for its limits, its metrics and an orderly shutdown.
pub struct Activity {
    pub capacity: Capacity,
    pub metrics: Metrics,
    /// Tracks each running turn and gateway call. Shutdown closes it, and then no new turn or call starts.
    pub turns: TaskTracker,
    /// Work that goes on after a turn has ended, such as stopping its agent or titling its session.
    pub background_tasks: TaskTracker,
}

impl Activity {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            metrics: Metrics::default(),
            turns: TaskTracker::new(),
            background_tasks: TaskTracker::new(),
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.turns.is_closed()
    }
}
