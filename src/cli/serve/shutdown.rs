//! The signals that the server catches.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// The first SIGTERM or SIGINT starts the shutdown, and a second cuts the running turns short.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// Installs the handlers, which stay for the life of the process.
    pub fn catch() -> io::Result<Self> {
        // Unless this signal is caught, a limit on file size ends the process rather than failing the write.
        let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Waits for the next SIGTERM or SIGINT.
    pub async fn stop_requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    /// Returns a token that is cancelled after `grace`, or sooner at another signal.
    pub fn deadline_after(mut self, grace: Duration) -> CancellationToken {
        let deadline = CancellationToken::new();
        let to_cancel = deadline.clone();
        actix::spawn(async move {
            let _ = timeout(grace, self.stop_requested()).await;
            to_cancel.cancel();
        });
        deadline
    }
}
