//! The skeleton that the LLM protocols share: `stream` sends, `reader` reads, and `negotiate` retries and corrects.
//!
//! A protocol adds a [`stream::Wire`]: a request builder and a pure decoder.

pub mod correction;
pub mod mould;
pub mod negotiate;
pub mod passage;
pub mod reader;
pub mod stream;
pub mod terms;
pub mod think;
