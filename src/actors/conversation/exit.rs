//! The reasons for which a conversation's actor stops. The directory decides from them whether to start another.

use crate::model::NodeId;
use crate::store::StoreError;

/// Why an actor stopped.
#[derive(Clone, Debug)]
pub enum Exit {
    /// It had nothing to do, or handed its conversation over.
    Idle,
    /// The conversation does not exist, or no longer does.
    Gone,
    /// The conversation could not be read from the store.
    Unreadable(StoreError),
    Panicked,
    /// It never started, because this other node is the host. With `None` there is no host, and this node is stopping.
    Elsewhere(Option<NodeId>),
    /// This node lost the conversation's lease.
    LeaseLost,
}
