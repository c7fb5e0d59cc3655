//! The conversation actor. There is one for each loaded conversation, and it has three layers:
//!
//! - `state` decides. It is a plain struct with no I/O.
//! - `driver` carries the decisions out: it commits changes, calls providers, and talks to the relay and subscribers.
//! - `actor` and `handlers` connect the driver to an actix mailbox.
//!
//! Every change is committed before it is applied or announced, and the mailbox waits meanwhile. So whatever a client
//! has been told is in the store.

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
pub use state::OpenTurnCause;
