//! The ids of a conversation's sessions in Hermes.
//!
//! When a run comes with no history, current releases load the session's stored history. So a conversation
//! that starts over, as when its first message is edited, must move to a new session. The ids are `ID`,
//! `ID_2`, `ID_3` and so on, so that all of them can be worked out from the latest, and deleted.

use ulid::Ulid;

use crate::model::Session;
use crate::protocols::agents::commands::shell;

/// The session that follows `previous`, or a conversation's first session.
pub fn next(previous: Option<&Session>) -> Session {
    let id = match previous.map(|session| split(&session.id)) {
        Some((first, number)) => format!("{first}_{}", number.saturating_add(1)),
        None => format!("greenroom-{}", Ulid::generate()),
    };
    // `resume` is the command with which a person can continue the session in a terminal.
    // `shell` quotes the words and joins them.
    Session { resume: shell(&["hermes", "--resume", &id]), id, ..Session::default() }
}

/// The ids of `latest` and of every session before it.
pub fn all_ids(latest: &Session) -> impl Iterator<Item = String> {
    let (first, count) = split(&latest.id);
    (2..=count).rev().map(move |number| format!("{first}_{number}")).chain([first.to_owned()])
}

/// Splits an id into the id of the conversation's first session, and this session's number from 1.
fn split(id: &str) -> (&str, u32) {
    if let Some((first, suffix)) = id.rsplit_once('_')
        && let Ok(number) = suffix.parse()
    {
        return (first, number);
    }
    (id, 1)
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
