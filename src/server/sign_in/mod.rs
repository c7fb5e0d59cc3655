//! Browser sign-in: how a browser gets its session cookie, and from which origins it may use that cookie.
//!
//! A browser signs in with a token ([`session`]), a one-time link ([`link`]) or an OpenID provider ([`oidc`]).
//! [`names`] and [`site`] import no server state, so the access check can use them.
//!
//! | Module | Job |
//! | --- | --- |
//! | `claims` | Decides from what an OpenID provider says whether a person gets in |
//! | `cors` | Lets pages from other allowed origins call the API |
//! | `names` | The sign-in paths, and the names of the cookie and the header |
//! | `prompt` | The small HTML pages that are shown during a sign-in |
//! | `site` | This server's origin, and the others that may use it |

mod claims;
pub mod cors;
pub mod link;
pub mod names;
pub mod oidc;
mod prompt;
pub mod session;
pub mod site;
