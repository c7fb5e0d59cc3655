//! Escapes text for HTML. The result is safe as an element's content, and in a quoted attribute.

use std::fmt::Write;

pub fn escape(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    push_escaped(&mut html, text);
    html
}

/// Appends `text`, escaped, to `html`.
pub fn push_escaped(html: &mut impl Write, text: &str) {
    let _ = comrak::html::escape(html, text);
}
