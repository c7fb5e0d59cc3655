//! The conversation actor. There is one for each loaded conversation, and it has three layers:
//!
//! - `state` decides. It is a plain struct with no I/O.
//! - `driver` carries the decisions out: it commits changes, calls providers, and talks to the relay and subscribers.
//! - `actor` and `handlers` connect the driver to an actix mailbox.
//!
//! Every change is committed before it is applied or announced, and the mailbox waits meanwhile. So whatever a client
//! has been told is in the store.
//!
//! The other modules hold what goes in and out:
//!
//! - `commands` are the messages that the actor takes. `page` is the reply to `Read`, and `error` is a refusal.
//! - `call_sink` brings a provider's output to the mailbox, and `alarm` the end of a timer or a background job.
//! - `exit` is why the actor stopped.

mod actor;
mod alarm;
mod call_sink;
mod commands;
mod driver;
mod error;
mod exit;
mod handlers;
mod page;
mod state;

pub use actor::ConversationActor;
pub use commands::{
    AddAttachments, Cancel, CardChanged, Decide, Delete, Edit, Fork, OpenThread, Preview, Quit, Read,
    RemoveAttachment, StopTurnsOfAuthor, Submit, SwitchBranch,
};
pub use error::CommandError;
pub use exit::Exit;
pub use page::Page;
// Why a loaded conversation still has an open turn: a restart or a panic.
pub use state::OpenTurnCause;
