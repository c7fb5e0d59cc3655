//! A conversation's state: a plain struct that decides, and does no I/O.
//!
//! It has no runtime, timer, socket, store or subscriber, so tests drive it from tables. It takes two kinds of input:
//!
//! - A **command**, such as a user message, gives a [`Change`] and alters nothing. The driver stores the change, and
//!   only then passes it to [`State::apply`]. So nothing is announced that the store does not have.
//! - A [`TurnInput`], such as a token, takes effect at once through [`State::handle`]. The running answer reaches
//!   the store later, in checkpoints and at its end.
//!
//! After either, [`State::next_action`] says what the driver must do next. Events go to an [`EventSink`] that the
//! caller passes in, so that a token is never copied into a list.
//!
//! The modules:
//!
//! - `conversation` has the struct and applies changes, `change` defines them, and `events` has the [`EventSink`].
//! - `admission` decides on a user message, and `edits` on the commands that are not about a turn.
//! - `turn` says what to do next for the running turn, and `running_turn` has that turn's phases.
//! - `draft` is the answer being written, and a [`Mark`] is a point in it. `final_text` fits the finished text in.
//! - `cards` takes the relay's reports, `card_list` has the unsettled cards, and `decisions` puts them on steps.
//! - `reading` says which messages are in memory, and which a reader gets.

mod admission;
mod card_list;
mod cards;
mod change;
mod conversation;
mod decisions;
mod draft;
mod edits;
mod events;
mod final_text;
mod reading;
mod running_turn;
#[cfg(test)]
mod tests;
mod turn;

pub use admission::{Admission, TurnContext};
pub use change::{Change, ChangeKind, TurnStart};
pub use conversation::State;
pub use decisions::NamedDecision;
pub use draft::Mark;
pub use events::EventSink;
pub use running_turn::{OpenTurnCause, TurnInput};
pub use turn::{Action, Checkpoint};
