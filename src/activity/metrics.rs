//! What the server counts, for Prometheus. Metrics change once for each call or turn, never for each
//! streamed token.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::model::{Message, Usage};

/// This process's metrics. docs/operations.md lists them, and `default` below gives the meaning of each field.
pub struct Metrics {
    registry: Registry,
    turns: Family<TurnLabels, Counter>,
    calls: Family<CallLabels, Counter>,
    tokens: Family<TokenLabels, Counter>,
    first_token: Histogram,
    /// Panics that were caught in an actor or in a provider call.
    pub panics: Counter,
    running: Gauge,
    loaded: Gauge,
    subscribers: Gauge,
    tasks: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct TurnLabels {
    provider: String,
    /// The final status of the turn's answer.
    status: &'static str,
}

/// The labels under which a provider call that has ended is counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct CallLabels {
    pub provider: String,
    /// What made the call: `conversation`, `gateway`, or `ping` (a test of whether the provider answers).
    pub source: &'static str,
    /// `done`, `cancelled`, or the kind of the error.
    pub outcome: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct TokenLabels {
    provider: String,
    /// `input`, `output` or `cached`.
    kind: &'static str,
}

/// How much work this process holds at one moment.
#[derive(Debug, Default, PartialEq, serde::Serialize, utoipa::ToSchema)]
pub struct ActivityCounts {
    /// Turns that are running.
    pub running: usize,
    /// Conversations in memory.
    pub loaded: usize,
    /// Open subscriptions.
    // This counts subscribers, not people with the sharing role. `viewers` is its released name in the API.
    pub viewers: usize,
    /// Async tasks: for connections to clients and providers, conversations, turns and background work.
    pub tasks: usize,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("greenroom");
        // 13 buckets, which double from 25 ms to about 100 s.
        let first_token = Histogram::new(exponential_buckets(0.025, 2.0, 13));
        registry.register(
            "first_token_seconds",
            "From a call's start to its first output",
            first_token.clone(),
        );
        Self {
            turns: register(&mut registry, "turns", "Turns that have ended"),
            calls: register(&mut registry, "calls", "Calls to providers that have ended"),
            tokens: register(&mut registry, "tokens", "Tokens that providers reported"),
            first_token,
            panics: register(&mut registry, "panics", "Panics that cost a turn"),
            running: register(&mut registry, "turns_running", "Turns in progress"),
            loaded: register(&mut registry, "conversations_loaded", "Conversations in memory"),
            // `viewers` is the released name of this metric.
            subscribers: register(&mut registry, "viewers", "Open subscriptions"),
            tasks: register(
                &mut registry,
                "tasks",
                "Tasks for connections, conversations, turns and background work",
            ),
            registry,
        }
    }
}

/// Adds a new metric to `registry`, and returns a handle to it.
fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    /// Records how long a call took to produce its first output.
    pub fn first_token(&self, after: Duration) {
        self.first_token.observe(after.as_secs_f64());
    }

    /// Counts a provider call that has ended, and the tokens that the provider reported for it.
    pub fn call_ended(&self, call: CallLabels, usage: Usage) {
        self.calls.get_or_create(&call).inc();
        let mut labels = TokenLabels { provider: call.provider, kind: "" };
        for (kind, count) in
            [("input", usage.input_tokens), ("output", usage.output_tokens), ("cached", usage.cached_tokens)]
        {
            if let Some(count) = count {
                labels.kind = kind;
                self.tokens.get_or_create(&labels).inc_by(count);
            }
        }
    }

    /// Counts a conversation's turn that has ended. Its tokens were counted with its calls.
    pub fn turn_ended(&self, answer: &Message) {
        let provider = answer.provider.as_deref().unwrap_or_default().to_owned();
        self.turns.get_or_create(&TurnLabels { provider, status: answer.status.as_str() }).inc();
    }

    /// Writes all metrics in Prometheus's text format, with the gauges set from `counts`.
    pub fn render(&self, counts: &ActivityCounts) -> String {
        self.running.set(counts.running as i64);
        self.loaded.set(counts.loaded as i64);
        self.subscribers.set(counts.viewers as i64);
        self.tasks.set(counts.tasks as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}
