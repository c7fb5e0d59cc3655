//! Measures the load generator itself. If the generator is overloaded, the latencies that it records are its
//! own and not the provider's.
//!
//! The *generator* is the load tester's own thread, and its *lag* is how late its timers fire. A *load step* is one
//! stage of a load test, at one number of users or one rate. It "gets no verdict" when it is reported as neither a
//! pass nor a failure.

use std::convert::Infallible;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::histogram::{LatencyHistogram, Precision, Quantiles};

/// How often [`LagProbe`]'s timer is due.
const PROBE_INTERVAL: Duration = Duration::from_millis(10);
/// A load step gets no verdict if the generator's timers fire later than this at p99.
const MAX_LAG_MS: f64 = 50.0;
/// A load step gets no verdict if the generator uses more than this share of its core.
const MAX_CPU: f64 = 0.95;
/// CPU use is not judged in a shorter load step, which is mostly start-up and keeps any generator busy.
const MIN_TIME_TO_JUDGE_CPU: Duration = Duration::from_secs(2);

/// How busy the load generator was during one load step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GeneratorLoad {
    /// How late the generator's timers fired. The times that it recorded for tokens may be late by as much.
    pub lag_ms: Quantiles,
    /// The share of one core that the generator used. It runs on one thread, so it cannot use more.
    pub cpu: f64,
    /// Whether `cpu` was over [`MAX_CPU`], in a load step that was long enough to judge that.
    is_saturated: bool,
}

impl GeneratorLoad {
    /// Returns the reason to distrust the load step's measurements, if the generator was overloaded.
    pub fn distortion(&self) -> Option<String> {
        let advice = "Use less load or a less busy machine, or split the load among several processes";
        if let Some(lag) = self.lag_ms.p99
            && lag > MAX_LAG_MS
        {
            return Some(format!("the generator lagged by {lag:.0} ms at p99. {advice}"));
        }
        if self.is_saturated {
            return Some(format!("the generator used all of its core. {advice}"));
        }
        None
    }
}

/// Runs `work` to its end, and measures this thread's timer lag and CPU use meanwhile.
pub async fn measure_during(work: impl Future<Output = ()>) -> GeneratorLoad {
    let began = Instant::now();
    let cpu_time_before = thread_cpu_time();
    let mut probe =
        LagProbe { next_due: began + PROBE_INTERVAL, lag: LatencyHistogram::new(Precision::Fine) };
    tokio::select! {
        biased;
        never = probe.run() => match never {},
        () = work => {}
    }
    probe.record_overdue();

    let cpu_time = thread_cpu_time() - cpu_time_before;
    let cpu = cpu_time.div_duration_f64(began.elapsed().max(PROBE_INTERVAL));
    GeneratorLoad {
        lag_ms: probe.lag.quantiles(),
        cpu: (cpu * 100.0).round() / 100.0,
        is_saturated: cpu > MAX_CPU && began.elapsed() > MIN_TIME_TO_JUDGE_CPU,
    }
}

/// A repeating timer that records how late it fires.
struct LagProbe {
    next_due: Instant,
    lag: LatencyHistogram,
}

impl LagProbe {
    async fn run(&mut self) -> Infallible {
        loop {
            sleep_until(self.next_due).await;
            self.record_overdue();
        }
    }

    /// Records every tick that is due. A long stall adds a sample for each tick that it delayed, since a token
    /// that arrived at any of those times was seen just as late.
    fn record_overdue(&mut self) {
        while self.next_due <= Instant::now() {
            self.lag.add(self.next_due.elapsed(), 1);
            self.next_due += PROBE_INTERVAL;
        }
    }
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
