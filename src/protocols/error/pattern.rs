//! Compiles the regular expressions with which errors and other text from providers are read.

use regex::Regex;

/// Compiles a pattern that is written in the source code. Never pass it text from outside.
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a literal that the tests compile")
}
