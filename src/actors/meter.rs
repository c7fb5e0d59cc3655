//! Admits each turn within its author's limits, and records what it spent.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::model::{Allowance, FailureKind, Limits, Person, Spending, Usage, UserId};
use crate::store::{Store, StoreError, Write};

const BYTES_PER_TOKEN: usize = 4;
/// What a running turn is taken to write, until it ends.
const RESERVED_OUTPUT: u64 = 8192;
const MINUTE: Duration = Duration::from_secs(60);
const SOON: Duration = Duration::from_secs(2);

pub struct Meter {
    store: Store,
    limits: Limits,
    accounts: Mutex<HashMap<UserId, Account>>,
}

#[derive(Default)]
struct Account {
    /// The first day of the period in which `spent` was.
    since: Date,
    spent: u64,
    reserved: u64,
    running: u32,
    started: VecDeque<Instant>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Denied {
    pub kind: FailureKind,
    message: String,
    pub wait: Duration,
}

/// A turn's admission. However the turn ends, what it has used is recorded.
pub struct Ticket {
    meter: Arc<Meter>,
    reserved: u64,
    /// `None` once it is recorded.
    spending: Option<Spending>,
    /// The bytes sent and received by the request in flight.
    request: Option<(usize, usize)>,
}

/// Where one person stands in this period.
#[derive(Serialize, ToSchema)]
pub struct Budget {
    user: UserId,
    /// Those that hold, from the config file or an admin.
    limits: Allowance,
    /// Those that an admin has set.
    own: Allowance,
    spent: u64,
    running: u32,
    /// The first day of the next period, in UTC.
    #[schema(value_type = String)]
    renews: Date,
}

pub fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

impl Meter {
    pub async fn load(store: Store, limits: Limits) -> Result<Arc<Self>, StoreError> {
        let (since, mut accounts) = (limits.period_of(today()).0, HashMap::<_, Account>::new());
        for spending in store.usage(since, today()).await? {
            accounts.entry(spending.user).or_default().within(since).spent +=
                spending.input_tokens + spending.output_tokens;
        }
        Ok(Arc::new(Self { store, limits, accounts: Mutex::new(accounts) }))
    }

    pub fn budget(&self, person: &Person) -> Budget {
        let ((since, renews), mut accounts) = (self.limits.period_of(today()), self.accounts.lock());
        let &mut Account { spent, running, .. } =
            accounts.entry(person.id.clone()).or_default().within(since);
        Budget {
            user: person.id.clone(),
            limits: self.limits.of(person),
            own: person.limits,
            spent,
            running,
            renews,
        }
    }

    /// `size` gives the bytes of the turn's request, and the output tokens that it asks for, or 0.
    pub fn admit(
        self: &Arc<Self>,
        person: &Person,
        provider: &str,
        model: &str,
        size: impl FnOnce() -> (usize, u64),
    ) -> Result<Ticket, Denied> {
        let (limits, day, now) = (self.limits.of(person), today(), Instant::now());
        let reserved = limits
            .tokens
            .map(|_| size())
            .map_or(0, |(bytes, output)| tokens(bytes) + output.max(RESERVED_OUTPUT));
        let (since, renewal) = self.limits.period_of(day);
        let mut accounts = self.accounts.lock();
        let account = accounts.entry(person.id.clone()).or_default().within(since);
        while account.started.pop_front_if(|at| now - *at >= MINUTE).is_some() {}

        let deny = |kind, message: String, wait| Err(Denied { kind, message, wait });
        match (limits.tokens.map(u64::from), limits.concurrent_turns, limits.turns_per_minute) {
            (Some(budget), ..) if account.spent >= budget => {
                let wait =
                    Offset::UTC.to_datetime(Timestamp::now()).duration_until(renewal.into()).unsigned_abs();
                return deny(
                    FailureKind::Quota,
                    format!("your budget of {budget} tokens is used up. It renews on {renewal} at 00:00 UTC"),
                    wait,
                );
            }
            (Some(budget), ..) if account.spent + account.reserved >= budget => {
                return deny(
                    FailureKind::Quota,
                    "the rest of your budget is held for your running turns. Try again once one has ended"
                        .into(),
                    SOON,
                );
            }
            (_, Some(most), _) if account.running >= most.get() => {
                return deny(
                    FailureKind::RateLimit,
                    format!("you may run {most} turns at once. Try again once one has ended"),
                    SOON,
                );
            }
            (.., Some(most)) if account.started.len() >= most.get() as usize => {
                let wait = account.started[0] + MINUTE - now;
                return deny(
                    FailureKind::RateLimit,
                    format!("you may start {most} turns a minute. Try again in {} s", wait.as_secs() + 1),
                    wait,
                );
            }
            _ => {}
        }
        account.started.extend(limits.turns_per_minute.map(|_| now));
        (account.running, account.reserved) = (account.running + 1, account.reserved + reserved);
        let (user, provider, model) = (person.id.clone(), provider.into(), model.into());
        let spending = Spending {
            day,
            user,
            provider,
            model,
            turns: 1,
            input_tokens: 0,
            output_tokens: 0,
            estimated_tokens: 0,
            cost: None,
        };
        Ok(Ticket { meter: self.clone(), reserved, spending: Some(spending), request: None })
    }
}

impl Account {
    fn within(&mut self, since: Date) -> &mut Self {
        if self.since < since {
            (self.since, self.spent) = (since, 0);
        }
        self
    }
}

impl Ticket {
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

    /// Frees the reservation, and adds the record to `write`.
    pub fn settle(&mut self, write: Write) -> Write {
        self.request_ended(Usage::default(), false);
        let Some(spending) = self.spending.take() else { return write };
        let (day, mut accounts) = (today(), self.meter.accounts.lock());
        let account =
            accounts.entry(spending.user.clone()).or_default().within(self.meter.limits.period_of(day).0);
        account.spent += spending.input_tokens + spending.output_tokens;
        (account.running, account.reserved) = (account.running - 1, account.reserved - self.reserved);
        drop(accounts);
        write.usage(&Spending { day, ..spending })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.spending.is_some() {
            let write = self.settle(Write::default());
            self.meter.store.defer(write);
        }
    }
}

fn tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}
