//! Starts real third-party servers, through their scripts in `servers/`.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};

use crate::support::*;

/// A real server on a loopback port. It is killed when this is dropped.
pub struct Real {
    pub url: String,
    _child: Child,
}

/// The path of the script that installs and runs the server `name`.
pub fn script(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/interop/servers").join(name)
}

/// The folder in which the server `name` is installed.
pub fn installation(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("INTEROP_HOME").expect("run these tests with tests/interop/run")).join(name)
}

impl Real {
    pub fn port(&self) -> &str {
        self.url.rsplit(':').next().unwrap()
    }

    /// Runs `SCRIPT run DIR PORT ARGUMENTS`, and waits until the path `ready` answers with anything but a
    /// 5xx.
    pub async fn start(name: &str, arguments: &[&str], ready: &str) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(script(name));
        command.arg("run").arg(installation(name)).arg(port.to_string()).args(arguments);
        let log = std::fs::File::create(installation(name).with_added_extension("log")).unwrap();
        let mut child = command.stdout(Stdio::null()).stderr(log).kill_on_drop(true).spawn().unwrap();
        let url = format!("http://127.0.0.1:{port}");
        eventually(async || {
            assert_eq!(child.try_wait().unwrap(), None, "{name} exited; see its log in $INTEROP_HOME");
            let probe = http().get(format!("{url}{ready}")).timeout(Duration::from_secs(2)).send().await;
            probe.ok().filter(|response| !response.status().is_server_error())
        })
        .await;
        Self { url, _child: child }
    }
}
