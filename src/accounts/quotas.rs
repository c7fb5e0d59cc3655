//! Each person's spending in the current period, and the turns that they have running.
//!
//! A single server counts in memory, so limits hold even while the store cannot be written. The nodes of a cluster
//! count in the store. Callers do not open and close turns here by hand: a `UsageReservation` does that.
//!
//! A *period* is the day, week or month that one token budget lasts. In a cluster, each turn of a person who has limits
//! takes a *permit*: a row in that person's queue in the store, through which all nodes see the turn.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::AdmissionError;
use super::limit_check::{MINUTE, check_limits};
use crate::model::{Allowance, Limits, Person, UserId};
use crate::store::{ClusterPermit, PermitsAhead, Store, StoreError};

/// How long the end of a turn on another node may take to reach the store.
const OTHER_NODES_DELAY: Duration = Duration::from_millis(50);
/// How long a new turn waits for the same person's turns that are about to end, before it is refused.
const FINISHING_TURNS_WAIT: Duration = Duration::from_secs(3);

/// Keeps every person within their token budget and their limits on turns.
pub struct Quotas {
    pub(super) store: Store,
    /// The config file's limits. One person's limits, an `Allowance`, come from these and from what an admin has set.
    pub(super) limits: Limits,
    accounts: Mutex<HashMap<UserId, QuotaAccount>>,
}

/// One person's counts on this node.
#[derive(Default)]
struct QuotaAccount {
    /// The first day of the period that `spent` belongs to.
    period_start: Date,
    spent: u64,
    /// Set when the period has changed, and `spent` was reset without asking the store. The store can have usage
    /// in the new period already, if the clock has been set back.
    may_lack_stored_usage: bool,
    /// The tokens that are held for running turns.
    reserved: u64,
    /// How many turns are running.
    running: u32,
    /// When each of the last minute's turns started, oldest first. Kept only under a `turns_per_minute` limit.
    recent_starts: VecDeque<Instant>,
    /// Has a receiver for each running turn whose answer is complete, and that only waits for its usage.
    finishing_turns: watch::Sender<()>,
}

/// One person's limits, and what they have used in this period.
#[derive(Serialize, ToSchema)]
pub struct Budget {
    user: UserId,
    /// The limits that apply, from the config file or an admin.
    limits: Allowance,
    /// The limits that an admin has set for this person.
    own: Allowance,
    /// The tokens used in this period.
    spent: u64,
    /// The turns that are running now.
    running: u32,
    /// The size of their conversations. Null for someone with no storage limit.
    stored_bytes: Option<u64>,
    /// The first day of the next period, in UTC.
    #[schema(value_type = String)]
    renews: Date,
}

/// The current day in UTC, which is the time zone of all budgets and usage records.
pub fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}

impl Quotas {
    /// Reads what everyone has spent in the current period.
    pub async fn load(store: Store, limits: Limits) -> Result<Arc<Self>, StoreError> {
        let period_start = limits.period_of(today()).start;
        let mut accounts = HashMap::new();
        for (user, spent) in spent_since(&store, period_start).await? {
            accounts.insert(user, QuotaAccount { period_start, spent, ..QuotaAccount::default() });
        }
        Ok(Arc::new(Self { store, limits, accounts: Mutex::new(accounts) }))
    }

    /// Reports the budget of each of `people`. In a cluster, the figures cover all nodes.
    pub async fn budgets(&self, people: Vec<Arc<Person>>) -> Result<Vec<Budget>, StoreError> {
        let period = &self.limits.period_of(today());
        let mut budgets = Vec::new();
        for person in people {
            budgets.push(self.local_budget(&person, period).await?);
        }
        // A shared store means a cluster, where this node's own counts miss the other nodes' turns.
        if self.store.is_shared() {
            let spent = spent_since(&self.store, period.start).await?;
            let open_permits = self.store.open_permits().await?;
            for budget in &mut budgets {
                budget.spent = spent.get(&budget.user).copied().unwrap_or(0);
                if let Some(&running) = open_permits.get(&queue_name(&budget.user)) {
                    budget.running = running as u32;
                }
            }
        }
        Ok(budgets)
    }

    async fn local_budget(&self, person: &Person, period: &Range<Date>) -> Result<Budget, StoreError> {
        let limits = self.limits.allowance_for(person);
        let stored_bytes = match limits.storage_mib {
            Some(_) => Some(self.store.stored_bytes(&person.id).await?),
            None => None,
        };
        self.enter_period(&person.id, period).await?;
        Ok(self.with_account(&person.id, |account| Budget {
            user: person.id.clone(),
            limits,
            own: person.limits,
            spent: account.spent,
            running: account.running,
            stored_bytes,
            renews: period.end,
        }))
    }

    /// Starts a turn for `user` if `limits` leave room, and holds `reserved` tokens for it.
    ///
    /// In a cluster, returns the permit through which other nodes see the turn.
    pub(super) async fn open_turn(
        &self,
        user: &UserId,
        limits: Allowance,
        reserved: u64,
    ) -> Result<Option<Box<ClusterPermit>>, AdmissionError> {
        let finishing_turns = self.with_account(user, |account| {
            (account.finishing_turns.receiver_count() > 0).then(|| account.finishing_turns.clone())
        });
        let opened = self.try_open_turn(user, limits, reserved).await;
        // A client that has read a whole answer takes that turn to be over, so it must not stand in the next one's way.
        if let Err(AdmissionError::LimitExceeded(_)) = opened
            && let Some(finishing_turns) = finishing_turns
        {
            let _ = Box::pin(tokio::time::timeout(FINISHING_TURNS_WAIT, finishing_turns.closed())).await;
            return Box::pin(self.try_open_turn(user, limits, reserved)).await;
        }
        opened
    }

    /// Marks a turn of `user` as about to end, until the returned receiver is dropped.
    pub(super) fn mark_finishing(&self, user: &UserId) -> watch::Receiver<()> {
        self.with_account(user, |account| account.finishing_turns.subscribe())
    }

    /// As [`Quotas::open_turn`], without waiting for any other turn.
    async fn try_open_turn(
        &self,
        user: &UserId,
        limits: Allowance,
        reserved: u64,
    ) -> Result<Option<Box<ClusterPermit>>, AdmissionError> {
        let period = &self.limits.period_of(today());
        // The futures that read the store are boxed, so that they do not enlarge this future for every turn.
        // `limits_turns` is whether any limit can refuse a turn. Outside a cluster, `cluster_permit` gives `None`.
        if limits.limits_turns()
            && let Some(permit) = self.store.cluster_permit(|| queue_name(user), reserved)
        {
            let permit = Box::pin(self.check_all_nodes(permit.into(), user, limits, period)).await?;
            self.open_turn_unchecked(user, reserved);
            return Ok(Some(permit));
        }
        if limits.tokens.is_some() {
            Box::pin(self.enter_period(user, period)).await?;
        }
        self.with_account(user, |account| {
            let now = Instant::now();
            account.move_to_period(period.start);
            check_limits(limits, account.spent, &account.other_turns(now), period.end)?;
            if limits.turns_per_minute.is_some() {
                account.recent_starts.push_back(now);
            }
            account.running += 1;
            account.reserved += reserved;
            Ok(None)
        })
    }

    /// Counts a turn as running, without looking at any limit.
    pub(super) fn open_turn_unchecked(&self, user: &UserId, reserved: u64) {
        self.with_account(user, |account| {
            account.running += 1;
            account.reserved += reserved;
        });
    }

    /// Holds more tokens for a turn that is already running.
    pub(super) fn reserve_more(&self, user: &UserId, tokens: u64) {
        self.with_account(user, |account| account.reserved += tokens);
    }

    /// Ends a turn: frees the tokens that were `reserved` for it, and counts those that it `spent`.
    pub(super) fn close_turn(&self, user: &UserId, reserved: u64, spent: u64) {
        let period_start = self.limits.period_of(today()).start;
        self.with_account(user, |account| {
            account.move_to_period(period_start);
            account.spent += spent;
            account.running -= 1;
            account.reserved -= reserved;
        });
    }

    /// Ends a turn that never began, so that it does not count against `turns_per_minute` either.
    pub(super) fn withdraw_turn(&self, user: &UserId, reserved: u64) {
        self.close_turn(user, reserved, 0);
        self.with_account(user, |account| account.recent_starts.pop_back());
    }

    fn with_account<T>(&self, user: &UserId, action: impl FnOnce(&mut QuotaAccount) -> T) -> T {
        action(self.accounts.lock().entry(user.clone()).or_default())
    }

    /// Makes the account of `user` count what was spent in `period`, which may be earlier than its last period.
    async fn enter_period(&self, user: &UserId, period: &Range<Date>) -> Result<(), StoreError> {
        let may_lack_stored_usage = self.with_account(user, |account| {
            account.move_to_period(period.start);
            account.may_lack_stored_usage
        });
        if !may_lack_stored_usage {
            return Ok(());
        }
        // Commit any usage that is still queued, so that the read below includes it.
        self.store.flush().await;
        let stored = self.store.spent(user, period.start, period.end).await?;
        self.with_account(user, |account| {
            if account.period_start == period.start {
                account.spent = account.spent.max(stored);
                account.may_lack_stored_usage = false;
            }
        });
        Ok(())
    }

    /// Checks `limits` against the person's turns on all nodes. Returns the permit if the turn is admitted.
    async fn check_all_nodes(
        &self,
        mut permit: Box<ClusterPermit>,
        user: &UserId,
        limits: Allowance,
        period: &Range<Date>,
    ) -> Result<Box<ClusterPermit>, AdmissionError> {
        // The outer result is the store's, and the inner one says whether the limits leave room.
        let mut check = async || -> Result<_, StoreError> {
            // With the reads in this order, a turn that ends between them is counted twice rather than never.
            // The first `ahead` also enters the permit in the queue.
            let others = permit.ahead().await?;
            let spent = match limits.tokens {
                Some(_) => self.store.spent(user, period.start, period.end).await?,
                None => 0,
            };
            Ok(check_limits(limits, spent, &others, period.end))
        };
        if check().await?.is_err() {
            // The turn that is in the way may have ended a moment ago, on another node.
            tokio::time::sleep(OTHER_NODES_DELAY).await;
            if let Err(exceeded) = check().await? {
                // Until the permit is deleted it counts as a running turn, even against this person's next try.
                drop(permit);
                self.store.flush().await;
                return Err(exceeded.into());
            }
        }
        Ok(permit)
    }
}

/// Sums each person's tokens, from the day `start` until today.
async fn spent_since(store: &Store, start: Date) -> Result<HashMap<UserId, u64>, StoreError> {
    let mut spent = HashMap::new();
    for spending in store.usage(start, today()).await? {
        *spent.entry(spending.user).or_default() += spending.input_tokens + spending.output_tokens;
    }
    Ok(spent)
}

/// The name of the queue in the store where all nodes enter this person's turns.
fn queue_name(user: &UserId) -> String {
    format!("person {user}")
}

impl QuotaAccount {
    /// Describes the turns that a new turn has to fit in with, after forgetting starts that are a minute old.
    fn other_turns(&mut self, now: Instant) -> PermitsAhead {
        while self.recent_starts.front().is_some_and(|&start| now - start >= MINUTE) {
            self.recent_starts.pop_front();
        }
        // The store's names: `open` counts running turns, `weight` is their reserved tokens, `recent` counts the last
        // minute's starts, and `age` is the time since the oldest of those.
        PermitsAhead {
            open: self.running,
            weight: self.reserved,
            recent: self.recent_starts.len() as u32,
            age: self.recent_starts.front().map_or(Duration::ZERO, |&oldest| now - oldest),
        }
    }

    /// Resets what was spent, unless the account is in this period already.
    fn move_to_period(&mut self, period_start: Date) {
        if self.period_start != period_start {
            self.period_start = period_start;
            self.spent = 0;
            self.may_lack_stored_usage = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;
    use crate::config::Location;
    use crate::model::Spending;
    use crate::store::Write;

    #[tokio::test]
    async fn budgets_renew_and_keep_their_count_after_the_clock_has_jumped_forward_and_back() {
        let folder = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(&Location::File(folder.path().join("store.db")), false).await.unwrap();
        let quotas = Quotas::load(store.clone(), Limits::default()).await.unwrap();
        let user = UserId::owner();
        let mut spent_before = Vec::new();
        for day in [date(2027, 1, 4), date(2037, 1, 4), date(2027, 1, 4), date(2027, 1, 5)] {
            quotas.enter_period(&user, &quotas.limits.period_of(day)).await.unwrap();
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
