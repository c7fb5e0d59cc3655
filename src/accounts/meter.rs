//! Counts the tokens of one provider call.
//!
//! The provider's own counts are used where it reports them. The rest is estimated from the bytes that were sent
//! and received.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::model::Usage;

const BYTES_PER_TOKEN: usize = 4;
/// The most that one reported count can be, so that no provider can make a sum overflow.
const MAX_REPORTED_TOKENS: u64 = u32::MAX as u64;

/// The running count of one call.
///
/// The call writes to the meter, and the turn's reservation reads it. The reservation can read at any moment, so a
/// turn that is cancelled is charged without waiting for its call to stop.
#[derive(Default)]
pub struct UsageMeter {
    /// The size of the request. It is unset until the request is sent.
    sent_bytes: OnceLock<usize>,
    received_bytes: AtomicUsize,
    /// What the provider has reported while the call runs. It counts only if the call is cancelled.
    usage_so_far: Mutex<Usage>,
    report: OnceLock<Report>,
}

/// What is known about a call once it has ended.
#[derive(Clone, Copy)]
struct Report {
    usage: Usage,
    end: CallEnd,
}

/// How a call ended, which decides how far the provider's counts can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallEnd {
    Done,
    Failed,
    Cancelled,
}

/// The tokens that one call is charged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Charge {
    pub input: u64,
    pub output: u64,
    /// How many of the input and output tokens are estimates.
    pub estimated: u64,
}

impl UsageMeter {
    /// Records that a request of this many bytes is being sent. Until then, the call costs nothing.
    pub fn record_sent(&self, bytes: usize) {
        self.sent_bytes.get_or_init(|| bytes);
    }

    /// Adds to the bytes of output. This runs for each token.
    pub fn record_received(&self, bytes: usize) {
        // Only the call writes this count, so a load and a store are safe, and cheaper than `fetch_add`.
        let total = self.received_bytes.load(Ordering::Relaxed) + bytes;
        self.received_bytes.store(total, Ordering::Relaxed);
    }

    /// Replaces the counts that are known while the call runs.
    pub fn record_usage_so_far(&self, usage: Usage) {
        *self.usage_so_far.lock() = usage;
    }

    /// Records the counts that the provider reported. Only the first end of a call counts.
    pub fn record_end(&self, usage: Usage, end: CallEnd) {
        self.report.get_or_init(|| Report { usage, end });
    }

    /// What the call has cost so far, or `None` if it has sent nothing.
    pub(super) fn charge(&self) -> Option<Charge> {
        let sent_bytes = *self.sent_bytes.get()?;
        let received_bytes = self.received_bytes.load(Ordering::Relaxed);
        // A call that has not ended is charged as if it were cancelled now.
        let still_running = Report { usage: Usage::default(), end: CallEnd::Cancelled };
        let Report { mut usage, end } = self.report.get().copied().unwrap_or(still_running);
        if end == CallEnd::Cancelled {
            // `updated` replaces the earlier counts with those that the final report has.
            usage = self.usage_so_far.lock().updated(usage);
        }

        // Providers do not bill a request that they refuse.
        let was_refused = end == CallEnd::Failed && received_bytes == 0;
        let input_estimate = if was_refused { 0 } else { estimate_tokens(sent_bytes) };
        let output_estimate = estimate_tokens(received_bytes);
        // A stream that was cut short may have reported only an early running total.
        let reported_output =
            usage.output_tokens.filter(|&reported| end == CallEnd::Done || reported >= output_estimate);

        let mut charge = Charge::default();
        charge.input = charge.reported_or_estimated(usage.input_tokens, input_estimate);
        charge.output = charge.reported_or_estimated(reported_output, output_estimate);
        Some(charge)
    }
}

impl Charge {
    pub fn total(self) -> u64 {
        self.input + self.output
    }

    /// Returns the count to charge, and adds it to `self.estimated` if it is the estimate.
    fn reported_or_estimated(&mut self, reported: Option<u64>, estimate: u64) -> u64 {
        match reported {
            Some(reported) => reported.min(MAX_REPORTED_TOKENS),
            None => {
                self.estimated += estimate;
                estimate
            }
        }
    }
}

/// Estimates the tokens in this many bytes of text.
pub fn estimate_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

#[cfg(test)]
mod tests {
    use super::CallEnd::{Cancelled, Done, Failed};
    use super::*;

    #[test]
    fn a_call_is_charged_what_was_reported_and_otherwise_what_was_sent_and_received() {
        let reported = |input, output| Usage {
            input_tokens: Some(input),
            output_tokens: Some(output),
            ..Usage::default()
        };
        let unreported = Usage::default();
        // Each call sends 400 bytes. The charge is its input, output and estimated tokens.
        for (received_bytes, usage, end, expected) in [
            (40, reported(7, 3), Done, [7, 3, 0]),
            (40, unreported, Done, [100, 10, 110]),
            (40, unreported, Cancelled, [100, 10, 110]),
            (0, unreported, Cancelled, [100, 0, 100]),
            (0, unreported, Failed, [0, 0, 0]),
            (40, unreported, Failed, [100, 10, 110]),
            (40, reported(7, 1), Failed, [7, 10, 10]),
            (40, reported(7, 50), Cancelled, [7, 50, 0]),
            (40, reported(u64::MAX, 3), Done, [MAX_REPORTED_TOKENS, 3, 0]),
        ] {
            let meter = UsageMeter::default();
            assert_eq!(meter.charge(), None);
            meter.record_sent(400);
            meter.record_received(received_bytes);
            meter.record_end(usage, end);
            let charge = meter.charge().unwrap();
            assert_eq!([charge.input, charge.output, charge.estimated], expected, "{usage:?} {end:?}");
        }
    }
}
