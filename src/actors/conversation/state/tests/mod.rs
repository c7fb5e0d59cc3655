//! The rules of a conversation, as tables of inputs and of the log that they must give.
//!
//! The [`Rig`] stands in for the driver and the store. Its log has a line for each event, each call and each refusal.

mod cards;
mod parts;
mod rig;
mod turns;
