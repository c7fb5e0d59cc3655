//! Browser sign-in: how a browser gets its session cookie, and from which origins it may use that cookie.
//!
//! A browser signs in with a token ([`session`]), a one-time link ([`link`]) or an OpenID provider ([`oidc`]).
//! [`names`] and [`site`] import no server state, so the access check can use them.

mod claims;
pub mod cors;
pub mod link;
pub mod names;
pub mod oidc;
mod prompt;
pub mod session;
pub mod site;
