//! How hard the generator itself had to work.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::figures::{Quantiles, Samples};

const PROBE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_LAG_MS: f64 = 50.0;
const MAX_CPU: f64 = 0.95;
/// A shorter run is all start-up, which keeps any generator busy.
const SHORTEST_FOR_CPU: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GeneratorLoad {
    /// How late its timers fired, and so how late it may have seen a token.
    pub lag_ms: Quantiles,
    /// The share of one core, which is all that it can use.
    pub cpu: f64,
    is_saturated: bool,
}

impl GeneratorLoad {
    /// Why the figures are the generator's and not the provider's, if they are.
    pub fn distortion(&self) -> Option<String> {
        let advice = "Use less load or a less busy machine, or split the load among several processes";
        match self.lag_ms.p99.filter(|lag| *lag > MAX_LAG_MS) {
            Some(lag) => Some(format!("the generator lagged by {lag:.0} ms at p99. {advice}")),
            None => self.is_saturated.then(|| format!("the generator used all of its core. {advice}")),
        }
    }
}

pub async fn during(work: impl Future<Output = ()>) -> GeneratorLoad {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (began, cpu_before, mut lag) = (Instant::now(), cpu(), Samples::default());
    let mut due = began + PROBE_INTERVAL;
    let mut catch_up = |due: &mut Instant| {
        // Each probe that a stall has swallowed counts, as a token that arrived then would.
        while *due <= Instant::now() {
            lag.add(due.elapsed(), 1);
            *due += PROBE_INTERVAL;
        }
    };
    let probing = async {
        loop {
            sleep_until(due).await;
            catch_up(&mut due);
        }
    };
    tokio::select! { biased; never = probing => never, () = work => {} }
    catch_up(&mut due);
    let cpu = (cpu() - cpu_before).div_duration_f64(began.elapsed().max(PROBE_INTERVAL));
    GeneratorLoad {
        lag_ms: lag.quantiles(),
        cpu: (cpu * 100.0).round() / 100.0,
        is_saturated: cpu > MAX_CPU && began.elapsed() > SHORTEST_FOR_CPU,
    }
}
