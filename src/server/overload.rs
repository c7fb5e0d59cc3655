//! Replies 503 to a connection that the server has no capacity for.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::ApiError;
use crate::activity::Capacity;
use crate::actors::CommandError;

/// How long a client has to begin its request, and then again to finish it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// The time to begin a request while [`IS_BACKED_UP`] is set.
const SHORT_REQUEST_TIMEOUT: Duration = Duration::from_millis(40);

/// Limits how many connections are being rejected at once, since each takes a file descriptor. They may use half
/// of the descriptors that [`Capacity`] sets aside.
static REJECTIONS: Semaphore = Semaphore::const_new(Capacity::SPARE / 2);
/// Set when connections that send nothing have used up [`REJECTIONS`]. Those waiting behind them have by then had
/// time to send their requests, and need less.
static IS_BACKED_UP: AtomicBool = AtomicBool::new(false);

/// Returns once the rejection has begun. While too many are under way, later connections wait to be accepted.
pub async fn reject(stream: TcpStream) {
    let permit = REJECTIONS.acquire().await;
    let wait = if IS_BACKED_UP.load(Ordering::Relaxed) { SHORT_REQUEST_TIMEOUT } else { REQUEST_TIMEOUT };
    tokio::spawn(async move {
        let _permit = permit;
        // A client may treat a response that comes before its request as an error.
        let is_silent = timeout(wait, stream.peek(&mut [0])).await.is_err();
        IS_BACKED_UP.store(is_silent && REJECTIONS.available_permits() == 0, Ordering::Relaxed);
        if !is_silent {
            let _ = respond(stream).await;
        }
    });
}

/// Writes the 503 by hand, and then discards the request until the client closes the connection.
async fn respond(mut stream: TcpStream) -> io::Result<()> {
    // `Full` is the error "the server is at its capacity".
    let body = serde_json::json!({"error": ApiError::from(CommandError::Full)}).to_string();
    let head = "HTTP/1.1 503 Service Unavailable\r\nretry-after: 2\r\nconnection: close\r\ncontent-type: application/json";
    stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    // Closing a socket with unread data resets it, and the client could then lose the response.
    timeout(REQUEST_TIMEOUT, copy(&mut stream, &mut sink())).await??;
    Ok(())
}
