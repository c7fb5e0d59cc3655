//! The ids of a conversation's sessions in Hermes.
//!
//! Given no history, current releases load the session's own. So a conversation that starts over, as when
//! its first message is edited, moves to a new session. Each is numbered after the first, so that all can
//! be found again and deleted.

use ulid::Ulid;

use crate::model::Session;
use crate::protocols::agents::shell;

/// The session that follows `previous`.
pub fn next(previous: Option<&Session>) -> Session {
    let id = match previous.map(|session| split(&session.id)) {
        Some((first, number)) => format!("{first}_{}", number.saturating_add(1)),
        None => format!("greenroom-{}", Ulid::generate()),
    };
    Session { resume: shell(&["hermes", "--resume", &id]), id, ..Session::default() }
}

/// The ids of `latest` and of every session before it.
pub fn all_ids(latest: &Session) -> impl Iterator<Item = String> {
    let (first, count) = split(&latest.id);
    (2..=count).rev().map(move |number| format!("{first}_{number}")).chain([first.to_owned()])
}

fn split(id: &str) -> (&str, u32) {
    id.rsplit_once('_').and_then(|(first, number)| Some((first, number.parse().ok()?))).unwrap_or((id, 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_session_of_a_conversation_is_found_from_its_latest() {
        let first = next(None);
        let second = next(Some(&first));
        let third = next(Some(&second));
        assert_eq!(all_ids(&first).collect::<Vec<_>>(), [first.id.as_str()]);
        assert_eq!(all_ids(&third).collect::<Vec<_>>(), [third.id.clone(), second.id, first.id]);
    }
}
