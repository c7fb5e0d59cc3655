//! Admits each turn within its author's limits.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::ticket::{Ticket, tokens};
use crate::actors::Refusal;
use crate::model::{Allowance, FailureKind, Limits, Person, Spending, UserId};
use crate::store::{Ahead, Hold, Store, StoreError};

/// What a running turn is taken to write, until it ends.
const RESERVED_OUTPUT: u64 = 8192;
const MINUTE: Duration = Duration::from_secs(60);
const SOON: Duration = Duration::from_secs(2);
/// How long the end of a call on another node may take to reach the store.
const IN_FLIGHT: Duration = Duration::from_millis(50);

pub type Admitting = LocalBoxFuture<'static, Result<Ticket, Refusal>>;

pub struct Meter {
    pub(super) store: Store,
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

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Denied {
    pub kind: FailureKind,
    message: String,
    pub wait: Duration,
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
        let since = limits.period_of(today()).0;
        let account = |(user, spent)| (user, Account { since, spent, ..Account::default() });
        let accounts = spent(&store, since).await?.into_iter().map(account).collect();
        Ok(Arc::new(Self { store, limits, accounts: Mutex::new(accounts) }))
    }

    pub async fn budgets(&self, people: Vec<Arc<Person>>) -> Result<Vec<Budget>, StoreError> {
        let (since, renews) = self.limits.period_of(today());
        let everywhere = match self.store.is_shared() {
            true => Some((spent(&self.store, since).await?, self.store.open_holds().await?)),
            false => None,
        };
        let mut accounts = self.accounts.lock();
        let budget = |person: Arc<Person>| {
            let user = person.id.clone();
            let &mut Account { mut spent, mut running, .. } =
                accounts.entry(user.clone()).or_default().within(since);
            if let Some((all_spent, holds)) = &everywhere {
                spent = all_spent.get(&user).copied().unwrap_or(0);
                running = holds.get(&line(&user)).map_or(running, |&open| open as u32);
            }
            Budget { user, limits: self.limits.of(&person), own: person.limits, spent, running, renews }
        };
        Ok(people.into_iter().map(budget).collect())
    }

    /// `size` gives the bytes of the turn's request, and the output tokens that it asks for, or 0.
    pub fn admit(
        self: &Arc<Self>,
        person: &Person,
        provider: &str,
        model: &str,
        size: impl FnOnce() -> (usize, u64),
    ) -> Admitting {
        let (meter, limits) = (self.clone(), self.limits.of(person));
        let reserved = limits
            .tokens
            .map(|_| size())
            .map_or(0, |(bytes, output)| tokens(bytes) + output.max(RESERVED_OUTPUT));
        let (user, names) = (person.id.clone(), [provider, model].map(String::from));
        let hold = self.store.hold(|| line(&person.id), reserved).filter(|_| !limits.is_unset());
        Box::pin(async move {
            let period = meter.limits.period_of(today());
            let hold = match hold {
                Some(hold) => {
                    Some(Box::pin(meter.judge_everywhere(hold.into(), &user, limits, period)).await?)
                }
                None => None,
            };
            let (now, mut accounts) = (Instant::now(), meter.accounts.lock());
            let account = accounts.entry(user.clone()).or_default().within(period.0);
            if hold.is_none() {
                while account.started.pop_front_if(|at| now - *at >= MINUTE).is_some() {}
                judge(limits, account.spent, &account.ahead(now), period.1)?;
                account.started.extend(limits.turns_per_minute.map(|_| now));
            }
            (account.running, account.reserved) = (account.running + 1, account.reserved + reserved);
            drop(accounts);
            let mut ticket = Ticket::new(meter, user, names, reserved);
            ticket.hold = hold;
            Ok(ticket)
        })
    }

    /// For a turn that was admitted before a crash, so that what it used still counts.
    pub fn readmit(self: &Arc<Self>, user: &UserId, provider: &str, model: &str) -> Ticket {
        self.accounts.lock().entry(user.clone()).or_default().running += 1;
        Ticket::new(self.clone(), user.clone(), [provider, model].map(String::from), 0)
    }

    pub(super) fn close(&self, spending: &Spending, reserved: u64) {
        let (since, mut accounts) = (self.limits.period_of(today()).0, self.accounts.lock());
        let account = accounts.entry(spending.user.clone()).or_default().within(since);
        account.spent += spending.input_tokens + spending.output_tokens;
        (account.running, account.reserved) = (account.running - 1, account.reserved - reserved);
    }

    async fn judge_everywhere(
        &self,
        mut hold: Box<Hold>,
        user: &UserId,
        limits: Allowance,
        (since, renewal): (Date, Date),
    ) -> Result<Box<Hold>, Refusal> {
        let mut judged = async || -> Result<_, StoreError> {
            // In this order, a turn that ends meanwhile is counted twice rather than never.
            let ahead = hold.ahead().await?;
            let spent = if limits.tokens.is_some() { self.store.spent(user, since).await? } else { 0 };
            Ok(judge(limits, spent, &ahead, renewal))
        };
        if judged().await?.is_err() {
            tokio::time::sleep(IN_FLIGHT).await;
            judged().await??;
        }
        Ok(hold)
    }
}

/// For someone who has `spent` tokens in the period that ends at `renewal`.
fn judge(limits: Allowance, spent: u64, ahead: &Ahead, renewal: Date) -> Result<(), Denied> {
    let (kind, message, wait) =
        match (limits.tokens.map(u64::from), limits.concurrent_turns, limits.turns_per_minute) {
            (Some(budget), ..) if spent >= budget => (
                FailureKind::Quota,
                format!("your budget of {budget} tokens is used up. It renews on {renewal} at 00:00 UTC"),
                Offset::UTC.to_datetime(Timestamp::now()).duration_until(renewal.into()).unsigned_abs(),
            ),
            (Some(budget), ..) if spent + ahead.weight >= budget => (
                FailureKind::Quota,
                "the rest of your budget is held for your running turns. Try again once one has ended".into(),
                SOON,
            ),
            (_, Some(most), _) if ahead.open >= most.get() => (
                FailureKind::RateLimit,
                format!("you may run {most} turns at once. Try again once one has ended"),
                SOON,
            ),
            (.., Some(most)) if ahead.recent >= most.get() => {
                let wait = MINUTE.saturating_sub(ahead.age);
                let message =
                    format!("you may start {most} turns a minute. Try again in {} s", wait.as_secs() + 1);
                (FailureKind::RateLimit, message, wait)
            }
            _ => return Ok(()),
        };
    Err(Denied { kind, message, wait })
}

async fn spent(store: &Store, since: Date) -> Result<HashMap<UserId, u64>, StoreError> {
    let mut spent = HashMap::new();
    for spending in store.usage(since, today()).await? {
        *spent.entry(spending.user).or_default() += spending.input_tokens + spending.output_tokens;
    }
    Ok(spent)
}

fn line(user: &UserId) -> String {
    format!("person {user}")
}

impl Account {
    fn ahead(&self, now: Instant) -> Ahead {
        let age = self.started.front().map_or(Duration::ZERO, |first| now - *first);
        Ahead { open: self.running, weight: self.reserved, recent: self.started.len() as u32, age }
    }

    fn within(&mut self, since: Date) -> &mut Self {
        if self.since < since {
            (self.since, self.spent) = (since, 0);
        }
        self
    }
}
