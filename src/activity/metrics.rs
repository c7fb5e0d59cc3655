//! What the server counts, for Prometheus. Nothing is recorded per token.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::model::Message;

pub struct Metrics {
    registry: Registry,
    turns: Family<TurnLabels, Counter>,
    tokens: Family<TokenLabels, Counter>,
    first_token: Histogram,
    pub panics: Counter,
    running: Gauge,
    loaded: Gauge,
    viewers: Gauge,
    tasks: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct TurnLabels {
    provider: String,
    status: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct TokenLabels {
    provider: String,
    kind: &'static str,
}

/// How much is live at one moment.
#[derive(Debug, Default, PartialEq, serde::Serialize, utoipa::ToSchema)]
pub struct ActivityCounts {
    /// Turns.
    pub running: usize,
    /// Conversations in memory.
    pub loaded: usize,
    /// Open subscriptions.
    pub viewers: usize,
    /// For connections on either side, conversations, turns and errands.
    pub tasks: usize,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut m = Self {
            registry: Registry::with_prefix("greenroom"),
            turns: Family::default(),
            tokens: Family::default(),
            first_token: Histogram::new(exponential_buckets(0.025, 2.0, 13)),
            panics: Counter::default(),
            running: Gauge::default(),
            loaded: Gauge::default(),
            viewers: Gauge::default(),
            tasks: Gauge::default(),
        };
        m.registry.register("turns", "Turns that have ended", m.turns.clone());
        m.registry.register("tokens", "Tokens that providers reported", m.tokens.clone());
        m.registry.register(
            "first_token_seconds",
            "From a turn's start to its first output",
            m.first_token.clone(),
        );
        m.registry.register("panics", "Panics that cost a turn", m.panics.clone());
        m.registry.register("turns_running", "Turns in progress", m.running.clone());
        m.registry.register("conversations_loaded", "Conversations in memory", m.loaded.clone());
        m.registry.register("viewers", "Open subscriptions", m.viewers.clone());
        m.registry.register(
            "tasks",
            "Tasks for connections, conversations, turns and errands",
            m.tasks.clone(),
        );
        m
    }
}

impl Metrics {
    pub fn first_token(&self, after: Duration) {
        self.first_token.observe(after.as_secs_f64());
    }

    pub fn turn_ended(&self, answer: &Message) {
        let provider = || answer.provider.as_deref().unwrap_or_default().to_owned();
        self.turns.get_or_create(&TurnLabels { provider: provider(), status: answer.status.as_str() }).inc();
        let usage = answer.usage.unwrap_or_default();
        let counts =
            [("input", usage.input_tokens), ("output", usage.output_tokens), ("cached", usage.cached_tokens)];
        for (kind, count) in counts {
            if let Some(count) = count {
                self.tokens.get_or_create(&TokenLabels { provider: provider(), kind }).inc_by(count);
            }
        }
    }

    pub fn render(&self, counts: &ActivityCounts) -> String {
        self.running.set(counts.running as i64);
        self.loaded.set(counts.loaded as i64);
        self.viewers.set(counts.viewers as i64);
        self.tasks.set(counts.tasks as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}
