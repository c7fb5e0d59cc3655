//! Stopping all of this node's conversations: at shutdown, or when it can no longer host them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::registry::{ActorHandle, Directory};
use crate::actors::conversation::Quit;

/// At shutdown, how long interrupted turns get to reach the store. Closing the agents has the same limit.
const FINAL_WORK_TIMEOUT: Duration = Duration::from_secs(8);

impl Directory {
    /// Starts no more turns, lets the running ones go on until `deadline`, and then interrupts them.
    pub async fn drain(&self, deadline: impl Future<Output = ()>) {
        let activity = &self.deps.activity;
        // True in a cluster, where each actor stops as soon as it can, so that another node can host it.
        let hands_over = self.deps.settings.hosting.hands_over_at_shutdown;
        // These are task trackers. Closing them marks the shutdown, and lets `wait` return once they are empty.
        activity.turns.close();
        activity.background_tasks.close();
        if hands_over {
            self.hand_over();
        }
        let work_has_ended = async || {
            activity.turns.wait().await;
            activity.background_tasks.wait().await;
        };
        tokio::select! {
            () = work_has_ended() => {}
            () = deadline => {}
        }

        let actors = self.tell_all(Quit::Interrupt);
        let final_work = async {
            work_has_ended().await;
            if hands_over {
                wait_for_exits(&actors).await;
            }
        };
        if timeout(FINAL_WORK_TIMEOUT, final_work).await.is_err() {
            tracing::warn!(
                turns = activity.turns.len(),
                "stopping with work that the next start will finish"
            );
        }

        let providers = self.deps.providers.catalog.all();
        let agents = providers.iter().filter_map(|provider| provider.backend.agent());
        let _ = timeout(FINAL_WORK_TIMEOUT, join_all(agents.map(|agent| agent.close()))).await;
    }

    /// Unloads the conversations in which no turn is running, so that other nodes can host them.
    pub fn hand_over(&self) {
        self.tell_all(Quit::HandOver);
    }

    /// Stops every actor without any further write. Used after other nodes have declared this one dead.
    pub async fn stop_after_losing_leases(&self) {
        wait_for_exits(&self.tell_all(Quit::LeaseLost)).await;
    }

    /// Returns the actors that were told.
    fn tell_all(&self, quit: Quit) -> Vec<Arc<ActorHandle>> {
        let actors: Vec<_> = self.entries.iter().filter_map(|entry| entry.actor.clone()).collect();
        for actor in &actors {
            actor.address.do_send(quit);
        }
        actors
    }
}

async fn wait_for_exits(actors: &[Arc<ActorHandle>]) {
    for actor in actors {
        actor.exit.wait().await;
    }
}
