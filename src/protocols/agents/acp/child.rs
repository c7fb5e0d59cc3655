//! An agent as a child process that speaks JSON-RPC, a message to a line, and leaves no orphan.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{self, Command};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::Launch;
use crate::model::TurnErrorKind;
use crate::protocols::agents::{Calls, Inbox, Post, inbox};
use crate::protocols::error::{ProviderError, Retry};
use crate::protocols::framer::SIZE_LIMIT;

/// Leads the agent's process group, and ends it when its stdin closes. The kernel closes that for
/// us, so this holds even if the server is killed.
const WARDEN: &str = "trap '' TERM; read -r _; kill -s TERM 0; /bin/sleep 1; kill -s KILL 0";
/// Agents exit by themselves once their stdin closes, the slowest in about two seconds.
const EXIT_WAIT: Duration = Duration::from_secs(3);
/// A cold start, or the replay of a long session, can be slow.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const STDERR_TAIL: usize = 400;
pub const METHOD_NOT_FOUND: i64 = -32601;
const LOGIN_NEEDED: i64 = -32000;

/// Room for one process. A process that is started to replace another shares its room.
pub type WorkingFolder = Arc<OwnedSemaphorePermit>;

/// Dropping it ends the process and all that it started.
pub struct Child {
    shared: Arc<Shared>,
    /// A turn sends a few messages, and one for each that it receives.
    outgoing: mpsc::UnboundedSender<Value>,
}

#[derive(Default)]
struct Shared {
    calls: Calls,
    /// The turn in progress. Agents also talk between turns, which is nobody's answer.
    listener: Mutex<Option<Post>>,
    stderr: Mutex<VecDeque<u8>>,
    /// The mode that the agent last reported, in a turn or between turns.
    mode: Mutex<Option<String>>,
}

impl Child {
    /// `variables` are added to the environment. `place` is held until the process is gone.
    pub fn spawn(
        launch: &Launch,
        cwd: &Path,
        variables: &[(&str, &str)],
        place: WorkingFolder,
    ) -> Result<Self, ProviderError> {
        let Guarded { agent, warden } = spawn_guarded(launch, cwd, &launch.arguments, variables)?;
        let (shared, (outgoing, to_send)) = (Arc::<Shared>::default(), mpsc::unbounded_channel());
        tokio::spawn(shared.clone().serve(agent, warden, to_send, outgoing.downgrade(), place));
        Ok(Self { shared, outgoing })
    }

    pub fn is_alive(&self) -> bool {
        self.shared.calls.is_open()
    }

    pub fn mode(&self) -> Option<String> {
        self.shared.mode.lock().clone()
    }

    /// Takes `mode` to be the current one until the agent reports another.
    pub fn assume_mode(&self, mode: &str) {
        *self.shared.mode.lock() = Some(mode.to_owned());
    }

    /// From now on: the agent's requests and notifications, and responses that no `call` awaits.
    pub fn listen(&self) -> Inbox {
        let (post, inbox) = inbox();
        let mut listener = self.shared.listener.lock();
        *listener = Some(post).filter(|_| self.is_alive());
        inbox
    }

    pub fn send(&self, message: Value) {
        // A dead process shows as the end of the inbox.
        let _ = self.outgoing.send(message);
    }

    /// Returns the request's id. The response comes through the inbox, behind the updates before it.
    pub fn begin(&self, method: &str, params: Value) -> u64 {
        let id = self.shared.calls.next_id();
        self.send(json!({"id": id, "method": method, "params": params}));
        id
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, ProviderError> {
        let (id, response) = self.shared.calls.expect();
        self.send(json!({"id": id, "method": method, "params": params}));
        let late = || ProviderError {
            retry: Retry::Never,
            ..ProviderError::new(TurnErrorKind::Network, format!("The agent did not answer `{method}`"))
        };
        result(timeout(CALL_TIMEOUT, response).await.map_err(|_| late())?.map_err(|_| self.died())?)
    }

    pub fn died(&self) -> ProviderError {
        let stderr = String::from_utf8_lossy(self.shared.stderr.lock().make_contiguous()).into_owned();
        // The tail may begin in the middle of a secret, which would then escape redaction.
        let whole_words = if stderr.len() < STDERR_TAIL {
            &stderr
        } else {
            stderr.split_once(char::is_whitespace).unwrap_or_default().1
        };
        let message = format!("The agent's process ended. {}", whole_words.trim());
        ProviderError { retry: Retry::Never, ..ProviderError::new(TurnErrorKind::Network, message) }
            .hinting("Run this provider's `command` by hand to see why.")
    }
}

/// A process, and the warden of its group. Dropping the warden ends the group.
struct Guarded {
    agent: process::Child,
    warden: process::Child,
}

fn spawn_guarded(
    launch: &Launch,
    cwd: &Path,
    arguments: &[impl AsRef<OsStr>],
    variables: &[(&str, &str)],
) -> Result<Guarded, ProviderError> {
    let unstartable = |error| {
        let message = format!("Cannot start `{}` in {}: {error}", launch.program.display(), cwd.display());
        ProviderError { retry: Retry::Never, ..ProviderError::new(TurnErrorKind::NotFound, message) }
            .hinting("Check this provider's `command` and `cwd`.")
    };
    let mut warden = Command::new("/bin/sh");
    warden.args(["-c", WARDEN]).env_clear().current_dir("/").process_group(0);
    let warden = warden
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(unstartable)?;
    let group = warden.id().and_then(|id| id.try_into().ok()).unwrap_or(0);

    let mut agent = Command::new(&launch.program);
    agent.args(arguments).current_dir(cwd).process_group(group);
    agent.env_clear().envs(launch.env.iter().map(|(name, value)| (name, value.expose_secret())));
    agent.envs(variables.iter().copied());
    let agent = agent
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(unstartable)?;
    Ok(Guarded { agent, warden })
}

/// Runs the agent's program to its end with other `arguments`, and returns what it printed.
pub async fn output_of(launch: &Launch, cwd: &Path, arguments: &[&str]) -> Result<String, ProviderError> {
    let Guarded { agent, warden: _warden } = spawn_guarded(launch, cwd, arguments, &[])?;
    let why = match timeout(CALL_TIMEOUT, agent.wait_with_output()).await {
        Ok(Ok(output)) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(Ok(output)) => format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not end".to_owned(),
    };
    Err(ProviderError::new(
        TurnErrorKind::Upstream,
        format!("Another run of the agent's command failed ({why})"),
    ))
}

pub fn result(mut response: Value) -> Result<Value, ProviderError> {
    let error = &response["error"];
    if error.is_null() {
        return Ok(response["result"].take());
    }
    let detail = [&error["data"], &error["data"]["details"], &error["data"]["message"]]
        .into_iter()
        .find_map(Value::as_str);
    let message = error["message"].as_str().into_iter().chain(detail).collect::<Vec<_>>().join(": ");
    let fault = ProviderError { retry: Retry::Never, ..ProviderError::of_agent(&message.into()) };
    Err(match error["code"] == LOGIN_NEEDED {
        true => ProviderError { kind: TurnErrorKind::Auth, ..fault }
            .hinting("Sign in with the agent's own command, or name its key in `pass_env`."),
        false => fault,
    })
}

pub fn unknown_method(id: &Value) -> Value {
    json!({"id": id, "error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}})
}

impl Shared {
    async fn serve(
        self: Arc<Self>,
        mut agent: process::Child,
        mut warden: process::Child,
        mut to_send: mpsc::UnboundedReceiver<Value>,
        replies: mpsc::WeakUnboundedSender<Value>,
        _place: WorkingFolder,
    ) {
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (agent.stdin.take(), agent.stdout.take(), agent.stderr.take())
        else {
            return;
        };
        let writing = async move {
            while let Some(mut message) = to_send.recv().await {
                message["jsonrpc"] = "2.0".into();
                let line = format!("{message}\n");
                if !matches!(timeout(CALL_TIMEOUT, stdin.write_all(line.as_bytes())).await, Ok(Ok(()))) {
                    break;
                }
            }
            drop(stdin);
            tokio::time::sleep(EXIT_WAIT).await;
        };
        let reading = async {
            let mut lines = FramedRead::new(
                stdout,
                AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), SIZE_LIMIT),
            );
            while let Some(Ok(line)) = lines.next().await
                // Some agents print a banner before they start on JSON.
                && serde_json::from_slice(&line).map_or(true, |message| self.route(message, line.len(), &replies))
            {
            }
        };
        let mut draining = std::pin::pin!(async {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
                let mut tail = self.stderr.lock();
                tail.extend(&buffer[..count]);
                let excess = tail.len().saturating_sub(STDERR_TAIL);
                tail.drain(..excess);
            }
            std::future::pending::<()>().await;
        });
        let last_words = Duration::from_millis(100);
        tokio::select! {
            () = writing => {}
            () = reading => {}
            () = &mut draining => {}
            // Something that it started may be holding its stdout open.
            _ = async { (agent.wait().await, tokio::time::sleep(last_words * 5).await) } => {}
        }
        let _ = timeout(last_words, draining).await;
        self.calls.close();
        self.listener.lock().take();
        drop(warden.stdin.take());
        let _ = agent.wait().await;
        tokio::spawn(async move { warden.wait().await });
    }

    /// Returns `false` if the turn in progress cannot take any more.
    fn route(&self, message: Value, size: usize, replies: &mpsc::WeakUnboundedSender<Value>) -> bool {
        if let Some(mode) = super::modes::reported_mode(&message) {
            *self.mode.lock() = Some(mode.to_owned());
        }
        let is_response = message["method"].is_null();
        let Some(message) = (if is_response { self.calls.resolve(message) } else { Some(message) }) else {
            return true;
        };
        match self.listener.lock().as_ref().filter(|post| post.is_open()) {
            Some(post) => return post.send(message, size) || !post.is_open(),
            None if !is_response && !message["id"].is_null() => {
                replies.upgrade().inspect(|replies| drop(replies.send(super::requests::dismissal(&message))));
            }
            None => {}
        }
        true
    }
}
