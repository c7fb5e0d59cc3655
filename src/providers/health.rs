//! Whether a provider is reachable, as its latest use shows. Nothing is sent only to find that out.

use parking_lot::Mutex;

use crate::model::TurnErrorKind;

/// What this node has seen of one provider. The provider's assistants share it.
#[derive(Default)]
pub struct Health(Mutex<Observations>);

/// How the latest call and the latest *listing*, a fetch of the provider's models, went. Each is `None` before the
/// first.
#[derive(Default)]
struct Observations {
    last_call_worked: Option<bool>,
    last_listing_worked: Option<bool>,
}

impl Health {
    /// Whether the provider is reachable, or `None` before its first use.
    ///
    /// A listing counts only until the first call, because `/models` often works while calls fail, and the reverse.
    pub fn reachable(&self) -> Option<bool> {
        let seen = self.0.lock();
        seen.last_call_worked.or(seen.last_listing_worked)
    }

    /// Records a request for the list of models. One that works after one that failed shows that an outage is over,
    /// so a call that failed before it no longer counts.
    pub fn record_listing(&self, worked: bool) {
        let mut seen = self.0.lock();
        if worked && seen.last_listing_worked == Some(false) {
            seen.last_call_worked = None;
        }
        seen.last_listing_worked = Some(worked);
    }

    pub fn record_call(&self, worked: bool) {
        self.0.lock().last_call_worked = Some(worked);
    }

    /// Records a failed call. The provider is marked as down only if other people's calls would fail too.
    pub fn record_error(&self, kind: TurnErrorKind) {
        match kind {
            // The key is refused, the credit is used up, or the provider fails, is unreachable or sends nonsense.
            TurnErrorKind::Auth
            | TurnErrorKind::Quota
            | TurnErrorKind::Upstream
            | TurnErrorKind::Network
            | TurnErrorKind::Protocol => self.record_call(false),
            // The provider answered, and the error is about this one request.
            TurnErrorKind::RateLimit
            | TurnErrorKind::ContextOverflow
            | TurnErrorKind::BadRequest
            | TurnErrorKind::NotFound
            | TurnErrorKind::ContentFilter
            | TurnErrorKind::Policy => self.record_call(true),
            // A bug in greenroom says nothing about the provider.
            TurnErrorKind::Internal => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_clears_a_failed_call_only_if_listing_had_failed_too() {
        for listing_worked_before in [false, true] {
            let health = Health::default();
            health.record_listing(listing_worked_before);
            health.record_call(false);
            health.record_listing(true);
            assert_eq!(health.reachable(), Some(!listing_worked_before));
        }
    }
}
