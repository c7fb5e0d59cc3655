use std::fmt::{self, Display, Formatter};

use super::{Judged, Report, Table, time};
use crate::bench::Progress;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.facts().iter().try_for_each(|(name, fact)| writeln!(f, "{name:<12}{fact}"))?;
        self.tables().iter().try_for_each(|table| write!(f, "\n{table}"))?;
        write!(f, "\n{}", self.verdict.outcome.to_string().to_uppercase())?;
        self.verdict.reasons.iter().try_for_each(|reason| write!(f, "\n  {reason}"))
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        writeln!(f, "{}", self.title)?;
        for row in &self.rows {
            write!(f, "  {:<1$}", row[0], width(0))?;
            (1..row.len()).try_for_each(|column| write!(f, "  {:>1$}", row[column], width(column).max(6)))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Display for Judged {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.figures.load, self.verdict.outcome)?;
        self.verdict.reasons.iter().try_for_each(|reason| write!(f, "; {reason}"))
    }
}

impl Display for Progress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { load, elapsed, running, turns, first_token_ms } = self;
        let (seconds, first) = (elapsed.as_secs(), time(*first_token_ms));
        write!(
            f,
            "{load}, {seconds} s: {running} running, {} done, {} failed, ttft p50 {first} ms",
            turns.completed, turns.failed
        )
    }
}
