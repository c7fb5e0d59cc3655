//! What a running turn holds outside its conversation. Dropping it gives all of that back.

use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

use crate::accounts::{AdmissionError, UsageReservation};
use crate::activity::CapacityPermit;
use crate::actors::Dependencies;
use crate::actors::provider::{CallGuard, CallId};
use crate::model::{Conversation, Message, UserId};

/// The running turn's call, its reservation, and the guards by which the server counts it as running.
pub struct TurnResources {
    /// The current call to the provider. Dropping the guard cancels it.
    pub call: Option<CallGuard>,
    pub author: UserId,
    /// An error if the turn was queued, and its author had lost access or reached a limit when it started.
    /// The turn then fails.
    pub reservation: Result<UsageReservation, AdmissionError>,
    pub span: Span,
    /// Makes a shutdown wait for this turn.
    _shutdown_token: TaskTrackerToken,
    /// Counts this turn against the `max_turns` setting, the limit on turns that run at once.
    _capacity_permit: CapacityPermit,
}

impl TurnResources {
    pub fn new(
        conversation: &Conversation,
        answer: &Message,
        reservation: Result<UsageReservation, AdmissionError>,
        deps: &Dependencies,
    ) -> Self {
        Self {
            call: None,
            author: answer.author.clone(),
            reservation,
            span: tracing::debug_span!("turn", conversation = %conversation.id, turn = %answer.turn),
            _shutdown_token: deps.activity.turns.token(),
            _capacity_permit: deps.activity.capacity.turn(&conversation.provider),
        }
    }

    /// Gives up a turn whose start was never stored. Its call is cancelled, and its author is charged nothing.
    pub fn refund(self) {
        if let Ok(reservation) = self.reservation {
            reservation.refund();
        }
    }

    /// Returns whether `call` is the turn's current call. One that was cancelled may still have output in the mailbox.
    pub fn is_current(&self, call: CallId) -> bool {
        self.call.as_ref().is_some_and(|current| current.id == call)
    }
}
