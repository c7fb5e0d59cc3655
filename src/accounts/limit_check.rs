//! The rule that decides whether a person's limits leave room for one more turn.
//!
//! The same rule serves a single server, which counts in memory, and a cluster, which counts in the store.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::LimitExceeded;
use crate::model::{Allowance, TurnErrorKind};
use crate::store::PermitsAhead;

/// The window of the `turns_per_minute` limit.
pub const MINUTE: Duration = Duration::from_secs(60);
/// The wait to suggest when a running turn is in the way. Nobody knows when that turn will end.
const RETRY_SOON: Duration = Duration::from_secs(2);

/// Checks the limits of a person who has `spent` tokens in the period that ends at `renewal`.
///
/// `others` sums up the person's other turns, each of which holds one permit. A turn is admitted while any budget is
/// left, whatever its size.
pub fn check_limits(
    limits: Allowance,
    spent: u64,
    others: &PermitsAhead,
    renewal: Date,
) -> Result<(), LimitExceeded> {
    let PermitsAhead {
        open: running_turns,
        weight: reserved_tokens,
        recent: starts_in_last_minute,
        age: oldest_start_age,
    } = *others;
    if let Some(budget) = limits.tokens {
        if spent >= budget.get() {
            let now = Offset::UTC.to_datetime(Timestamp::now());
            return Err(LimitExceeded {
                kind: TurnErrorKind::Quota,
                message: format!(
                    "your budget of {budget} tokens is used up. It renews on {renewal} at 00:00 UTC"
                ),
                wait: now.duration_until(renewal.into()).unsigned_abs(),
            });
        }
        if spent + reserved_tokens >= budget.get() {
            return Err(LimitExceeded {
                kind: TurnErrorKind::Quota,
                message:
                    "the rest of your budget is held for your running turns. Try again once one has ended"
                        .into(),
                wait: RETRY_SOON,
            });
        }
    }
    if let Some(max) = limits.concurrent_turns
        && running_turns >= max.get()
    {
        return Err(LimitExceeded {
            kind: TurnErrorKind::RateLimit,
            message: format!("you may run {max} turns at once. Try again once one has ended"),
            wait: RETRY_SOON,
        });
    }
    if let Some(max) = limits.turns_per_minute
        && starts_in_last_minute >= max.get()
    {
        let wait = MINUTE.saturating_sub(oldest_start_age);
        return Err(LimitExceeded {
            kind: TurnErrorKind::RateLimit,
            message: format!("you may start {max} turns a minute. Try again in {} s", wait.as_secs() + 1),
            wait,
        });
    }
    Ok(())
}
