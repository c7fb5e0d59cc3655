//! The simulator: a provider with no model behind it, whose answers are steered by words in the prompt.
//!
//! `steering` reads those words, and `script` plans and plays the answer. `backend` serves a [`Script`]
//! inside this process; `greenroom sim` serves the same scripts over the network protocols.
//!
//! `ending` has the ways in which an answer can end, errors included. `MODEL` is the name of the only model.

mod backend;
mod ending;
mod script;
mod steering;

pub use backend::{MODEL, Simulator};
pub use ending::{Ending, SimulatedError};
pub use script::Script;
