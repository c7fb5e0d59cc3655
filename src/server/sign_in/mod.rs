//! How a browser comes by its cookie, and from which origins it may use it.

mod claims;
pub mod link;
pub mod oidc;
mod prompt;
pub mod session;
pub mod site;
