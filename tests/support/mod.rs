//! Helpers that all the test programs share. They start the real binary and drive it as users do, and they
//! give a provider whose responses a test writes.

// Each test program uses only some of these helpers.
#![allow(dead_code, unused_imports)]

mod events;
mod greenroom;
mod scenario;
mod store;
mod upstream;

use std::time::Duration;

pub use events::*;
pub use greenroom::*;
pub use scenario::*;
pub use store::*;
pub use upstream::*;

/// How long a test waits for any one thing. No test depends on how long anything takes.
const WAIT_LIMIT: Duration = Duration::from_mins(2);
/// How long a test reads or writes a whole stream, which may be many megabytes on a busy machine.
const STREAM_LIMIT: Duration = Duration::from_mins(10);

/// Awaits `future`, and fails the test instead of hanging if that takes too long.
///
/// Put this around a whole wait. Inside a loop, each heartbeat or unrelated event would start the limit again.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    within(WAIT_LIMIT, future).await
}

async fn within<T>(limit: Duration, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(limit, future).await.expect("the awaited event never came")
}

/// Polls `probe` until it returns `Some`. Use this only for a state that no event announces.
pub async fn eventually<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let mut polls = tokio::time::interval(Duration::from_millis(25));
    soon(async {
        loop {
            polls.tick().await;
            if let Some(found) = probe().await {
                return found;
            }
        }
    })
    .await
}

/// An 8 by 8 red square.
pub const PNG: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEklEQVR4nGP4z8CAFWEXHbQSACj/P8Fu7N9hAAAAAElFTkSuQmCC";

/// Asserts that `text` contains each of `words`.
#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}
