//! Counts what one turn uses, and records it.

use std::sync::Arc;

use super::quotas::{Quotas, today};
use crate::model::{Spending, Usage, UserId};
use crate::store::{ClusterPermit, Write};

const BYTES_PER_TOKEN: usize = 4;

/// A turn's admission. However the turn ends, what it has used is recorded.
pub struct UsageReservation {
    quotas: Arc<Quotas>,
    reserved: u64,
    /// `None` once it is recorded.
    spending: Option<Spending>,
    /// The bytes sent and received by the request in flight.
    request: Option<(usize, usize)>,
    /// Its place among the person's turns on all nodes.
    pub(super) hold: Option<Box<ClusterPermit>>,
}

impl UsageReservation {
    /// The person's account must count it already.
    pub(super) fn new(
        quotas: Arc<Quotas>,
        user: UserId,
        [provider, model]: [String; 2],
        reserved: u64,
    ) -> Self {
        let spending = Spending {
            day: today(),
            user,
            provider,
            model,
            turns: 1,
            input_tokens: 0,
            output_tokens: 0,
            estimated_tokens: 0,
            cost: None,
        };
        Self { quotas, reserved, spending: Some(spending), request: None, hold: None }
    }

    pub fn sending(&mut self, bytes: usize) {
        self.request = Some((bytes, 0));
    }

    pub fn received(&mut self, bytes: usize) {
        self.request.iter_mut().for_each(|(_, received)| *received += bytes);
    }

    /// A count that is not `reported` is estimated, unless the request failed with no output.
    pub fn request_ended(&mut self, reported: Usage, failed: bool) {
        let (Some((sent, received)), Some(spending)) = (self.request.take(), &mut self.spending) else {
            return;
        };
        let sent = if failed && received == 0 { 0 } else { sent };
        let mut count = |reported: Option<u64>, bytes| {
            spending.estimated_tokens += reported.map_or(tokens(bytes), |_| 0);
            // No provider's word may overflow a sum.
            reported.unwrap_or(tokens(bytes)).min(u32::MAX.into())
        };
        let (input, output) = (count(reported.input_tokens, sent), count(reported.output_tokens, received));
        (spending.input_tokens, spending.output_tokens) =
            (spending.input_tokens + input, spending.output_tokens + output);
    }

    /// For a turn that another node will record.
    pub fn void(mut self) {
        self.spending.take().iter().for_each(|spending| self.quotas.close(spending, self.reserved));
    }

    /// Frees the reservation, and adds the record to `write`.
    pub fn settle(&mut self, write: Write) -> Write {
        self.request_ended(Usage::default(), false);
        let Some(spending) = self.spending.take() else { return write };
        self.quotas.close(&spending, self.reserved);
        let write = write.usage(&Spending { day: today(), ..spending });
        self.hold.take().into_iter().fold(write, |write, hold| hold.end(write))
    }
}

impl Drop for UsageReservation {
    fn drop(&mut self) {
        if self.spending.is_some() {
            let (is_in_the_way, write) = (self.hold.is_some(), self.settle(Write::default()));
            if is_in_the_way { drop(self.quotas.store.write(write)) } else { self.quotas.store.defer(write) }
        }
    }
}

pub(super) fn tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}
