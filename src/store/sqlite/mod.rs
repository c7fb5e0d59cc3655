//! A store in one SQLite file, for one server.
//!
//! | Module | Job |
//! | --- | --- |
//! | `committer` | The connection that writes, and its upkeep between commits |
//! | `file` | Creates and locks the files, opens connections and the pool for queries, and checks for disk space |
//! | `purge` | Removes deleted text from the search index, in short steps |
//! | `reserve` | A file of filler, which is emptied when a deletion needs room on a full disk |

mod committer;
mod file;
mod purge;
mod reserve;

pub use committer::SqliteCommitter;
pub use file::{connect, has_ample_room, initialise, lock_file, readers};
