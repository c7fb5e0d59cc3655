//! Who may use the server, how much, and who may answer an agent.

pub mod approvals;
pub mod meter;
pub mod roster;
pub mod storage;
pub mod ticket;
pub mod unasked;
pub mod webhook;
