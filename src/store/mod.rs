//! Everything that greenroom keeps, in SQLite or PostgreSQL.
//!
//! [`Store`] is the handle. Changes are collected in a [`Write`] and pass through one writer, in the order in
//! which they were queued. A write has been committed and synced when its future is ready, and queries see it
//! from then on. Each file adds the `Write` and `Store` methods of one subject.
//!
//! The same SQL serves both databases, except in `search`, and in `nodes` and `permits`, which only a cluster uses.
//!
//! | Module | Job |
//! | --- | --- |
//! | `access` | The one rule for who may see a conversation |
//! | `batch` | Groups the rows of one commit by statement, and runs them |
//! | `cards` | Open cards, decisions, grants, and which agent sessions have a title |
//! | `copy` | Backups, and imports from SQLite into PostgreSQL |
//! | `erase` | Deletes a conversation: first a tombstone, then its content |
//! | `error` | Why a query or a write failed, and the parsing of stored JSON |
//! | `fork` | Stores a fork, which refers to its origin's content |
//! | `handle` | `Store` itself: queues writes, and runs queries |
//! | `history` | Reads all branches as a `Tree`, single messages, and attachments |
//! | `lists` | Lists of conversations, and the `ListCursor` that asks for the next page of one |
//! | `migrations` | The schema |
//! | `nodes` | A cluster's nodes, leases and invalidations, and its lock on the settings that nodes cache |
//! | `open` | Opens a store, and starts its background tasks |
//! | `open_error` | Why a store could not be opened or copied |
//! | `outline` | A conversation's tree of messages, without their content |
//! | `people` | People, preferences, tokens, sharing and the audit log |
//! | `permits` | Limits that a cluster shares. A permit is a place in the queue for one limit |
//! | `postgres` | Connects and commits to PostgreSQL |
//! | `providers` | The encrypted settings of providers that were added through the API |
//! | `read` | A conversation's record, a page of its messages, and the `Loaded` state that its actor starts from |
//! | `readers` | The pool of connections for queries |
//! | `search` | Finds conversations by their text |
//! | `sql` | Helpers for building SQL, and `in_batches`, which splits a list by size in bytes |
//! | `sqlite` | Connects and commits to SQLite, and has `lock_file`, which keeps a second server out |
//! | `statement` | The SQL for each kind of change |
//! | `usage` | The tokens and the storage that people have used |
//! | `write` | `Write`, a set of changes that are committed together |
//! | `writer` | The task that turns queued writes into commits |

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
