//! Everyone who may use the server, and their tokens. They are cached in memory, since every request needs them.
//!
//! A future that changes users must be awaited to its end. If it were dropped after its commit, the store and
//! the cache would disagree.
//!
//! `cache` has [`Users`], its look-ups, and the way in which a change is committed. `people` adds, changes and
//! removes people. `tokens` issues and revokes their tokens, browser sessions and sign-in links.

mod cache;
mod error;
mod people;
mod tokens;

pub use cache::{Credential, Users};
pub use error::UserError;
pub use people::NewUser;
