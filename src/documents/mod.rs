//! Turns the bytes of an attached file into text.

pub mod pdf;
