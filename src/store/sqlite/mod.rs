//! A store in one SQLite file, for one server.

mod committer;
mod file;
mod purge;
mod reserve;

pub use committer::SqliteCommitter;
pub use file::{connect, has_ample_room, initialise, lock_file, readers};
