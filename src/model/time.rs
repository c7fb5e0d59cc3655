//! The time of day, in the form that records and the API use.

/// Returns the current time in milliseconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
