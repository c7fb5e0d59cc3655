//! Admits each turn within its author's limits.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::reservation::{UsageReservation, tokens};
use super::{AdmissionError, LimitExceeded};
use crate::model::{Allowance, Limits, Person, Spending, TurnErrorKind, UserId};
use crate::store::{Ahead, ClusterPermit, Store, StoreError};

/// What a running turn is taken to write, until it ends.
const RESERVED_OUTPUT: u64 = 8192;
const MINUTE: Duration = Duration::from_secs(60);
const SOON: Duration = Duration::from_secs(2);
/// How long the end of a call on another node may take to reach the store.
const IN_FLIGHT: Duration = Duration::from_millis(50);

pub type Admitting = LocalBoxFuture<'static, Result<UsageReservation, AdmissionError>>;

pub struct Quotas {
    pub(super) store: Store,
    pub(super) limits: Limits,
    accounts: Mutex<HashMap<UserId, Account>>,
}

#[derive(Default)]
struct Account {
    /// The first day of the period in which `spent` was.
    since: Date,
    spent: u64,
    /// The period has changed, and `spent` has only what was counted since. The store may have more, if the
    /// clock has been set back.
    is_incomplete: bool,
    reserved: u64,
    running: u32,
    started: VecDeque<Instant>,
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
    /// What their conversations hold. Null for someone with no storage limit.
    stored_bytes: Option<u64>,
    /// The first day of the next period, in UTC.
    #[schema(value_type = String)]
    renews: Date,
}

pub fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

impl Quotas {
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
        let mut budgets = Vec::new();
        for person in people {
            let user = person.id.clone();
            let limits = self.limits.of(&person);
            let stored_bytes = match limits.storage_mib {
                Some(_) => Some(self.store.stored_bytes(&user).await?),
                None => None,
            };
            self.enter_period(&user, (since, renews)).await?;
            let &mut Account { mut spent, mut running, .. } =
                self.accounts.lock().entry(user.clone()).or_default();
            if let Some((all_spent, holds)) = &everywhere {
                spent = all_spent.get(&user).copied().unwrap_or(0);
                running = holds.get(&line(&user)).map_or(running, |&open| open as u32);
            }
            budgets.push(Budget { user, limits, own: person.limits, spent, running, stored_bytes, renews });
        }
        Ok(budgets)
    }

    /// Makes the account of `user` count what was spent in this period, which may be earlier than its last.
    async fn enter_period(&self, user: &UserId, (since, until): (Date, Date)) -> Result<(), StoreError> {
        if !self.accounts.lock().entry(user.clone()).or_default().within(since).is_incomplete {
            return Ok(());
        }
        self.store.settle().await;
        let stored = self.store.spent(user, since, until).await?;
        if let Some(account) = self.accounts.lock().get_mut(user).filter(|account| account.since == since) {
            account.spent = account.spent.max(stored);
            account.is_incomplete = false;
        }
        Ok(())
    }

    /// `size` gives the bytes of the turn's request, and the output tokens that it asks for, or 0.
    pub fn admit(
        self: &Arc<Self>,
        person: &Person,
        provider: &str,
        model: &str,
        size: impl FnOnce() -> (usize, u64),
    ) -> Admitting {
        let (quotas, limits) = (self.clone(), self.limits.of(person));
        let reserved = limits
            .tokens
            .map(|_| size())
            .map_or(0, |(bytes, output)| tokens(bytes) + output.max(RESERVED_OUTPUT));
        let (user, names) = (person.id.clone(), [provider, model].map(String::from));
        let hold = self.store.hold(|| line(&person.id), reserved).filter(|_| limits.limits_turns());
        Box::pin(async move {
            let period = quotas.limits.period_of(today());
            let hold = match hold {
                Some(hold) => {
                    Some(Box::pin(quotas.judge_everywhere(hold.into(), &user, limits, period)).await?)
                }
                None if limits.tokens.is_some() => {
                    Box::pin(quotas.enter_period(&user, period)).await?;
                    None
                }
                None => None,
            };
            let (now, mut accounts) = (Instant::now(), quotas.accounts.lock());
            let account = accounts.entry(user.clone()).or_default().within(period.0);
            if hold.is_none() {
                while account.started.pop_front_if(|at| now - *at >= MINUTE).is_some() {}
                judge(limits, account.spent, &account.ahead(now), period.1)?;
                account.started.extend(limits.turns_per_minute.map(|_| now));
            }
            (account.running, account.reserved) = (account.running + 1, account.reserved + reserved);
            drop(accounts);
            let mut reservation = UsageReservation::new(quotas, user, names, reserved);
            reservation.hold = hold;
            Ok(reservation)
        })
    }

    /// For a turn that was admitted before a crash, so that what it used still counts.
    pub fn readmit(self: &Arc<Self>, user: &UserId, provider: &str, model: &str) -> UsageReservation {
        self.accounts.lock().entry(user.clone()).or_default().running += 1;
        UsageReservation::new(self.clone(), user.clone(), [provider, model].map(String::from), 0)
    }

    pub(super) fn close(&self, spending: &Spending, reserved: u64) {
        let (since, mut accounts) = (self.limits.period_of(today()).0, self.accounts.lock());
        let account = accounts.entry(spending.user.clone()).or_default().within(since);
        account.spent += spending.input_tokens + spending.output_tokens;
        (account.running, account.reserved) = (account.running - 1, account.reserved - reserved);
    }

    async fn judge_everywhere(
        &self,
        mut hold: Box<ClusterPermit>,
        user: &UserId,
        limits: Allowance,
        (since, renewal): (Date, Date),
    ) -> Result<Box<ClusterPermit>, AdmissionError> {
        let mut judged = async || -> Result<_, StoreError> {
            // In this order, a turn that ends meanwhile is counted twice rather than never.
            let ahead = hold.ahead().await?;
            let spent =
                if limits.tokens.is_some() { self.store.spent(user, since, renewal).await? } else { 0 };
            Ok(judge(limits, spent, &ahead, renewal))
        };
        if judged().await?.is_err() {
            tokio::time::sleep(IN_FLIGHT).await;
            if let Err(denied) = judged().await? {
                // Until the hold is deleted it counts as a running turn, even against this person's next try.
                drop(hold);
                self.store.settle().await;
                return Err(denied.into());
            }
        }
        Ok(hold)
    }
}

/// For someone who has `spent` tokens in the period that ends at `renewal`.
fn judge(limits: Allowance, spent: u64, ahead: &Ahead, renewal: Date) -> Result<(), LimitExceeded> {
    let (kind, message, wait) =
        match (limits.tokens.map(u64::from), limits.concurrent_turns, limits.turns_per_minute) {
            (Some(budget), ..) if spent >= budget => (
                TurnErrorKind::Quota,
                format!("your budget of {budget} tokens is used up. It renews on {renewal} at 00:00 UTC"),
                Offset::UTC.to_datetime(Timestamp::now()).duration_until(renewal.into()).unsigned_abs(),
            ),
            (Some(budget), ..) if spent + ahead.weight >= budget => (
                TurnErrorKind::Quota,
                "the rest of your budget is held for your running turns. Try again once one has ended".into(),
                SOON,
            ),
            (_, Some(most), _) if ahead.open >= most.get() => (
                TurnErrorKind::RateLimit,
                format!("you may run {most} turns at once. Try again once one has ended"),
                SOON,
            ),
            (.., Some(most)) if ahead.recent >= most.get() => {
                let wait = MINUTE.saturating_sub(ahead.age);
                let message =
                    format!("you may start {most} turns a minute. Try again in {} s", wait.as_secs() + 1);
                (TurnErrorKind::RateLimit, message, wait)
            }
            _ => return Ok(()),
        };
    Err(LimitExceeded { kind, message, wait })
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
        if self.since != since {
            self.since = since;
            self.spent = 0;
            self.is_incomplete = true;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;
    use crate::store::{Location, Write};

    #[tokio::test]
    async fn budgets_renew_and_keep_their_count_after_the_clock_has_jumped_forward_and_back() {
        let folder = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(&Location::File(folder.path().join("store.db")), false).await.unwrap();
        let quotas = Quotas::load(store.clone(), Limits::default()).await.unwrap();
        let user = UserId::owner();
        let mut spent_before = Vec::new();
        for day in [date(2027, 1, 4), date(2037, 1, 4), date(2027, 1, 4), date(2027, 1, 5)] {
            quotas.enter_period(&user, quotas.limits.period_of(day)).await.unwrap();
            spent_before.push(quotas.accounts.lock()[&user].spent);
            let turn = Spending {
                day,
                user: user.clone(),
                provider: "p".into(),
                model: "m".into(),
                turns: 1,
                input_tokens: 10,
                output_tokens: 5,
                estimated_tokens: 0,
                cost: None,
            };
            store.defer(Write::default().usage(&turn));
        }
        assert_eq!(spent_before, [0, 0, 15, 0]);
    }
}
