//! Starts an agent's program so that neither it nor anything that it starts outlives the server.
//!
//! Each program joins the process group of a small shell, the watchdog. The watchdog waits for its stdin
//! to close, and then ends the group. The kernel closes that pipe even if the server is killed.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::launch::Launch;
use crate::model::TurnErrorKind;
use crate::protocols::error::{ProviderError, Retry};

/// The watchdog ignores SIGTERM, and waits for its stdin to close. It then sends SIGTERM to its process group
/// (which `kill` calls 0), and a second later SIGKILL, which ends the watchdog too.
const WATCHDOG_SCRIPT: &str = "trap '' TERM; read -r _; kill -s TERM 0; /bin/sleep 1; kill -s KILL 0";
/// How long an agent gets to read or respond to one JSON-RPC message, or to finish a subcommand. It is long,
/// since an agent can be slow to start, or to load a long session.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);

/// An agent's process and its watchdog. Dropping the watchdog closes its stdin, which ends the whole group.
pub struct ProcessGroup {
    pub agent: Child,
    pub watchdog: Child,
}

/// Starts the program that `launch` names, in the folder `cwd` and with `arguments`. Its environment is the one
/// in `launch`, plus `variables`.
pub fn spawn(
    launch: &Launch,
    cwd: &Path,
    arguments: &[impl AsRef<OsStr>],
    variables: &[(&str, &str)],
) -> Result<ProcessGroup, ProviderError> {
    // Whatever the cause, a failure to start is reported as `NotFound`: the settings must be corrected.
    let cannot_start = |error| {
        let message = format!("Cannot start `{}` in {}: {error}", launch.program.display(), cwd.display());
        ProviderError { retry: Retry::Never, ..ProviderError::new(TurnErrorKind::NotFound, message) }
            .with_hint("Check this provider's `command` and `cwd`.")
    };
    // `process_group(0)` starts a new group, whose id is that of the process.
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", WATCHDOG_SCRIPT]).env_clear().current_dir("/").process_group(0);
    watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let watchdog = watchdog.spawn().map_err(cannot_start)?;
    let group_id = watchdog.id().and_then(|id| id.try_into().ok()).unwrap_or(0);

    let mut agent = Command::new(&launch.program);
    agent.args(arguments).current_dir(cwd).process_group(group_id);
    agent.env_clear().envs(launch.env.iter().map(|(name, value)| (name, value.expose_secret())));
    agent.envs(variables.iter().copied());
    agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let agent = agent.spawn().map_err(cannot_start)?;
    Ok(ProcessGroup { agent, watchdog })
}

/// Runs a subcommand of the provider's program, such as `opencode agent list`, and returns its stdout.
/// `arguments` replace the configured ones. The process is separate from any that serves a session, which is
/// why the error calls it "another run of the agent's command".
pub async fn output_of(launch: &Launch, cwd: &Path, arguments: &[&str]) -> Result<String, ProviderError> {
    // The watchdog is kept until this function returns, and then ends whatever is still running.
    let ProcessGroup { agent, watchdog: _watchdog } = spawn(launch, cwd, arguments, &[])?;
    let cause = match timeout(RESPONSE_TIMEOUT, agent.wait_with_output()).await {
        Ok(Ok(output)) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(Ok(output)) => format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not end".to_owned(),
    };
    let message = format!("Another run of the agent's command failed ({cause})");
    Err(ProviderError::new(TurnErrorKind::Upstream, message))
}
