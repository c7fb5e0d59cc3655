//! A disk that is really full: a small tmpfs, in a mount namespace of the server's own.

use std::io::Write;

use reqwest::Method;
use serde_json::json;
use tokio::process::Command;

use crate::support::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn deleting_works_on_a_full_disk_and_makes_room() {
    let mut server = Greenroom::start("").await;
    let mount_and_serve =
        r#"mount -t tmpfs -o size=64m tmpfs data && exec "$0" --data-dir data --listen 127.0.0.1:0"#;
    let mut serve = Command::new("unshare");
    serve.args(["--map-root-user", "--mount", "sh", "-c", mount_and_serve, env!("CARGO_BIN_EXE_greenroom")]);
    serve.current_dir(server.home.path()).env("GREENROOM_ADMIN_TOKEN", TOKEN);
    serve.stdout(std::process::Stdio::piped()).kill_on_drop(true);
    (server.child, server.url, _) = listening(&mut serve, "greenroom chat").await;
    let disk = std::path::PathBuf::from(format!("/proc/{}/cwd/data", server.child.id().unwrap()));

    let large = server.filled_as(TOKEN, [1, 1, 12].map(|mib| "hunter2 ".repeat(mib * MIB / 8))).await;
    let other = server.create(json!({})).await;
    eventually(async || {
        let reserved = disk.join("greenroom.db.reserve").metadata().unwrap().len();
        let log = disk.join("greenroom.db-wal").metadata().unwrap().len();
        (reserved >= 14 * MIB as u64 && log < MIB as u64).then_some(())
    })
    .await;
    let mut filler = std::fs::File::create(disk.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    let attach = async || {
        let page = json!({"context": [{"text": "y".repeat(MIB)}]});
        server.post(&format!("{other}/attachments"), page).await.0
    };
    assert_eq!(attach().await, 503);
    // The failed write has left its space with the log.
    while filler.write_all(&[1; 4096]).is_ok() {}

    assert_eq!(reply(server.request(Method::DELETE, &large)).await.0, 204);
    eventually(async || (attach().await == 200).then_some(())).await;
    let stored = std::fs::read(disk.join("greenroom.db")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("hunter2"));
}
