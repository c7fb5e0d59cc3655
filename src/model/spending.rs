//! What people may spend, and what they have spent.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;

use jiff::ToSpan;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::people::Allowance;
use super::{Person, UserId, UserSelector};

/// The storage limit where none is configured. The server's owner has none by default, because an application
/// may keep all of its users' conversations under that account's token.
const DEFAULT_STORAGE_MIB: NonZeroU32 = NonZeroU32::new(2048).unwrap();

/// The config file's `[limits]` table. Each limit applies to each person separately. An unset one means no limit,
/// except for storage.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The token budget for each `period`.
    tokens: Option<NonZeroU64>,
    period: Period,
    turns_per_minute: Option<NonZeroU32>,
    concurrent_turns: Option<NonZeroU32>,
    /// The most that a person's own conversations may hold, in MiB.
    storage_mib: Option<NonZeroU32>,
    except: Vec<Exception>,
}

/// One `[[limits.except]]` table: other limits for the people whom `who` selects.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exception {
    who: UserSelector,
    tokens: Option<NonZeroU64>,
    turns_per_minute: Option<NonZeroU32>,
    concurrent_turns: Option<NonZeroU32>,
    storage_mib: Option<NonZeroU32>,
}

impl Exception {
    fn allowance(&self) -> Allowance {
        let &Self { tokens, turns_per_minute, concurrent_turns, storage_mib, .. } = self;
        Allowance { tokens, turns_per_minute, concurrent_turns, storage_mib }
    }
}

/// How often a token budget renews.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Period {
    #[default]
    Day,
    Week,
    Month,
}

impl Limits {
    /// The limits that apply to `person`.
    ///
    /// Each limit is looked up separately: first among those that an admin has set for the person, then in the first
    /// exception that selects the person, and then among the limits for everyone.
    pub fn allowance_for(&self, person: &Person) -> Allowance {
        let exception = self.except.iter().find(|exception| exception.who.selects(person));
        let general = Allowance {
            tokens: self.tokens,
            turns_per_minute: self.turns_per_minute,
            concurrent_turns: self.concurrent_turns,
            storage_mib: self.general_storage_mib(&person.id),
        };
        // An `Allowance` is one person's limits. `with_fallback` fills in those that are unset.
        let set_by_admin = person.limits;
        let set_by_exception = exception.map(Exception::allowance).unwrap_or_default();
        set_by_admin.with_fallback(set_by_exception).with_fallback(general)
    }

    /// The storage limit of someone for whom no exception is made.
    pub fn general_storage_mib(&self, user: &UserId) -> Option<NonZeroU32> {
        let default = if *user == UserId::owner() { None } else { Some(DEFAULT_STORAGE_MIB) };
        self.storage_mib.or(default)
    }

    /// The days that share one token budget with `day`.
    pub fn period_of(&self, day: Date) -> Range<Date> {
        let (start, length) = match self.period {
            Period::Day => (day, 1.day()),
            Period::Week => (day - day.weekday().to_monday_zero_offset().days(), 1.week()),
            Period::Month => (day.first_of_month(), 1.month()),
        };
        start..start + length
    }
}

/// A model's price for a million tokens. All prices are in the same currency, which the operator chooses.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

/// The usage of one turn, or the sum for one person, model and day.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Spending {
    /// In UTC.
    #[schema(value_type = String)]
    pub day: Date,
    pub user: UserId,
    pub provider: String,
    pub model: String,
    pub turns: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// How many of the input and output tokens are estimates, because the provider reported no count.
    pub estimated_tokens: u64,
    /// The cost at today's prices. Null if the model has no price.
    pub cost: Option<f64>,
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn a_period_is_a_day_a_week_from_monday_or_a_calendar_month() {
        let around_new_year = |period| Limits { period, ..Limits::default() }.period_of(date(2027, 1, 2));
        assert_eq!(around_new_year(Period::Day), date(2027, 1, 2)..date(2027, 1, 3));
        assert_eq!(around_new_year(Period::Week), date(2026, 12, 28)..date(2027, 1, 4));
        assert_eq!(around_new_year(Period::Month), date(2027, 1, 1)..date(2027, 2, 1));
    }
}
