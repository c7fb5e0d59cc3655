//! Tests on a disk that is really full. The disk is a small tmpfs, in the server's own mount namespace.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use crate::support::*;

const MIB: usize = 1 << 20;

type ShellOutput = Lines<BufReader<ChildStdout>>;

/// Reads up to the next line that begins with `start`, and returns the rest of that line.
async fn line_starting_with(start: &str, output: &mut ShellOutput) -> String {
    soon(async {
        loop {
            let line = output.next_line().await.unwrap().expect("the shell has ended");
            if let Some(rest) = line.strip_prefix(start) {
                return rest.to_owned();
            }
        }
    })
    .await
}

/// A server that the shell has started. Dropping this stops it.
struct ServerProcess(Pid);

impl ServerProcess {
    /// Waits for the shell's next server to listen, and points `client` at that server.
    async fn started(output: &mut ShellOutput, client: &mut Greenroom) -> Self {
        let process = Self(Pid::from_raw(line_starting_with("pid ", output).await.parse().unwrap()).unwrap());
        client.url = line_starting_with("greenroom is at ", output).await.trim_end_matches('/').to_owned();
        process
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::TERM);
    }
}

#[tokio::test]
async fn a_server_starts_on_a_full_disk_and_deleting_makes_room() {
    let mut server = Greenroom::start("").await;
    // The shell keeps the disk mounted while one server stops and the next starts.
    let script = r#"mount -t tmpfs -o size=64m tmpfs data && for run in 1 2; do
        sh -c 'echo "pid $$"; exec "$0" --data-dir data --listen 127.0.0.1:0' "$0"; echo stopped; read -r go
    done"#;
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_greenroom")]);
    shell.current_dir(server.home.path()).env("GREENROOM_ADMIN_TOKEN", TOKEN);
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut output = BufReader::new(shell.stdout.take().unwrap()).lines();
    let disk = PathBuf::from(format!("/proc/{}/cwd/data", shell.id().unwrap()));
    let first_server = ServerProcess::started(&mut output, &mut server).await;

    let large =
        server.create_with_turns_as(TOKEN, [1, 1, 12].map(|mib| "hunter2 ".repeat(mib * MIB / 8))).await;
    let other = server.create(json!({})).await;
    eventually(async || {
        let reserved = disk.join("greenroom.db.reserve").metadata().unwrap().len();
        let log = disk.join("greenroom.db-wal").metadata().unwrap().len();
        (reserved >= 14 * MIB as u64 && log < MIB as u64).then_some(())
    })
    .await;
    drop(first_server);
    line_starting_with("stopped", &mut output).await;
    let mut filler = std::fs::File::create(disk.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    shell.stdin.take().unwrap().write_all(b"go\n").await.unwrap();
    let _second_server = ServerProcess::started(&mut output, &mut server).await;
    while filler.write_all(&[1; 4096]).is_ok() {}
    let attach = async || {
        let page = json!({"context": [{"text": "y".repeat(MIB)}]});
        server.post(&format!("{other}/attachments"), page).await.0
    };
    assert_eq!(attach().await, 503);
    // The failed write may have freed some space, so fill the disk again.
    while filler.write_all(&[1; 4096]).is_ok() {}

    assert_eq!(reply(server.request(Method::DELETE, &large)).await.0, 204);
    eventually(async || (attach().await == 200).then_some(())).await;
    let stored = std::fs::read(disk.join("greenroom.db")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("hunter2"));
}
