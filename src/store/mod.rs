//! Everything that greenroom keeps, in SQLite or PostgreSQL.
//!
//! [`Store`] is the handle. Changes are collected in a [`Write`] and pass through one writer, in the order in
//! which they were queued. A write has been committed and synced when its future is ready, and queries see it
//! from then on. Each file adds the `Write` and `Store` methods of one subject.
//!
//! The same SQL serves both databases, except in `search`, and in `nodes` and `permits`, which only a cluster uses.

mod access;
mod batch;
mod cards;
mod copy;
mod erase;
mod error;
mod fork;
mod handle;
mod history;
mod lists;
mod migrations;
mod nodes;
mod open;
mod open_error;
mod outline;
mod people;
mod permits;
mod postgres;
mod providers;
mod read;
mod readers;
mod search;
mod sql;
mod sqlite;
mod statement;
#[cfg(test)]
mod tests;
mod usage;
mod write;
mod writer;

pub use cards::SessionKey;
pub use copy::{back_up, import};
pub use erase::Tombstone;
pub use error::StoreError;
pub use handle::Store;
pub use history::Tree;
pub use lists::{ConversationInfo, ListCursor};
pub use nodes::{Host, SettingsLock};
pub use open_error::OpenError;
pub use outline::{MessageInfo, Outline};
pub use permits::{ClusterPermit, PermitsAhead};
pub use read::Loaded;
pub use sql::in_batches;
pub use sqlite::lock_file;
pub use write::Write;
