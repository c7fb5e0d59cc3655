//! The driver's timers: checkpoints, retries, unloading a large history, and stopping when idle.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Driver;
use crate::actors::conversation::alarm::Alarm;
use crate::actors::conversation::exit::Exit;
use crate::actors::conversation::state::{Checkpoint, TurnInput};
use crate::store::Write;

/// How often a running answer is saved.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(800);
/// The pause before another attempt at a commit that the store refused.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a large history stays in memory after a turn, in case another turn follows at once.
const LARGE_HISTORY_TIME: Duration = Duration::from_secs(2);

impl Driver {
    /// Handles an alarm. After `RetryCommit` and `TitleEnded`, the actor must also call [`Driver::advance_or_retry`].
    pub fn on_alarm(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::CheckpointDue => self.write_checkpoint(),
            // `mark` is the point in the answer that the checkpoint reached.
            Alarm::CheckpointStored(turn, mark) => {
                self.state.handle(TurnInput::CheckpointStored(turn, mark), &mut self.event_log);
                self.is_checkpointing = false;
                self.checkpoint_soon();
            }
            Alarm::CheckpointFailed => {
                self.is_checkpointing = false;
                self.checkpoint_soon();
            }
            Alarm::RetryCommit => self.is_retry_due = false,
            // The agent's session has its title, or the attempt is over. The turn's end was waiting for that.
            Alarm::TitleEnded => self.state.handle(TurnInput::TitleEnded, &mut self.event_log),
            Alarm::CheckIdle => self.stop_if_idle(),
            Alarm::UnloadHistory(head) => self.state.unload_history(head),
            // This node is stopping. Unless a turn is running, the actor stops so that another node can take over.
            Alarm::HandOver => self.hand_over(),
        }
    }

    /// Has `alarm` delivered to the actor's mailbox after `delay`.
    pub(super) fn set_alarm(&mut self, delay: Duration, alarm: Alarm) {
        let timer = sleep(delay);
        self.new_alarms.push(Box::pin(async move {
            timer.await;
            alarm
        }));
    }

    /// Schedules a checkpoint if the running answer needs one, and none is due or being written.
    ///
    /// All conversations checkpoint at the same moments, so that one commit of the store takes them all.
    pub(super) fn checkpoint_soon(&mut self) {
        // A tick is one of those moments. They are counted from the first checkpoint in this process.
        static FIRST_TICK: LazyLock<Instant> = LazyLock::new(Instant::now);
        if self.is_checkpointing || !self.state.needs_checkpoint() {
            return;
        }
        self.is_checkpointing = true;
        let since_tick = FIRST_TICK.elapsed().as_micros() % CHECKPOINT_INTERVAL.as_micros();
        self.set_alarm(CHECKPOINT_INTERVAL - Duration::from_micros(since_tick as u64), Alarm::CheckpointDue);
    }

    pub(super) fn retry_soon(&mut self) {
        if !self.is_retry_due {
            self.is_retry_due = true;
            self.set_alarm(RETRY_PAUSE, Alarm::RetryCommit);
        }
    }

    pub(super) fn unload_large_history_soon(&mut self) {
        if let Some(head) = self.state.conversation().head
            && self.state.has_large_history()
        {
            self.set_alarm(LARGE_HISTORY_TIME, Alarm::UnloadHistory(head));
        }
    }

    /// Queues a checkpoint in the store. The mailbox does not wait for it, so tokens keep flowing.
    fn write_checkpoint(&mut self) {
        let Some(Checkpoint { turn, parts, mark }) = self.state.checkpoint() else {
            self.is_checkpointing = false;
            return;
        };
        let write = Write::default().checkpoint(self.state.conversation().id, mark.number, &parts);
        let stored = self.worker.deps.store.write(write);
        self.new_alarms.push(Box::pin(async move {
            match stored.await {
                Ok(()) => Alarm::CheckpointStored(turn, mark),
                Err(_) => Alarm::CheckpointFailed,
            }
        }));
    }

    fn stop_if_idle(&mut self) {
        let settings = &self.worker.deps.settings;
        let timeout = settings.idle_timeout;
        let time_left = timeout.saturating_sub(self.last_used.elapsed());
        // In a cluster, a card can be decided only while its conversation's actor is loaded.
        let must_keep_cards =
            settings.hosting.keeps_cards_with_actor && self.state.cards().all().next().is_some();
        if !time_left.is_zero() {
            self.set_alarm(time_left, Alarm::CheckIdle);
        } else if !self.state.is_idle() || self.is_checkpointing || must_keep_cards {
            self.set_alarm(timeout, Alarm::CheckIdle);
        } else {
            self.stop(Exit::Idle);
        }
    }
}
