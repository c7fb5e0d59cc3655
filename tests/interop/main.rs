//! greenroom against real servers. Run these with `tests/interop/run`, which installs them.

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod disk;
mod llama;
mod opencode;
mod real;
mod team;
