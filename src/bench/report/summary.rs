//! The sentences and tables of a report, as text. The terminal and the HTML page show the same ones.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. `ttft` is the time to first
//! token, and `itl` is the inter-token latency, the gap between tokens. A *good* turn is one that completed within
//! every `--slo` limit on latency, and *goodput* is good turns a second. A *miss* is a turn that failed, timed out,
//! or was cut short or empty. The SLO (service-level objective) is the set of limits that `--slo` gives. The
//! *generator* is the load tester's own thread, and its *lag* is how late its timers fire. The *baseline* is the
//! report of an earlier load test.

use super::data::Report;
use crate::bench::metrics::TokenCounts;
use crate::bench::slo::Latency;

/// One labelled line at the top of the report.
pub struct SummaryLine {
    pub label: &'static str,
    pub text: String,
}

/// A table whose first column holds names, and whose other columns hold values.
pub struct Table {
    pub title: String,
    pub heading: &'static [&'static str],
    /// Each row has as many cells as `heading`.
    pub rows: Vec<Vec<String>>,
}

/// Describes the run and its main load step, which is that of `Report::metrics`. Lines that would have nothing to
/// say are left out.
pub fn lines(report: &Report) -> Vec<SummaryLine> {
    let metrics = &report.metrics;
    let turns = metrics.turns;
    let mut lines = Vec::new();
    let mut add = |label, text| lines.push(SummaryLine { label, text });

    add("Target", format!("{}, model {}", report.target, report.model));
    add("Workload", format!("{}; seed {}", report.workload, report.seed));

    let mut counts = format!("{} completed, {} failed", turns.completed, turns.failed);
    if turns.cancelled > 0 {
        counts += &format!(", {} cancelled", turns.cancelled);
    }
    add("Turns", format!("{counts} in {:.1} s at {}", metrics.seconds, metrics.load));

    let token_rate = format_number(metrics.output_tokens_per_s);
    let turn_rate = format_number(metrics.turns_per_s);
    add("Throughput", format!("{token_rate} output tokens and {turn_rate} turns a second"));
    if !metrics.slo.is_empty() {
        let goodput = format_number(metrics.goodput);
        let good_percent = 100.0 * turns.good as f64 / (turns.completed + turns.failed).max(1) as f64;
        add("Goodput", format!("{goodput} turns a second; {good_percent:.1}% were within every limit"));
    }

    add("Tokens", format!("{} out, {}", metrics.output_tokens, describe_counting(metrics.token_counts)));
    if metrics.input_tokens > 0 {
        let cached = metrics.cached_tokens;
        add("Input", format!("{} tokens, {cached} of them reported as cached", metrics.input_tokens));
    }
    let cards = metrics.cards;
    // The report calls an agent's cards "requests".
    if cards.asked > 0 {
        add("Requests", format!("{} asked, {} allowed or answered", cards.asked, cards.allowed_or_answered));
    }
    // The agent's sessions that the load tester failed to delete after their conversations.
    let sessions_left: u64 = report.steps.iter().map(|step| step.metrics.sessions_left).sum();
    if sessions_left > 0 {
        add("Left behind", format!("{sessions_left} sessions that could not be deleted"));
    }

    let lag = format_optional(metrics.generator.lag_ms.p99);
    add("Generator", format!("lag p99 {lag} ms, {:.0}% of a core", metrics.generator.cpu * 100.0));
    for (cause, misses) in &metrics.misses {
        add("Missed", format!("{} {cause}: {}", misses.count, misses.example));
    }
    lines
}

/// Says where the count of output tokens came from. Both fields of `counts` are numbers of turns.
fn describe_counting(counts: TokenCounts) -> String {
    match counts {
        TokenCounts { from_provider: 0, estimated: 0 } => "none".into(),
        TokenCounts { estimated: 0, .. } => "as the provider counted them".into(),
        TokenCounts { from_provider: 0, .. } => {
            "estimated from the words in each chunk, since the provider gave no count".into()
        }
        TokenCounts { estimated, .. } => {
            format!("as the provider counted them, but estimated for {estimated} turns")
        }
    }
}

/// Returns the report's tables, without those that would be empty.
pub fn tables(report: &Report) -> Vec<Table> {
    let mut tables = Vec::new();
    if report.steps.len() > 1 {
        tables.push(steps_table(report));
    }
    tables.push(latency_table(report));
    if !report.metrics.slo.is_empty() {
        tables.push(slo_table(report));
    }
    if !report.changes.is_empty() {
        tables.push(baseline_table(report));
    }
    tables
}

/// A row for each load step, which ends with its verdict: "pass", "miss" or "no verdict".
fn steps_table(report: &Report) -> Table {
    let mut rows = Vec::new();
    for step in &report.steps {
        let metrics = &step.metrics;
        rows.push(vec![
            metrics.load.to_string(),
            format_optional(metrics.ttft_ms.p50),
            format_optional(metrics.ttft_ms.p99),
            format_optional(metrics.itl_ms.p50),
            format_optional(metrics.turn_ms.p50),
            format_number(metrics.output_tokens_per_s),
            metrics.turns.failed.to_string(),
            step.verdict.outcome.to_string(),
        ]);
    }
    let heading = &["Load", "ttft p50", "ttft p99", "itl p50", "turn p50", "tokens/s", "failed", "verdict"];
    Table { title: "Steps".into(), heading, rows }
}

fn latency_table(report: &Report) -> Table {
    let mut rows = Vec::new();
    for latency in Latency::ALL {
        let quantiles = report.metrics.latency(latency);
        rows.push(vec![
            latency.label().into(),
            format_optional(quantiles.p50),
            format_optional(quantiles.p90),
            format_optional(quantiles.p99),
            format_optional(quantiles.max),
            format_optional(quantiles.mean),
            quantiles.samples.to_string(),
        ]);
    }
    let heading = &["ms", "p50", "p90", "p99", "max", "mean", "samples"];
    Table { title: format!("Latency at {}", report.metrics.load), heading, rows }
}

fn slo_table(report: &Report) -> Table {
    let mut rows = Vec::new();
    for measurement in &report.metrics.slo {
        rows.push(vec![
            measurement.limit.clone(),
            format_optional(measurement.value),
            measurement.samples.to_string(),
        ]);
    }
    Table { title: "SLO".into(), heading: &["Limit", "measured", "samples"], rows }
}

fn baseline_table(report: &Report) -> Table {
    let mut rows = Vec::new();
    for change in &report.changes {
        let result = if change.regressed { "regressed" } else { "ok" };
        rows.push(vec![
            change.metric.clone(),
            format_number(change.before),
            format_number(change.now),
            result.into(),
        ]);
    }
    Table { title: "Against the baseline".into(), heading: &["Figure", "before", "now", "change"], rows }
}

/// Formats a number with fewer decimals the larger it is.
fn format_number(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// Formats a number, or a dash if nothing was measured.
pub fn format_optional(value: Option<f64>) -> String {
    value.map_or("-".into(), format_number)
}
