//! Turns a model's Markdown into HTML that is safe in a page. It runs only when a client asks for HTML.
//!
//! The Markdown is untrusted. HTML in it stays text, and an image becomes a link so that nothing is loaded.
//! Everything that is rendered passes through the allow-list in `sanitise` last.

mod code;
mod escape;
mod markdown;
mod math;
mod sanitise;

pub use markdown::{Rendering, render};

#[cfg(test)]
mod tests;
