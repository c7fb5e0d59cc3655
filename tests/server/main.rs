//! The product's rules, seen from outside the real binary.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod agents;
mod asking;
mod attachments;
mod bad_input;
mod bench;
mod bridge;
mod cases;
mod chaos;
mod chat;
mod children;
mod conversations;
mod defaults;
mod deleting;
mod durability;
mod fair_use;
mod gateway;
mod handover;
mod hermes;
mod history;
mod hosted;
mod isolation;
mod opencode;
mod page;
mod parts;
mod people;
mod policy;
mod providers;
mod relay;
mod requests;
mod resume;
mod sign_in;
mod simulator;
mod socket;
mod startup;
mod survival;
mod turns;
mod upgrade;
