//! Turns a model's Markdown into HTML that is safe in a page. It runs only when a client asks for HTML.
//!
//! The Markdown is untrusted. HTML in it stays text, and an image becomes a link so that nothing is loaded.
//! Everything that is rendered passes through the allow-list in `sanitise` last.
//!
//! | Module | Job |
//! | --- | --- |
//! | `code` | Highlights code blocks |
//! | `escape` | Escapes text for HTML |
//! | `markdown` | Has `render`. Its `Rendering` keeps finished blocks apart from those that streaming may change |
//! | `math` | Converts LaTeX formulas to MathML |
//! | `sanitise` | Removes every tag, attribute and URL scheme that is not allowed |

mod code;
mod escape;
mod markdown;
mod math;
mod sanitise;

pub use markdown::{Rendering, render};

#[cfg(test)]
mod tests;
