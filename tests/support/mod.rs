//! The real binary, started and driven as users do, and a provider that a test plays by hand.

// Each test program uses its own part of this.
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

/// Turns a hang into a failure. No test depends on how long anything takes.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("the awaited event never came")
}

/// Asks until the answer is `Some`, for a state that no event announces.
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

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}
