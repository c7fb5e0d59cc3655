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

const WATCHDOG_SCRIPT: &str = "trap '' TERM; read -r _; kill -s TERM 0; /bin/sleep 1; kill -s KILL 0";
/// How long an agent gets for one request or subcommand. A cold start, or the replay of a long session,
/// can be slow.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// An agent's process and its watchdog. Dropping the watchdog ends the whole group.
pub struct ProcessGroup {
    pub agent: Child,
    pub watchdog: Child,
}

/// Starts the provider's program with `arguments`, and with `variables` added to its environment.
pub fn spawn(
    launch: &Launch,
    cwd: &Path,
    arguments: &[impl AsRef<OsStr>],
    variables: &[(&str, &str)],
) -> Result<ProcessGroup, ProviderError> {
    let cannot_start = |error| {
        let message = format!("Cannot start `{}` in {}: {error}", launch.program.display(), cwd.display());
        ProviderError { retry: Retry::Never, ..ProviderError::new(TurnErrorKind::NotFound, message) }
            .with_hint("Check this provider's `command` and `cwd`.")
    };
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", WATCHDOG_SCRIPT]).env_clear().current_dir("/").process_group(0);
    watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let watchdog = watchdog.spawn().map_err(cannot_start)?;
    let group = watchdog.id().and_then(|id| id.try_into().ok()).unwrap_or(0);

    let mut agent = Command::new(&launch.program);
    agent.args(arguments).current_dir(cwd).process_group(group);
    agent.env_clear().envs(launch.env.iter().map(|(name, value)| (name, value.expose_secret())));
    agent.envs(variables.iter().copied());
    agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let agent = agent.spawn().map_err(cannot_start)?;
    Ok(ProcessGroup { agent, watchdog })
}

/// Runs the provider's program to its end with other `arguments`, and returns what it printed.
pub async fn output_of(launch: &Launch, cwd: &Path, arguments: &[&str]) -> Result<String, ProviderError> {
    let ProcessGroup { agent, watchdog: _watchdog } = spawn(launch, cwd, arguments, &[])?;
    let cause = match timeout(CALL_TIMEOUT, agent.wait_with_output()).await {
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
