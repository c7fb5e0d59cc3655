//! Finds any part of a conversation's text.
//!
//! The commit that ends a turn, or sets a title, adds a search *entry*. In the background, the indexer then indexes
//! each entry under its *terms*, which are mostly its runs of three characters. A search uses the index to find a
//! few *candidate* entries, and then reads their stored text to see which of them really match.
//!
//! A fork has no entries for the turns that it began with. It is found through the entries of their origin.
//!
//! | Module | Job |
//! | --- | --- |
//! | `candidates` | The part of the query for candidates that both databases share |
//! | `entries` | Adds entries, and reads the text that they stand for |
//! | `indexer` | The background task that indexes new entries |
//! | `postgres` | The index in PostgreSQL |
//! | `query` | Runs a search |
//! | `sqlite` | The index in SQLite |
//! | `terms` | Removes case and accents from text, and splits it into terms |

mod candidates;
mod entries;
mod indexer;
mod postgres;
mod query;
mod sqlite;
mod terms;

pub use indexer::run_indexer;
