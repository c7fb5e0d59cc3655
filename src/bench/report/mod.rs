//! A run's result, and the tables and sentences that the terminal and the page both show.

mod charts;
mod html;
mod terminal;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Target;
use super::baseline::Change;
use super::figures::Figures;
use super::load::Load;
use super::slo::Latency;
use super::verdict::{Outcome, Verdict};

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub version: String,
    pub finished_at: jiff::Timestamp,
    pub target: String,
    pub model: String,
    pub workload: String,
    pub seed: u32,
    pub verdict: Verdict,
    pub capacity: Option<Capacity>,
    /// Against the baseline.
    pub changes: Vec<Change>,
    /// Those of the step that confirmed the capacity, or else of the last.
    #[serde(flatten)]
    pub figures: Figures,
    pub steps: Vec<Judged>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Judged {
    pub verdict: Verdict,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Capacity {
    /// It has passed twice. 0 if the lowest load missed.
    pub users: u32,
    /// The lowest load that missed, and why.
    pub broke_at: Option<u32>,
    pub broken: Vec<String>,
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (users, broken) = (Load::Users(self.users), self.broken.join("; "));
        match self.broke_at.map(Load::Users) {
            Some(over) if self.users == 0 => write!(f, "even at {over}, {broken}"),
            Some(over) => write!(f, "the capacity is {users}, confirmed by a repeat. At {over}, {broken}"),
            None => write!(f, "the capacity is at least {users}, where the search ends"),
        }
    }
}

/// The first row is the heading, and the first column holds names.
struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Report {
    /// There is at least one step.
    pub(super) fn new(
        target: &Target,
        workload: String,
        seed: u32,
        steps: Vec<Judged>,
        verdict: Verdict,
        capacity: Option<Capacity>,
    ) -> Self {
        let found = capacity.as_ref().map(|capacity| Load::Users(capacity.users));
        let headline =
            steps.iter().rposition(|step| Some(step.figures.load) == found).unwrap_or(steps.len() - 1);
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            finished_at: jiff::Timestamp::now(),
            target: target.name.clone(),
            model: target.model.to_string(),
            workload,
            seed,
            verdict,
            capacity,
            changes: Vec::new(),
            figures: steps[headline].figures.clone(),
            steps,
        }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let Figures { turns, token_counts: counts, requests, generator, seconds, .. } = &self.figures;
        let figures = &self.figures;
        let source = match (counts.from_provider, counts.estimated) {
            (0, 0) => "none".into(),
            (_, 0) => "as the provider counted them".into(),
            (0, _) => "estimated from the words in each chunk, since the provider gave no count".into(),
            (_, estimated) => format!("as the provider counted them, but estimated for {estimated} turns"),
        };
        let cancelled =
            if turns.cancelled > 0 { format!(", {} cancelled", turns.cancelled) } else { String::new() };
        let good = 100.0 * turns.good as f64 / (turns.completed + turns.failed).max(1) as f64;
        let facts = [
            ("Target", Some(format!("{}, model {}", self.target, self.model))),
            ("Workload", Some(format!("{}; seed {}", self.workload, self.seed))),
            (
                "Turns",
                Some(format!(
                    "{} completed, {} failed{cancelled} in {seconds:.1} s at {}",
                    turns.completed, turns.failed, figures.load
                )),
            ),
            (
                "Throughput",
                Some(format!(
                    "{} output tokens and {} turns a second",
                    amount(figures.output_tokens_per_s),
                    amount(figures.turns_per_s)
                )),
            ),
            (
                "Goodput",
                (!figures.slo.is_empty()).then(|| {
                    format!("{} turns a second; {good:.1}% were within every limit", amount(figures.goodput))
                }),
            ),
            ("Tokens", Some(format!("{} out, {source}", figures.output_tokens))),
            (
                "Input",
                (figures.input_tokens > 0).then(|| {
                    format!(
                        "{} tokens, {} of them reported as cached",
                        figures.input_tokens, figures.cached_tokens
                    )
                }),
            ),
            (
                "Requests",
                (requests.asked > 0).then(|| {
                    format!("{} asked, {} allowed or answered", requests.asked, requests.allowed_or_answered)
                }),
            ),
            (
                "Left behind",
                Some(self.steps.iter().map(|step| step.figures.sessions_left).sum::<u64>())
                    .filter(|left| *left > 0)
                    .map(|left| format!("{left} sessions that could not be deleted")),
            ),
            (
                "Generator",
                Some(format!(
                    "lag p99 {} ms, {:.0}% of a core",
                    time(generator.lag_ms.p99),
                    generator.cpu * 100.0
                )),
            ),
        ];
        let misses = figures
            .misses
            .iter()
            .map(|(cause, misses)| ("Missed", format!("{} {cause}: {}", misses.count, misses.example)));
        facts.into_iter().filter_map(|(name, fact)| Some((name, fact?))).chain(misses).collect()
    }

    fn tables(&self) -> Vec<Table> {
        let table = |title: &str, heading: &[&str], rows: Vec<Vec<String>>| Table {
            title: title.into(),
            rows: [heading.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect(),
        };
        let latency = |kind: Latency| {
            let own = self.figures.latency(kind);
            let times = [own.p50, own.p90, own.p99, own.max, own.mean].map(time);
            [kind.label().into()].into_iter().chain(times).chain([own.samples.to_string()]).collect()
        };
        let step = |Judged { figures: own, verdict }: &Judged| {
            let times = [own.ttft_ms.p50, own.ttft_ms.p99, own.itl_ms.p50, own.turn_ms.p50].map(time);
            let rest =
                [amount(own.output_tokens_per_s), own.turns.failed.to_string(), verdict.outcome.to_string()];
            [own.load.to_string()].into_iter().chain(times).chain(rest).collect()
        };
        let change = |Change { figure, before, now, regressed }: &Change| {
            vec![
                figure.clone(),
                amount(*before),
                amount(*now),
                if *regressed { "regressed" } else { "ok" }.into(),
            ]
        };
        let limit = |own: &super::figures::Measured| {
            vec![own.limit.clone(), time(own.value), own.samples.to_string()]
        };
        let steps = self.steps.iter().filter(|_| self.steps.len() > 1).map(step).collect();
        let tables = [
            table(
                "Steps",
                &["Load", "ttft p50", "ttft p99", "itl p50", "turn p50", "tokens/s", "failed", "verdict"],
                steps,
            ),
            table(
                &format!("Latency at {}", self.figures.load),
                &["ms", "p50", "p90", "p99", "max", "mean", "samples"],
                Latency::ALL.map(latency).into(),
            ),
            table("SLO", &["Limit", "measured", "samples"], self.figures.slo.iter().map(limit).collect()),
            table(
                "Against the baseline",
                &["Figure", "before", "now", "change"],
                self.changes.iter().map(change).collect(),
            ),
        ];
        tables.into_iter().filter(|table| table.rows.len() > 1).collect()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Miss => "miss",
            Self::Invalid => "no verdict",
        })
    }
}

fn amount(value: f64) -> String {
    format!(
        "{value:.*}",
        if value >= 100.0 {
            0
        } else if value >= 10.0 {
            1
        } else {
            2
        }
    )
}

fn time(milliseconds: Option<f64>) -> String {
    milliseconds.map_or("-".into(), amount)
}
