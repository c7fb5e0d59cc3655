//! What a conversation does when a time has come, or something that it waited for.
//!
//! Each comes through the mailbox. actix polls a context's timers and futures once more between a
//! handler and the `wait` that it queued, so one that touched the state could come between a decision
//! and its commit.

use std::sync::LazyLock;
use std::time::Duration;

use actix::prelude::*;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::draft::Mark;
use super::{ConversationActor, Exit};
use crate::model::{MessageId, TurnId};

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(800);
/// How long a large history stays in memory after a turn, in case another follows at once.
const LARGE_HISTORY_TIME: Duration = Duration::from_secs(2);

#[derive(Message)]
#[rtype(result = "()")]
pub enum Alarm {
    CheckpointDue,
    /// With how far it reached, if it was stored.
    Checkpointed(Option<(TurnId, Mark)>),
    RetryStore,
    Titled,
    MayBeIdle,
    /// With the head of the branch when it was set.
    UnloadHistory(MessageId),
}

impl Alarm {
    pub fn after(self, wait: Duration, ctx: &mut Context<ConversationActor>) {
        Self::when(sleep(wait).map(|()| self), ctx);
    }

    pub fn when(ready: impl Future<Output = Self> + 'static, ctx: &mut Context<ConversationActor>) {
        let address = ctx.address();
        ctx.spawn(fut::wrap_future(ready.map(move |alarm| address.do_send(alarm))));
    }
}

impl Handler<Alarm> for ConversationActor {
    type Result = ();

    fn handle(&mut self, alarm: Alarm, ctx: &mut Context<Self>) {
        match alarm {
            Alarm::CheckpointDue => self.checkpoint(ctx),
            Alarm::Checkpointed(mark) => {
                mark.into_iter().for_each(|mark| self.state.checkpointed(mark));
                self.checkpointing = false;
                self.checkpoint_soon(ctx);
            }
            Alarm::RetryStore => {
                self.retrying = false;
                self.advance_before_next_message(ctx);
            }
            Alarm::Titled => {
                self.state.hold_end(false);
                self.advance_before_next_message(ctx);
            }
            Alarm::MayBeIdle => self.leave_if_idle(ctx),
            Alarm::UnloadHistory(head) => self.state.unload_history(head),
        }
    }
}

impl ConversationActor {
    /// All conversations checkpoint on one beat, so that one commit takes them all.
    pub(super) fn checkpoint_soon(&mut self, ctx: &mut Context<Self>) {
        static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);
        if !std::mem::replace(&mut self.checkpointing, true) {
            let since_beat = FIRST_BEAT.elapsed().as_micros() % CHECKPOINT_INTERVAL.as_micros();
            Alarm::CheckpointDue.after(CHECKPOINT_INTERVAL - Duration::from_micros(since_beat as u64), ctx);
        }
    }

    pub(super) fn unload_large_history_soon(&self, ctx: &mut Context<Self>) {
        if let Some(head) = self.state.conversation().head
            && self.state.has_large_history()
        {
            Alarm::UnloadHistory(head).after(LARGE_HISTORY_TIME, ctx);
        }
    }

    fn checkpoint(&mut self, ctx: &mut Context<Self>) {
        let Some((write, mark)) = self.state.checkpoint() else { return self.checkpointing = false };
        let stored = self.worker.deps.store.write(write);
        Alarm::when(stored.map(move |stored| Alarm::Checkpointed(stored.ok().map(|()| mark))), ctx);
    }

    fn leave_if_idle(&mut self, ctx: &mut Context<Self>) {
        let idle = self.worker.deps.settings.idle_timeout;
        // A request waits on the node that has the lease.
        let is_asking = self.worker.deps.settings.hosting.keeps_cards_with_actor
            && self.state.cards().all().next().is_some();
        match idle.checked_sub(self.last_used.elapsed()).filter(|left| !left.is_zero()) {
            None if self.state.is_idle() && !self.checkpointing && !is_asking => self.leave(Exit::Idle, ctx),
            left => Alarm::MayBeIdle.after(left.unwrap_or(idle), ctx),
        }
    }
}
