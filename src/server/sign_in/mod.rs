//! How a browser comes by its cookie, and from which origins it may use it.

pub mod oidc;
pub mod session;
pub mod site;
