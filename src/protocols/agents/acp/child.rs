//! The connection to an agent's process: JSON-RPC on its stdin and stdout, one message to a line.
//!
//! One task for each process does the reading and writing. It hands responses to the requests that wait
//! for them, and everything else to the turn in progress.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::rpc::RequestId;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::jsonrpc::{self, Incoming};
use super::launch::Launch;
use super::requests::dismissal;
use super::settings::reported_mode;
use super::spawn::{ProcessGroup, RESPONSE_TIMEOUT, spawn};
use crate::model::TurnErrorKind;
use crate::protocols::agents::{Inbox, InboxSender, PendingRequests, inbox};
use crate::protocols::error::{ProviderError, Retry};
use crate::protocols::framer::SIZE_LIMIT;

/// How long an agent gets to exit by itself once its stdin closes. The slowest known agent needs about 2 s.
const EXIT_WAIT: Duration = Duration::from_secs(3);
/// How long stdout is still read after the agent has exited. Something that it started may hold the pipe open.
const STDOUT_WAIT: Duration = Duration::from_millis(500);
/// How long stderr is still read after the connection has ended, since it may say why the agent exited.
const STDERR_WAIT: Duration = Duration::from_millis(100);
/// How many of the last bytes on stderr are kept.
const STDERR_TAIL_BYTES: usize = 400;

/// Counts one process against the provider's limit. A process that replaces another shares its permit.
pub type ProcessPermit = Arc<OwnedSemaphorePermit>;

/// A running agent. Dropping this ends the process and all that it started.
pub struct Child {
    shared: Arc<Shared>,
    /// The messages to write to stdin. The queue needs no bound: a turn sends a few messages, and one for each
    /// request that it receives.
    outgoing: mpsc::UnboundedSender<Value>,
}

/// The state that a [`Child`] shares with the task that serves its pipes.
#[derive(Default)]
struct Shared {
    /// greenroom's requests that await a response. It is closed when the connection ends.
    pending_requests: PendingRequests,
    /// Sends to the inbox of the turn in progress. What an agent says between turns is no part of any answer.
    listener: Mutex<Option<InboxSender>>,
    stderr_tail: Mutex<VecDeque<u8>>,
    /// The session's mode (how much the agent may do without asking) as last reported, in a turn or between turns.
    mode: Mutex<Option<String>>,
}

impl Child {
    /// Starts the agent with `variables` added to its environment. `permit` is held until the process is gone.
    pub fn spawn(
        launch: &Launch,
        cwd: &Path,
        variables: &[(&str, &str)],
        permit: ProcessPermit,
    ) -> Result<Self, ProviderError> {
        let group = spawn(launch, cwd, &launch.arguments, variables)?;
        let shared = Arc::<Shared>::default();
        let (outgoing, to_send) = mpsc::unbounded_channel();
        tokio::spawn(shared.clone().serve(group, to_send, outgoing.downgrade(), permit));
        Ok(Self { shared, outgoing })
    }

    pub fn is_alive(&self) -> bool {
        self.shared.pending_requests.is_open()
    }

    /// The session's mode, as far as it is known.
    pub fn mode(&self) -> Option<String> {
        self.shared.mode.lock().clone()
    }

    /// Takes `mode` to be the current one until the agent reports another.
    pub fn assume_mode(&self, mode: &str) {
        *self.shared.mode.lock() = Some(mode.to_owned());
    }

    /// An inbox for the agent's requests and notifications from now on, and for the responses to
    /// [`Child::start_request`].
    pub fn listen(&self) -> Inbox {
        let (sender, inbox) = inbox();
        let mut listener = self.shared.listener.lock();
        *listener = if self.is_alive() { Some(sender) } else { None };
        inbox
    }

    pub fn send(&self, message: Value) {
        // If the process has ended, the turn learns that from the end of its inbox.
        let _ = self.outgoing.send(message);
    }

    /// Sends a request, and returns its id. The response comes through the inbox, after the updates that
    /// the agent sent before it.
    pub fn start_request(&self, method: &str, params: impl Serialize) -> RequestId {
        let number = self.shared.pending_requests.next_id();
        self.send(jsonrpc::request(number, method, params));
        jsonrpc::request_id(number)
    }

    /// Sends a request, and waits for its result.
    pub async fn request(&self, method: &str, params: impl Serialize) -> Result<Value, ProviderError> {
        let (number, response) = self.shared.pending_requests.expect();
        self.send(jsonrpc::request(number, method, params));
        match timeout(RESPONSE_TIMEOUT, response).await {
            Ok(Ok(response)) => jsonrpc::result(&response),
            Ok(Err(_)) => Err(self.exit_error()),
            Err(_) => Err(ProviderError {
                retry: Retry::Never,
                ..ProviderError::new(TurnErrorKind::Network, format!("The agent did not answer `{method}`"))
            }),
        }
    }

    /// The error for a process that has ended, with the last of what it wrote to stderr.
    pub fn exit_error(&self) -> ProviderError {
        let stderr = String::from_utf8_lossy(self.shared.stderr_tail.lock().make_contiguous()).into_owned();
        // The tail may begin in the middle of a secret, which would then escape redaction.
        let whole_words = if stderr.len() < STDERR_TAIL_BYTES {
            &stderr
        } else {
            stderr.split_once(char::is_whitespace).map_or("", |(_, rest)| rest)
        };
        let message = format!("The agent's process ended. {}", whole_words.trim());
        ProviderError { retry: Retry::Never, ..ProviderError::new(TurnErrorKind::Network, message) }
            .with_hint("Run this provider's `command` by hand to see why.")
    }
}

impl Shared {
    /// Serves the pipes until the process exits, a pipe fails or the [`Child`] is dropped. Then ends the
    /// agent and every process that it started.
    ///
    /// `responses` feeds `to_send`, for responding to the agent between turns. It is weak so that dropping the
    /// `Child` still closes `to_send`.
    async fn serve(
        self: Arc<Self>,
        group: ProcessGroup,
        to_send: mpsc::UnboundedReceiver<Value>,
        responses: mpsc::WeakUnboundedSender<Value>,
        _permit: ProcessPermit,
    ) {
        let ProcessGroup { mut agent, mut watchdog } = group;
        let Some(stdin) = agent.stdin.take() else { return };
        let Some(stdout) = agent.stdout.take() else { return };
        let Some(stderr) = agent.stderr.take() else { return };

        let writing = async {
            write_messages(stdin, to_send).await;
            sleep(EXIT_WAIT).await;
        };
        let exiting = async {
            let _ = agent.wait().await;
            sleep(STDOUT_WAIT).await;
        };
        let mut reading_stderr = std::pin::pin!(async {
            self.keep_stderr_tail(stderr).await;
            // An agent may close its stderr and go on working.
            std::future::pending::<()>().await;
        });
        tokio::select! {
            () = writing => {}
            () = self.read_messages(stdout, &responses) => {}
            () = &mut reading_stderr => {}
            () = exiting => {}
        }
        let _ = timeout(STDERR_WAIT, reading_stderr).await;
        self.pending_requests.close();
        self.listener.lock().take();
        // The watchdog is a shell that kills the agent's whole process group once its own stdin closes.
        drop(watchdog.stdin.take());
        let _ = agent.wait().await;
        // The watchdog lives for another second, which should not keep the permit from the next process.
        tokio::spawn(async move { watchdog.wait().await });
    }

    /// Routes each line of stdout, until stdout ends, a line is too long, or the turn's inbox is full.
    async fn read_messages(&self, stdout: ChildStdout, responses: &mpsc::WeakUnboundedSender<Value>) {
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), SIZE_LIMIT);
        let mut lines = FramedRead::new(stdout, codec);
        while let Some(Ok(line)) = lines.next().await {
            // Some agents print a banner before they start on JSON.
            let Ok(message) = serde_json::from_slice(&line) else { continue };
            if self.route(message, line.len(), responses).is_err() {
                return;
            }
        }
    }

    async fn keep_stderr_tail(&self, mut stderr: ChildStderr) {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
            let mut tail = self.stderr_tail.lock();
            tail.extend(&buffer[..count]);
            let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
            tail.drain(..excess);
        }
    }

    /// Passes a message to the pending request or the turn that it is for. If the agent sends a request outside
    /// any turn, it gets a *dismissal*: a response which says that nobody will handle the request.
    fn route(
        &self,
        mut message: Value,
        size: usize,
        responses: &mpsc::WeakUnboundedSender<Value>,
    ) -> Result<(), InboxFull> {
        if let Some(mode) = reported_mode(&message) {
            *self.mode.lock() = Some(mode);
        }
        if matches!(Incoming::classify(&message), Incoming::Response { .. }) {
            match self.pending_requests.resolve(message) {
                // Nothing awaits this response, as with those to `start_request`, so it goes on to the turn.
                Some(unclaimed) => message = unclaimed,
                None => return Ok(()),
            }
        }
        if let Some(listener) = &*self.listener.lock()
            && listener.is_open()
        {
            let was_taken = listener.send(message, size);
            // Sending also fails if the turn has just ended, which is no error.
            return if was_taken || !listener.is_open() { Ok(()) } else { Err(InboxFull) };
        }
        if let Incoming::Request { id, method } = Incoming::classify(&message)
            && let Some(responses) = responses.upgrade()
        {
            let _ = responses.send(dismissal(&id, method));
        }
        Ok(())
    }
}

/// The turn in progress has fallen too far behind the agent.
struct InboxFull;

/// Writes until there is nothing more to send or the agent stops reading. Returning closes its stdin.
async fn write_messages(mut stdin: ChildStdin, mut to_send: mpsc::UnboundedReceiver<Value>) {
    while let Some(message) = to_send.recv().await {
        let line = format!("{message}\n");
        let written = timeout(RESPONSE_TIMEOUT, stdin.write_all(line.as_bytes())).await;
        if !matches!(written, Ok(Ok(()))) {
            return;
        }
    }
}
