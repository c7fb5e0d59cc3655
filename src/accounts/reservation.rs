//! A turn's claim on its author's budget, from admission until its usage is recorded.
//!
//! A gateway request counts as one turn, and so does a ping, which tests whether a provider answers.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;

use super::AdmissionError;
use super::meter::{CallEnd, Charge, UsageMeter};
use super::quotas::{Quotas, today};
use crate::model::{Person, Spending, Usage, UserId};
use crate::store::{ClusterPermit, Write};

/// A future that decides whether a turn may start. In a cluster, it has to wait for the store.
pub type Admitting = LocalBoxFuture<'static, Result<UsageReservation, AdmissionError>>;

/// Proof that a turn was admitted. The turn can make any number of provider calls under it.
///
/// The calls' usage is recorded exactly once: by [`Self::settle`], or else when the reservation is dropped. If no
/// call has sent anything, nothing is recorded.
pub struct UsageReservation {
    quotas: Arc<Quotas>,
    user: UserId,
    provider: Arc<str>,
    model: Arc<str>,
    /// The tokens of the budget that are held for this turn. Zero for a person with no budget.
    reserved: u64,
    /// One meter for each call, in order.
    meters: Vec<Arc<UsageMeter>>,
    /// In a cluster, this makes the turn count against the person's limits on every node.
    cluster_permit: Option<Box<ClusterPermit>>,
    /// Whether the turn has been ended in [`Quotas`], which frees `reserved`. That must happen only once.
    is_closed: bool,
    /// Set by [`Self::mark_finishing`]. Dropping it lets the person's waiting turns try again.
    finishing: Option<watch::Receiver<()>>,
}

impl Quotas {
    /// Admits a turn within the limits of `person`.
    ///
    /// `max_tokens` gives the most that the turn's first call can use. It runs only if the person has a budget.
    pub fn reserve(
        self: &Arc<Self>,
        person: &Person,
        provider: &str,
        model: &str,
        max_tokens: impl FnOnce() -> u64,
    ) -> Admitting {
        let limits = self.limits.allowance_for(person);
        let reserved = if limits.tokens.is_some() { max_tokens() } else { 0 };
        let quotas = self.clone();
        let user = person.id.clone();
        let provider = Arc::from(provider);
        let model = Arc::from(model);
        Box::pin(async move {
            let cluster_permit = quotas.open_turn(&user, limits, reserved).await?;
            let meters = Vec::new();
            Ok(UsageReservation {
                quotas,
                user,
                provider,
                model,
                reserved,
                meters,
                cluster_permit,
                is_closed: false,
                finishing: None,
            })
        })
    }

    /// Makes a reservation for a turn that was admitted before a crash, so that what it used still counts.
    pub fn readmit(self: &Arc<Self>, user: &UserId, provider: &str, model: &str) -> UsageReservation {
        self.open_turn_unchecked(user, 0);
        UsageReservation {
            quotas: self.clone(),
            user: user.clone(),
            provider: provider.into(),
            model: model.into(),
            reserved: 0,
            meters: Vec::new(),
            cluster_permit: None,
            is_closed: false,
            finishing: None,
        }
    }
}

impl UsageReservation {
    /// The person who pays for the turn.
    pub fn user(&self) -> &UserId {
        &self.user
    }

    pub fn model(&self) -> &Arc<str> {
        &self.model
    }

    /// Notes that the answer is complete, and only its usage is still to come. From now on, a new turn of the same
    /// person that this one is in the way of waits for it, and is not refused.
    pub fn mark_finishing(&mut self) {
        self.finishing.get_or_insert_with(|| self.quotas.mark_finishing(&self.user));
    }

    /// Adds a call to the turn, and returns the meter on which that call counts its usage.
    ///
    /// What the previous call used is not counted as spent until the turn ends. So the reservation grows by that
    /// much, which leaves as many tokens held for this call as for the first.
    pub fn add_call(&mut self) -> Arc<UsageMeter> {
        if self.reserved > 0
            && !self.is_closed
            && let Some(previous) = self.meters.last().and_then(|meter| meter.charge())
        {
            self.reserved += previous.total();
            self.quotas.reserve_more(&self.user, previous.total());
        }
        let meter = Arc::new(UsageMeter::default());
        self.meters.push(meter.clone());
        meter
    }

    /// Adds the call that a crash cut short, estimated from the history and the part of the answer that was saved.
    pub fn add_interrupted_call(&mut self, sent_bytes: usize, received_bytes: usize) {
        let meter = self.add_call();
        meter.record_sent(sent_bytes);
        meter.record_received(received_bytes);
        meter.record_end(Usage::default(), CallEnd::Failed);
    }

    /// Frees the reservation and stores no usage, because another node has taken the turn over and will store it.
    pub fn void(mut self) {
        if !self.is_closed {
            self.close(self.charge().unwrap_or_default());
        }
    }

    /// Frees the reservation and charges nothing, even for a call that was sent, because the store refused the turn's
    /// start. The caller must have cancelled that call and discarded its output.
    pub fn refund(mut self) {
        if !self.is_closed {
            self.is_closed = true;
            self.quotas.withdraw_turn(&self.user, self.reserved);
        }
    }

    /// Frees the reservation, and adds the usage record to `write`, so that it is committed with the turn's end.
    ///
    /// A call that is still running is charged for what it has done so far. Settling again adds nothing.
    pub fn settle(&mut self, mut write: Write) -> Write {
        if self.is_closed {
            return write;
        }
        let charge = self.charge();
        self.close(charge.unwrap_or_default());
        if let Some(charge) = charge {
            write = write.usage(&self.spending(charge));
        }
        match self.cluster_permit.take() {
            // This adds the permit's end to the write, so that other nodes stop counting the turn as running.
            Some(permit) => permit.end(write),
            None => write,
        }
    }

    /// The sum over all calls, or `None` if none has sent anything.
    fn charge(&self) -> Option<Charge> {
        self.meters.iter().filter_map(|meter| meter.charge()).reduce(|sum, call| Charge {
            input: sum.input + call.input,
            output: sum.output + call.output,
            estimated: sum.estimated + call.estimated,
        })
    }

    fn close(&mut self, charge: Charge) {
        self.is_closed = true;
        self.quotas.close_turn(&self.user, self.reserved, charge.total());
    }

    fn spending(&self, charge: Charge) -> Spending {
        Spending {
            day: today(),
            user: self.user.clone(),
            provider: self.provider.to_string(),
            model: self.model.to_string(),
            turns: 1,
            input_tokens: charge.input,
            output_tokens: charge.output,
            estimated_tokens: charge.estimated,
            // The cost is worked out when usage is reported, at the prices of that time.
            cost: None,
        }
    }
}

impl Drop for UsageReservation {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        if self.charge().is_none() {
            self.quotas.withdraw_turn(&self.user, self.reserved);
            return;
        }
        // Other nodes count the turn as running until its permit's end is stored, so that write must not be put off.
        // Any other write is deferred: it goes with the store's next commit.
        let blocks_other_nodes = self.cluster_permit.is_some();
        let write = self.settle(Write::default());
        if blocks_other_nodes {
            // The write is queued at once, whether or not anyone waits for its result.
            let _committed = self.quotas.store.write(write);
        } else {
            self.quotas.store.defer(write);
        }
    }
}
