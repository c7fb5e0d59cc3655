//! The skeleton that the LLM protocols share: `stream` sends, `reader` reads, and `negotiate` retries and corrects.
//!
//! A protocol adds a [`stream::Wire`]: a request builder and a pure decoder.

pub mod anthropic;
pub mod chat;
pub mod chunk_template;
pub mod content;
pub mod correction;
pub mod negotiate;
pub mod params;
pub mod passthrough;
pub mod reader;
pub mod responses;
pub mod stream;
pub mod think;
