//! The steps of a run: one load, a sweep, or a search for the most users.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::load::{Load, Purpose, Step};
use super::report::{Capacity, Judged, Report};
use super::scenario::Arrivals;
use super::tally::{Progress, Record};
use super::verdict::{Outcome, Verdict};
use super::workload::Workload;
use super::{Scenario, Script, Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A search stops once it knows the capacity to within one part in this many.
const PRECISION: u32 = 20;

pub struct Bench {
    pub(super) target: Target,
    pub(super) scenario: Scenario,
    pub(super) script: Script,
    pub(super) workload: Workload,
    pub(super) seed: u32,
    /// Cancel it to end the run early, with a report.
    pub interrupted: CancellationToken,
    pub on_turn: Box<dyn Fn(&Record)>,
    pub on_progress: Box<dyn Fn(&Progress)>,
    pub on_step: Box<dyn Fn(&Judged)>,
}

impl Bench {
    pub fn new(target: Target, scenario: Scenario, script: Script) -> anyhow::Result<Self> {
        Ok(Self {
            workload: Workload::new(&scenario)?,
            seed: scenario.seed.unwrap_or_else(rand::random),
            target,
            scenario,
            script,
            interrupted: CancellationToken::new(),
            on_turn: Box::new(|_| ()),
            on_progress: Box::new(|_| ()),
            on_step: Box::new(|_| ()),
        })
    }

    pub(super) fn timeout(&self) -> Duration {
        self.scenario.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub async fn run(&self) -> Report {
        let mut steps = Vec::new();
        let (verdict, capacity) = match self.scenario.search {
            Some(range) => self.search(range, &mut steps).await,
            None => (self.sweep(&mut steps).await, None),
        };
        if let Some(agent) = self.target.backend.agent() {
            agent.close().await;
        }
        let Scenario { think, cancel, arrivals, rate, users, search, slo, .. } = &self.scenario;
        let habits = [
            think.as_ref().map(|think| format!(", pauses of {think}")),
            cancel.map(|share| format!(", {}% cancelled", share * 100.0)),
            (*arrivals == Some(Arrivals::Poisson)).then(|| ", Poisson arrivals".into()),
            users.first().filter(|_| !rate.is_empty()).map(|most| format!(", at most {most} at once")),
            search.map(|_| slo.iter().map(|limit| format!(", within {limit}")).collect()),
        ];
        let workload = self.workload.describe(self.target.backend.agent().is_none());
        let workload = habits.into_iter().flatten().fold(workload, |all, habit| all + &habit);
        Report::new(&self.target, workload, self.seed, steps, verdict, capacity)
    }

    async fn step<'a>(&self, load: Load, purpose: Purpose, steps: &'a mut Vec<Judged>) -> &'a Verdict {
        let figures = Step::run(self, steps.len(), load, purpose).await;
        let verdict = Verdict::of(&figures, &self.scenario, purpose, self.interrupted.is_cancelled());
        let judged = steps.push_mut(Judged { verdict, figures });
        (self.on_step)(judged);
        &judged.verdict
    }

    async fn sweep(&self, steps: &mut Vec<Judged>) -> Verdict {
        let loads: Vec<_> = match (&self.scenario.rate[..], &self.scenario.users[..]) {
            ([], []) => vec![Load::Users(1)],
            ([], users) => users.iter().copied().map(Load::Users).collect(),
            (rates, _) => rates.iter().copied().map(Load::Rate).collect(),
        };
        let mut overall = Verdict::default();
        for &load in &loads {
            let Verdict { outcome, reasons } = self.step(load, Purpose::Measure, steps).await;
            let at = if loads.len() > 1 { format!("at {load}, ") } else { String::new() };
            reasons.iter().for_each(|reason| overall.note(*outcome, format!("{at}{reason}")));
            if self.interrupted.is_cancelled() {
                return overall;
            }
        }
        if steps.iter().any(|step| step.verdict.outcome == Outcome::Miss) {
            overall.outcome = Outcome::Miss;
        }
        overall
    }

    /// Doubles until a step misses, then halves the gap. The answer is a load that has passed twice.
    async fn search(&self, (low, high): (u32, u32), steps: &mut Vec<Judged>) -> (Verdict, Option<Capacity>) {
        let (mut passes, mut broke) = (BTreeMap::<u32, u32>::new(), None::<(u32, Vec<String>)>);
        loop {
            let best = passes.last_key_value().map(|(&users, &times)| (users, times));
            let next = match (best, broke.as_ref().map(|(users, _)| *users)) {
                (None, None) => low,
                (None, Some(_)) => break,
                (Some((users, _)), None) if users < high => (users * 2).min(high),
                (Some((users, _)), Some(over)) if over - users > (users / PRECISION).max(1) => {
                    users.midpoint(over)
                }
                (Some((users, 1)), _) => users,
                (Some(_), _) => break,
            };
            let purpose = if passes.contains_key(&next) { Purpose::Confirm } else { Purpose::Scout };
            let verdict = self.step(Load::Users(next), purpose, steps).await.clone();
            match verdict.outcome {
                Outcome::Pass => *passes.entry(next).or_default() += 1,
                Outcome::Miss => {
                    passes.remove(&next);
                    broke = Some((next, verdict.reasons));
                }
                Outcome::Invalid => {
                    let reasons = verdict
                        .reasons
                        .iter()
                        .map(|reason| format!("at {}, {reason}", Load::Users(next)))
                        .collect();
                    return (Verdict { reasons, ..verdict }, None);
                }
            }
        }
        let users = passes.last_key_value().map_or(0, |(&users, _)| users);
        let (broke_at, broken) = broke.unzip();
        let capacity = Capacity { users, broke_at, broken: broken.unwrap_or_default() };
        let outcome = if users > 0 { Outcome::Pass } else { Outcome::Miss };
        (Verdict { outcome, reasons: vec![capacity.to_string()] }, Some(capacity))
    }
}
