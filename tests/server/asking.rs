//! No agent runs a command unasked by default.
