//! How long to wait for an agent, and how to reach it again when a connection is lost during a turn.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::protocols::error::{ProviderError, Retry};

/// The longest that one request to an agent may take. The turn's own event stream is exempt.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause between two attempts to reach an agent.
pub const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// How long a turn keeps trying to reach an agent after the connection is lost.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Repeats `attempt` while it fails with a transient error, for up to [`RECONNECT_TIMEOUT`].
pub async fn retry_transient<T>(
    attempt: impl AsyncFn() -> Result<T, ProviderError>,
) -> Result<T, ProviderError> {
    let began = Instant::now();
    loop {
        match attempt().await {
            // `retry` says whether this kind of failure is worth another try. All but `Never` are transient.
            Err(error) if error.retry != Retry::Never && began.elapsed() < RECONNECT_TIMEOUT => {
                sleep(RECONNECT_PAUSE).await;
            }
            result => return result,
        }
    }
}
