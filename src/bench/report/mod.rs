//! The result of a load test, and its three forms: JSON, terminal text and an HTML page.
//!
//! `data` is the JSON form. `summary` has the sentences and tables that `terminal` and `html` both show. `charts`
//! draws the page's charts.
//!
//! A [`Report`] covers the whole load test, and a [`LoadStepReport`] one stage of it, at one number of users or one
//! rate. [`Capacity`] is the most users that stayed within the limits, as `--search` found it. A [`BaselineChange`]
//! compares one metric with an earlier report.

mod charts;
mod data;
mod html;
mod summary;
mod terminal;

pub use data::{BaselineChange, Capacity, LoadStepReport, Report};
