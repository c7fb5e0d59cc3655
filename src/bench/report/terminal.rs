//! The report, a finished load step and the progress line, as plain text for a terminal.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. The run's *verdict* is its
//! outcome, with the reasons: a pass, a miss (a failure), or "no verdict" if the measurements are too few or cannot
//! be trusted. Each load step has a verdict of its own. `ttft` is the time to first token.

use std::fmt::{self, Display, Formatter};

use super::data::{LoadStepReport, Report};
use super::summary::{self, SummaryLine, Table, format_optional};
use crate::bench::metrics::Progress;

const MIN_VALUE_COLUMN_WIDTH: usize = 6;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for SummaryLine { label, text } in summary::lines(self) {
            writeln!(f, "{label:<12}{text}")?;
        }
        for table in summary::tables(self) {
            write!(f, "\n{table}")?;
        }
        write!(f, "\n{}", self.verdict.outcome.to_string().to_uppercase())?;
        for reason in &self.verdict.reasons {
            write!(f, "\n  {reason}")?;
        }
        Ok(())
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let heading: Vec<String> = self.heading.iter().map(ToString::to_string).collect();
        let mut rows = vec![&heading];
        rows.extend(&self.rows);
        let column_width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);

        writeln!(f, "{}", self.title)?;
        for row in &rows {
            for (column, cell) in row.iter().enumerate() {
                let width = column_width(column);
                if column == 0 {
                    write!(f, "  {cell:<width$}")?;
                } else {
                    write!(f, "  {cell:>width$}", width = width.max(MIN_VALUE_COLUMN_WIDTH))?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Display for LoadStepReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.metrics.load, self.verdict.outcome)?;
        for reason in &self.verdict.reasons {
            write!(f, "; {reason}")?;
        }
        Ok(())
    }
}

impl Display for Progress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // `running` is how many turns are in flight, and `first_token_ms` is the median so far.
        let Self { load, elapsed, running, turns, first_token_ms } = self;
        let seconds = elapsed.as_secs();
        let ttft = format_optional(*first_token_ms);
        write!(
            f,
            "{load}, {seconds} s: {running} running, {} done, {} failed, ttft p50 {ttft} ms",
            turns.completed, turns.failed
        )
    }
}
