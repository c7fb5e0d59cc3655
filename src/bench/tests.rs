//! Tests of whole runs. The clock is paused, so the simulator's timings are exact and no test takes the time
//! that it states.
//!
//! A *run* is one whole load test. A *load step* is one stage of a load test, at one number of users or one rate.
//! The run's *verdict* is its outcome, with the reasons: a pass, a miss (a failure), or "no verdict" if the
//! measurements are too few or cannot be trusted. `ttft` is the time to first token, and `itl` is the inter-token
//! latency, the gap between tokens. A *good* turn is one that completed within every `--slo` limit on latency, and
//! *goodput* is good turns a second.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::report::Report;
use super::{Baseline, Bench, BenchOutcome, Scenario, Target};
use crate::model::{
    self, CardContent, CardSubject, Channel, Choice, ProviderRequest, Stop, TurnError, Usage, Verdict,
};
use crate::protocols::sim::Simulator;
use crate::protocols::{Backend, CallOptions, Sink, http};

/// A provider whose answers a closure writes.
struct FakeBackend<F>(F);

impl<F: AsyncFn(&ProviderRequest, &mut dyn Sink) -> Usage + Send + Sync> Backend for FakeBackend<F> {
    fn client(&self) -> Result<http::Client, http::Error> {
        Simulator::open().client()
    }

    fn call<'a>(
        &'a self,
        _: &'a http::Client,
        request: &'a ProviderRequest,
        _: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, model::Outcome> {
        Box::pin(
            async move { model::Outcome { usage: self.0(request, sink).await, ..Ok(Stop::Done).into() } },
        )
    }

    fn models<'a>(
        &'a self,
        _: &'a http::Client,
    ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        Box::pin(async { Ok(None) })
    }
}

fn fake_backend(
    respond: impl AsyncFn(&ProviderRequest, &mut dyn Sink) -> Usage + Send + Sync + 'static,
) -> Box<dyn Backend> {
    Box::new(FakeBackend(respond))
}

/// Prepares a run from command-line `flags` and a `script` in TOML.
fn bench(backend: Box<dyn Backend>, flags: &str, script: &str) -> Bench {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        scenario: Scenario,
    }
    let scenario = Flags::parse_from(shlex::split(&format!("bench {flags}")).unwrap()).scenario;
    let target = Target {
        name: "test".into(),
        http: backend.client().unwrap(),
        backend: backend.into(),
        model: "m".into(),
    };
    Bench::new(target, scenario, toml::from_str(script).unwrap()).unwrap()
}

async fn run(backend: Box<dyn Backend>, flags: &str) -> Report {
    bench(backend, flags, "").run().await
}

async fn pause(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await;
}

fn answer_yes(sink: &mut dyn Sink) -> Usage {
    sink.write(Channel::Text, "Yes.");
    Usage::default()
}

/// Asserts that each measured value is within 0.5% of its true value.
#[track_caller]
fn assert_near<const N: usize>(measured: [Option<f64>; N], true_values: [f64; N]) {
    let is_near = |(measured, truth): (&Option<f64>, f64)| (measured.unwrap() - truth).abs() <= truth * 0.005;
    assert!(measured.iter().zip(true_values).all(is_near), "{measured:?} is not {true_values:?}");
}

#[tokio::test(start_paused = true)]
async fn the_simulator_s_timings_are_recovered() {
    let flags = "--users 20 --turns 3 --think 1s --prompt 'reasoning=5 tokens=46 ttft_ms=200 itl_ms=20'";
    let Report { metrics, verdict, .. } = run(Simulator::open(), flags).await;
    assert_eq!(
        (verdict.outcome, metrics.turns.completed, metrics.output_tokens, metrics.by_turn.len()),
        (BenchOutcome::Pass, 60, 3060, 3)
    );
    assert_near(
        [
            metrics.ttft_ms.p99,
            metrics.first_answer_ms.p50,
            metrics.itl_ms.p50,
            metrics.stall_ms.max,
            metrics.turn_ms.mean,
        ],
        [200.0, 300.0, 20.0, 20.0, 1200.0],
    );
    assert_near([Some(metrics.seconds), Some(metrics.output_tokens_per_s)], [5.6, 3060.0 / 5.6]);
}

#[tokio::test(start_paused = true)]
async fn a_stall_that_a_closed_loop_hides_shows_at_a_fixed_rate() {
    let stalling = || {
        let stall = Instant::now() + Duration::from_secs(10)..Instant::now() + Duration::from_secs(15);
        fake_backend(async move |_, sink| {
            pause(50).await;
            if stall.contains(&Instant::now()) {
                sleep_until(stall.end).await;
            }
            answer_yes(sink)
        })
    };
    let closed = run(stalling(), "--users 2 --duration 50 --slo ttft_p99<1s").await;
    let open = run(stalling(), "--rate 40 --duration 50 --slo ttft_p99<1s").await;
    assert_eq!(
        (closed.verdict.outcome, open.verdict.outcome, open.metrics.turns.completed),
        (BenchOutcome::Pass, BenchOutcome::Miss, 2000)
    );
    // The wait for `--users` to allow a conversation counts too, since a turn is timed from when it was due.
    let capped = run(stalling(), "--rate 40 --users 4 --duration 50").await;
    assert!(open.metrics.ttft_ms.p99 > Some(4400.0) && capped.metrics.ttft_ms.p99 > Some(4400.0));
}

#[tokio::test(start_paused = true)]
async fn gaps_are_by_token_however_chunks_and_counts_come() {
    for (chunk, output_tokens, reasoning_tokens) in
        [("abcd", Some(40), None), ("a b c d ", None, None), ("abcd", Some(940), Some(900))]
    {
        let backend = fake_backend(async move |_, sink| {
            for _ in 0..10 {
                pause(40).await;
                sink.write(Channel::Text, chunk);
            }
            Usage { output_tokens, reasoning_tokens, ..Usage::default() }
        });
        let metrics = run(backend, "").await.metrics;
        assert_near([metrics.itl_ms.p50, metrics.itl_ms.max, metrics.stall_ms.max], [10.0, 10.0, 40.0]);
        assert_eq!(
            (metrics.output_tokens, metrics.token_counts.estimated),
            (output_tokens.unwrap_or(40), output_tokens.is_none().into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_does_not_end_well_is_a_miss_with_its_cause_and_no_latency() {
    for (prompt, cause) in [
        ("fail=rate_limit", "rate_limit"),
        ("fail=upstream after=2", "upstream"),
        ("fail=cut after=2", "network"),
        ("fail=stall after=2", "unfinished"),
        ("truncate=1", "cut"),
        ("tokens=0", "empty"),
    ] {
        let report =
            run(Simulator::open(), &format!("--users 2 --prompt '{prompt}' --slo ttft_p99<1s")).await;
        assert_eq!(
            (report.verdict.outcome, report.metrics.misses[cause].count, report.metrics.ttft_ms.samples),
            (BenchOutcome::Miss, 2, 0)
        );
    }
    let only_reasoning =
        run(Simulator::open(), "--prompt reasoning=9 --output-tokens 5 --slo first_answer_max<1s").await;
    assert_eq!(only_reasoning.metrics.misses["no_answer"].count, 1);
    let at_our_limit = run(Simulator::open(), "--prompt tokens=50 --output-tokens 5").await;
    assert_eq!((at_our_limit.verdict.outcome, at_our_limit.metrics.output_tokens), (BenchOutcome::Pass, 5));
    assert_eq!(
        run(Simulator::open(), "--prompt fail=auth --allow-failed 100%").await.verdict.outcome,
        BenchOutcome::Pass
    );
}

#[tokio::test(start_paused = true)]
async fn too_few_samples_a_lagging_generator_or_an_interruption_gives_no_verdict() {
    let outcome = async |turns| {
        run(Simulator::open(), &format!("--users {turns} --prompt tokens=1 --slo ttft_p99<1s"))
            .await
            .verdict
            .outcome
    };
    assert_eq!((outcome(999).await, outcome(1000).await), (BenchOutcome::Invalid, BenchOutcome::Pass));

    let frozen = fake_backend(async |_, sink| {
        tokio::time::advance(Duration::from_secs(1)).await;
        answer_yes(sink)
    });
    assert!(run(frozen, "--slo ttft_max<100ms").await.verdict.reasons[0].contains("lagged"));

    let bench = bench(Simulator::open(), "--duration 1h --prompt 'tokens=1 ttft_ms=400'", "");
    let (report, ()) = tokio::join!(bench.run(), async {
        pause(1000).await;
        bench.interrupted.cancel();
    });
    assert_eq!(
        (report.verdict.outcome, report.metrics.turns.completed, report.metrics.misses["unfinished"].count),
        (BenchOutcome::Invalid, 2, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn prompts_differ_but_for_the_prefix_a_seed_repeats_them_and_answers_are_their_history() {
    let requests = async |flags: &str| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let recorder = seen.clone();
        let backend = fake_backend(async move |request, sink| {
            recorder
                .lock()
                .push(request.history.iter().map(|entry| entry.text().to_string()).collect::<Vec<_>>());
            answer_yes(sink)
        });
        run(backend, &format!("--users 2,2 --turns 2 --prefix-tokens 20 --prompt-tokens 30..60 {flags}"))
            .await;
        seen.lock().clone()
    };
    let first = requests("--seed 7").await;
    assert!(first == requests("--seed 7").await && requests("").await != requests("").await);
    assert_eq!((&first[1][0], &*first[1][1], first[1].len()), (&first[0][0], "Yes.", 3));
    let shared = |one: usize, other: usize| {
        first[one][0].split(' ').zip(first[other][0].split(' ')).take_while(|(a, b)| a == b).count()
    };
    assert_eq!((shared(0, 2), shared(0, 4)), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_is_left_out_a_ramp_builds_up_and_some_users_cancel() {
    let warmed = run(Simulator::open(), "--rate 10 --ramp 4 --warm-up 1 --duration 10 --prompt tokens=1")
        .await
        .metrics;
    let started: Vec<_> = warmed.over_time.iter().take(5).map(|interval| interval.turns.all()).collect();
    assert_eq!((warmed.turns.completed, started), (100, vec![2, 3, 7, 8, 10]));
    assert_near([Some(warmed.turns_per_s), Some(warmed.goodput)], [10.0, 10.0]);
    let poisson = run(
        Simulator::open(),
        "--rate 50 --arrivals poisson --duration 20 --seed 1 --cancel 25% --prompt tokens=30",
    )
    .await
    .metrics;
    assert!(
        (900..1100).contains(&poisson.turns.all())
            && poisson.over_time.iter().take(20).any(|interval| interval.turns.all() > 55)
    );
    assert!((200..300).contains(&poisson.turns.cancelled) && poisson.turns.failed == 0);
}

#[tokio::test(start_paused = true)]
async fn a_long_run_keeps_a_bounded_number_of_intervals_and_loses_no_turn() {
    let metrics = run(Simulator::open(), "--rate 0.5 --duration 10m --prompt tokens=1").await.metrics;
    assert_eq!(
        (metrics.over_time.len(), metrics.over_time.iter().map(|interval| interval.turns.completed).sum()),
        (75, 300)
    );
}

#[tokio::test(start_paused = true)]
async fn a_search_finds_the_capacity_confirms_it_and_names_the_limit() {
    let permits = Semaphore::new(11);
    let backend = fake_backend(async move |_, sink| {
        let _permit = permits.acquire().await;
        let usage = answer_yes(sink);
        pause(100).await;
        usage
    });
    let report = run(backend, "--search 64 --ramp 3s --slo ttft_max<5ms,turn_p99<1s").await;
    let users: Vec<_> =
        report.steps.iter().map(|step| step.metrics.load.to_string().replace(" users", "")).collect();
    assert_eq!(users, ["1 user", "2", "4", "8", "16", "12", "10", "11", "11"]);
    assert!(
        report.verdict.reasons[0]
            .starts_with("the capacity is 11 users, confirmed by a repeat. At 12 users, ttft_max<5ms was")
    );
    // Only the confirming load step takes all the samples that a p99 needs.
    assert!(report.steps[0].metrics.turns.completed < 30 && report.metrics.turns.completed >= 1000);
}

#[tokio::test(start_paused = true)]
async fn approvals_are_denied_unless_scripted_and_the_wait_is_not_latency() {
    let verdicts = Arc::new(Mutex::new(Vec::new()));
    let recorder = verdicts.clone();
    let backend = fake_backend(async move |_, sink| {
        let asked = ["ls -l", "ls; rm x", "rm x"].map(|command| {
            let (verdict_sender, deliveries) = mpsc::channel(1);
            let subject = CardSubject::Approval {
                tool: "sh".into(),
                command: Some(command.into()),
                folder: None,
                widest: Choice::Once,
            };
            sink.ask(
                CardContent { step: None, text: command.into(), subject, timeout: Duration::MAX },
                verdict_sender,
            );
            deliveries
        });
        for mut deliveries in asked {
            let verdict = deliveries.recv().await.unwrap().verdict;
            recorder.lock().push(verdict);
        }
        pause(100).await;
        answer_yes(sink)
    });
    let script = "approvals = [{ command = 'ls*', decision = 'allow', delay = '3s' }, { command = 'rm *', decision = 'deny', delay = 2 }]";
    let mut bench = bench(backend, "--timeout 1s", script);
    let record = Rc::new(RefCell::new(serde_json::Value::Null));
    let recorder = record.clone();
    bench.on_turn = Box::new(move |turn| *recorder.borrow_mut() = serde_json::json!(turn));
    let metrics = LocalSet::new().run_until(bench.run()).await.metrics;
    assert_eq!(*verdicts.lock(), [Verdict::AllowOnce, Verdict::Deny, Verdict::Deny]);
    assert_near(
        [metrics.ttft_ms.max, metrics.turn_ms.max, record.borrow()["waited_ms"].as_f64()],
        [100.0, 100.0, 3000.0],
    );
}

#[tokio::test(start_paused = true)]
async fn a_figure_that_is_worse_than_the_baseline_s_by_more_than_the_tolerance_is_a_miss() {
    let slow = |milliseconds| {
        fake_backend(async move |_, sink| {
            pause(milliseconds).await;
            answer_yes(sink)
        })
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &run(slow(100), "--users 20").await).unwrap();
    for (milliseconds, flags, outcome) in [
        (105, "--users 20", BenchOutcome::Pass),
        (120, "--users 20", BenchOutcome::Miss),
        (100, "--users 21", BenchOutcome::Invalid),
        (100, "--users 20 --prompt-tokens 9", BenchOutcome::Invalid),
    ] {
        let mut report = run(slow(milliseconds), flags).await;
        Baseline::read(file.path()).unwrap().compare(&mut report, 0.1);
        assert_eq!(report.verdict.outcome, outcome, "{milliseconds} {flags}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_warm_up_throughput_is_the_steady_rate_however_turns_straddle_it() {
    let flags = "--users 10 --warm-up 2505ms --duration 3 --prompt 'tokens=100 ttft_ms=20 itl_ms=20'";
    assert_near([Some(run(Simulator::open(), flags).await.metrics.output_tokens_per_s)], [500.0]);
}
