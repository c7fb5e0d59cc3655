//! The reply to a connection that there is no room for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::ApiError;
use crate::activity::Capacity;
use crate::actors::CommandError;

const PATIENCE: Duration = Duration::from_secs(1);

/// Only a few are answered at a time, since each takes a descriptor. The rest wait to be accepted.
pub async fn turn_away(mut stream: TcpStream) {
    static ANSWERING: Semaphore = Semaphore::const_new(Capacity::SPARE / 2);
    /// Silent connections have filled every place, so those behind them have had time to speak.
    static IS_BACKED_UP: AtomicBool = AtomicBool::new(false);
    let place = ANSWERING.acquire().await;
    let body = serde_json::json!({"error": ApiError::from(CommandError::Full)}).to_string();
    let head = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 2\r\nconnection: close\r\ncontent-type: application/json";
    let patience = if IS_BACKED_UP.load(Relaxed) { PATIENCE / 25 } else { PATIENCE };
    tokio::spawn(async move {
        let _place = place;
        // A client may reject a reply that comes before its request, and loses one if its request goes unread.
        let is_silent = timeout(patience, stream.peek(&mut [0])).await.is_err();
        IS_BACKED_UP.store(is_silent && ANSWERING.available_permits() == 0, Relaxed);
        if !is_silent {
            stream
                .write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
                .await?;
            timeout(PATIENCE, copy(&mut stream, &mut sink())).await??;
        }
        std::io::Result::Ok(())
    });
}
