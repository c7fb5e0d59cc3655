//! Carries out what a conversation's [`State`] decides.
//!
//! The [`Driver`] has everything that the state may not: the store, providers, the relay, timers and subscribers. Its
//! `async` methods run with the mailbox *held*: the actor takes no other message, so nothing else can change the state.
//!
//! Each module adds methods to the driver:
//!
//! - `turns` starts, advances and stops turns, and `calls` makes their calls to the provider.
//! - `turn_resources` is what a running turn holds, such as its call and its reservation.
//! - `commit` stores a change and then applies it.
//! - `agent` handles agents' sessions, cards and titles.
//! - `edits` changes settings, attachments and the current branch. `branching` stores forks and threads.
//! - `subscriptions` serves readers and new subscribers.
//! - `alarms` has the timers. An *alarm* is the message that the actor gets when a timer or a background job ends.
//! - `lifecycle` starts and stops the actor.

mod agent;
mod alarms;
mod branching;
mod calls;
mod commit;
mod edits;
mod lifecycle;
mod subscriptions;
mod turn_resources;
mod turns;

use std::collections::HashMap;
use std::sync::Arc;

use actix::Recipient;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use super::alarm::Alarm;
use super::call_sink::CallReport;
use super::exit::Exit;
use super::state::{EventSink, OpenTurnCause, State};
use crate::actors::worker::Worker;
use crate::fanout::{EventLog, Subscribers};
use crate::model::{Event, EventId, TurnId};
use crate::store::Loaded;
use turn_resources::TurnResources;

/// One loaded conversation, with its connections to the rest of the server.
pub struct Driver {
    state: State,
    worker: Arc<Worker>,
    event_log: EventLog,
    /// For each turn that a subscriber may ask for later: the cursor from which a replay gives all of its events.
    turn_cursors: HashMap<TurnId, EventId>,
    /// Where calls send their output: the mailbox of this conversation's actor.
    call_reports: Recipient<CallReport>,
    /// Present while a turn is running.
    turn: Option<TurnResources>,
    /// When the conversation was last read or changed. The idle timeout counts from then.
    last_used: Instant,
    /// Whether a checkpoint is due or being written.
    is_checkpointing: bool,
    /// Whether an [`Alarm::RetryCommit`] is on its way.
    is_retry_due: bool,
    /// The timers and background jobs that the actor has yet to start. Each ends in an alarm.
    new_alarms: Vec<LocalBoxFuture<'static, Alarm>>,
    /// Set when the actor is to stop.
    exit: Option<Exit>,
}

impl Driver {
    /// Creates the driver from what the store has. `cause` is why a turn was left open there, if one was.
    /// [`Driver::start`] must run before any command.
    pub fn new(
        loaded: Loaded,
        cause: OpenTurnCause,
        worker: Arc<Worker>,
        subscribers: Arc<Subscribers>,
        call_reports: Recipient<CallReport>,
    ) -> Self {
        let event_log = EventLog::new(loaded.conversation.epoch, subscribers);
        let state = State::new(loaded, cause);
        Self {
            turn_cursors: state.queued_turns().map(|turn| (turn, event_log.last())).collect(),
            state,
            worker,
            event_log,
            call_reports,
            turn: None,
            last_used: Instant::now(),
            is_checkpointing: false,
            is_retry_due: false,
            new_alarms: Vec::new(),
            exit: None,
        }
    }

    /// Returns a future whose output the actor must send to its own mailbox.
    pub fn take_new_alarm(&mut self) -> Option<LocalBoxFuture<'static, Alarm>> {
        self.new_alarms.pop()
    }

    /// Returns the reason to stop, if the actor must.
    pub fn take_exit(&mut self) -> Option<Exit> {
        self.exit.take()
    }
}

impl EventSink for EventLog {
    fn emit(&mut self, turn: Option<TurnId>, event: Event) {
        EventLog::emit(self, turn, event);
    }
}
