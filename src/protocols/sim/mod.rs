//! The simulator: a provider with no model behind it, whose answers are steered by words in the prompt.
//!
//! `steering` reads those words, and `script` plans and plays the answer. `backend` serves a [`Script`]
//! inside this process; `greenroom sim` serves the same scripts over the network protocols.

mod backend;
mod ending;
mod script;
mod steering;

pub use backend::{MODEL, Simulator};
pub use ending::{Ending, SimulatedError};
pub use script::Script;
