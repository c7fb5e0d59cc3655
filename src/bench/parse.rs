//! Parsers for the numbers, times and shares in flags and scenario files. Their errors are shown to the person.
//!
//! A *share* is a fraction of a whole, such as `10%`. A *scenario file* gives the flags of a load test in TOML.

use std::time::Duration;

const MAX_DURATION: Duration = Duration::from_hours(7 * 24);

/// Parses a number from 0 to `max`.
pub fn number(text: &str, max: f64) -> Result<f64, String> {
    let text = text.trim();
    match text.parse() {
        Ok(number) if (0.0..=max).contains(&number) => Ok(number),
        _ => Err(format!("{text:?} is not a number from 0 to {max}")),
    }
}

/// Parses a time such as `500ms` or `2m`. A number without a unit is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    if let Ok(seconds) = number(text, MAX_DURATION.as_secs_f64()) {
        return Ok(Duration::from_secs_f64(seconds));
    }
    let text = text.trim();
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(time) if time <= MAX_DURATION => Ok(time),
        _ => Err(format!("{text:?} is not a time of up to a week, such as 500ms, 30s or 2m")),
    }
}

/// Parses `10%` or `0.1` as a fraction from 0 to 1.
pub fn share(text: &str) -> Result<f64, String> {
    let parsed = match text.trim().strip_suffix('%') {
        Some(percent) => number(percent, 100.0).map(|percent| percent / 100.0),
        None => number(text, 1.0),
    };
    parsed.map_err(|_| "write a share from 0% to 100%".into())
}
