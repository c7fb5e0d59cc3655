//! The result of a load test, and its three forms: JSON, terminal text and an HTML page.
//!
//! `data` is the JSON form. `summary` has the sentences and tables that `terminal` and `html` both show.

mod charts;
mod data;
mod html;
mod summary;
mod terminal;

pub use data::{BaselineChange, Capacity, LoadStepReport, Report};
