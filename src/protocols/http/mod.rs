//! The HTTP client through which every provider is called.

pub use reqwest::{Client, Error, Method};
