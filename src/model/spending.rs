//! What people may spend, and what they have spent.

use std::num::{NonZeroU32, NonZeroU64};

use jiff::ToSpan;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Person, UserId, UserSelector};

/// For everyone but the owner, whose token also hosts an application's tabs.
const DEFAULT_STORAGE_MIB: NonZeroU32 = NonZeroU32::new(2048).unwrap();

/// For each person. What is not set has no limit, except for storage.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    tokens: Option<NonZeroU64>,
    period: Period,
    turns_per_minute: Option<NonZeroU32>,
    concurrent_turns: Option<NonZeroU32>,
    storage_mib: Option<NonZeroU32>,
    except: Vec<Exception>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exception {
    who: UserSelector,
    tokens: Option<NonZeroU64>,
    turns_per_minute: Option<NonZeroU32>,
    concurrent_turns: Option<NonZeroU32>,
    storage_mib: Option<NonZeroU32>,
}

/// One person's limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Allowance {
    /// In each period.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub tokens: Option<NonZeroU64>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub turns_per_minute: Option<NonZeroU32>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub concurrent_turns: Option<NonZeroU32>,
    /// What the conversations that they own may hold.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub storage_mib: Option<NonZeroU32>,
}

impl Allowance {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub fn limits_turns(&self) -> bool {
        !Self { storage_mib: None, ..*self }.is_unset()
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Period {
    #[default]
    Day,
    Week,
    Month,
}

impl Limits {
    /// An admin's figure outranks that of the first exception that names `person`, which outranks everyone's.
    pub fn of(&self, person: &Person) -> Allowance {
        let (own, named) = (person.limits, self.except.iter().find(|exception| exception.who.holds(person)));
        Allowance {
            tokens: own.tokens.or(named.and_then(|named| named.tokens)).or(self.tokens),
            turns_per_minute: own
                .turns_per_minute
                .or(named.and_then(|named| named.turns_per_minute))
                .or(self.turns_per_minute),
            concurrent_turns: own
                .concurrent_turns
                .or(named.and_then(|named| named.concurrent_turns))
                .or(self.concurrent_turns),
            storage_mib: own
                .storage_mib
                .or(named.and_then(|named| named.storage_mib))
                .or(self.general_storage_mib(&person.id)),
        }
    }

    /// The storage limit of someone for whom no exception is made.
    pub fn general_storage_mib(&self, user: &UserId) -> Option<NonZeroU32> {
        self.storage_mib.or((*user != UserId::owner()).then_some(DEFAULT_STORAGE_MIB))
    }

    /// The first day of the period that holds `day`, and of the next.
    pub fn period_of(&self, day: Date) -> (Date, Date) {
        let (first, length) = match self.period {
            Period::Day => (day, 1.day()),
            Period::Week => (day - day.weekday().to_monday_zero_offset().days(), 1.week()),
            Period::Month => (day.first_of_month(), 1.month()),
        };
        (first, first + length)
    }
}

/// For a million tokens, in any one currency.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

/// One turn's, or the sum for one person, model and day.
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
    /// How many of those are estimates, since the provider reported none.
    pub estimated_tokens: u64,
    /// At today's prices. Null where none is configured.
    pub cost: Option<f64>,
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn a_period_is_a_day_a_week_from_monday_or_a_calendar_month() {
        let around_new_year = |period| Limits { period, ..Limits::default() }.period_of(date(2027, 1, 2));
        assert_eq!(around_new_year(Period::Day), (date(2027, 1, 2), date(2027, 1, 3)));
        assert_eq!(around_new_year(Period::Week), (date(2026, 12, 28), date(2027, 1, 4)));
        assert_eq!(around_new_year(Period::Month), (date(2027, 1, 1), date(2027, 2, 1)));
    }
}
