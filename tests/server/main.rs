//! The product's rules, seen from outside the real binary.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod bad_input;
mod cases;
mod chat;
mod conversations;
mod durability;
mod providers;
mod resume;
mod simulator;
mod socket;
mod startup;
mod turns;
