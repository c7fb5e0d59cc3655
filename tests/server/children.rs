//! ACP agents as child processes: what they get, how many there are, and that none is left behind.

use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

use crate::support::*;

/// The simulator behind a shell that first runs `before`, in which `$OUT` is a folder for reports.
async fn start(before: &str, settings: &str) -> (Greenroom, tempfile::TempDir) {
    let out = tempfile::tempdir().unwrap();
    let script =
        format!("{before}\necho $$ >> \"$OUT/pids\"; exec {:?} sim --acp", env!("CARGO_BIN_EXE_greenroom"));
    let table = format!(
        "api = \"acp\"\ncommand = [\"/bin/sh\", \"-c\", {script:?}]\nenv = {{ OUT = {:?} }}",
        out.path()
    );
    let other =
        "[providers.other]\napi = \"chat\"\nbase_url = \"http://127.0.0.1:9\"\napi_key_env = \"OTHER_KEY\"";
    (Greenroom::start(&format!("[providers.p]\n{table}\n{settings}\n{other}")).await, out)
}

fn pids(out: &Path) -> Vec<Pid> {
    let text = std::fs::read_to_string(out.join("pids")).unwrap();
    text.lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
}

fn is_running(pid: Pid) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero()))
        .is_ok_and(|stat| stat.contains(") Z"));
    test_kill_process(pid).is_ok() && !is_zombie
}

async fn all_gone(out: &Path) {
    eventually(async || (!pids(out).into_iter().any(is_running)).then_some(())).await;
}

#[tokio::test]
async fn a_child_gets_no_secret_of_ours_and_a_fresh_folder_outside_the_data() {
    let (server, out) = start("export -p > \"$OUT/env\"; pwd >> \"$OUT/folders\"", "").await;
    for _ in 0..2 {
        done_text(&server.turn(&server.create(json!({})).await, "tokens=1").await);
    }
    let env = std::fs::read_to_string(out.path().join("env")).unwrap();
    assert!(env.contains("HOME=") && !env.contains(TOKEN) && !env.contains("OTHER_KEY"), "{env}");
    let folders: Vec<_> =
        std::fs::read_to_string(out.path().join("folders")).unwrap().lines().map(PathBuf::from).collect();
    assert_ne!(folders[0], folders[1]);
    assert!(!folders[0].starts_with(server.path("data")) && folders[0].read_dir().unwrap().next().is_none());
}

#[tokio::test]
async fn processes_are_capped_and_an_evicted_or_idle_session_is_loaded_again() {
    let (server, out) = start("", "max_concurrency = 1\nidle_seconds = 1").await;
    let (first, second) = (server.create(json!({})).await, server.create(json!({})).await);
    let (mut busy, card) = server.until_card(&first, "approve=1 tokens=1").await;
    let session = server.get(&first).await["agent_session"].clone();
    let mut waiting = server.stream(&second, "tokens=1").await;
    waiting.through("queued").await;
    server.decide(&card, "once").await;
    done_text(&busy.rest().await);
    done_text(&waiting.rest().await);
    assert!(!is_running(pids(out.path())[0]));

    all_gone(out.path()).await;
    let reloaded = server.turn(&first, "tokens=1").await;
    assert_eq!((done_text(&reloaded), &*joined(&reloaded, "notice")), ("t1.", ""));
    assert_eq!((server.get(&first).await["agent_session"].clone(), pids(out.path()).len()), (session, 3));
}

#[tokio::test]
async fn nothing_that_a_child_started_outlives_the_server_however_it_ends() {
    for ending in [Signal::TERM, Signal::KILL] {
        // It ignores SIGTERM and never reads its stdin.
        let stubborn = "(trap '' TERM; exec /bin/sleep 600) > /dev/null 2>&1 &";
        let (mut server, out) = start(&format!("{stubborn}\necho $! >> \"$OUT/pids\""), "").await;
        done_text(&server.turn(&server.create(json!({})).await, "tokens=1").await);
        assert!(pids(out.path()).into_iter().all(is_running));
        signal(&server.child, ending);
        server.exited().await;
        all_gone(out.path()).await;
    }
}

#[tokio::test]
async fn a_child_that_dies_fails_its_turn_with_its_last_words_and_the_next_turn_starts_another() {
    let (server, out) = start("echo \"running in $OUT\" >&2", "").await;
    let conversation = server.create(json!({})).await;
    let died = server.turn(&conversation, "tokens=2 fail=cut after=1").await;
    assert_eq!(answer(&died)["text"], "t1 ");
    assert_mentions(
        answer(&died)["error"]["message"].as_str().unwrap(),
        &["process ended", "running in [redacted]"],
    );
    done_text(&server.turn(&conversation, "tokens=1").await);
    assert_eq!(pids(out.path()).len(), 2);
}

#[tokio::test]
async fn an_agent_that_refuses_the_asking_mode_gets_no_prompt() {
    let (server, _out) = start("", "mode = \"careful\"").await;
    let events = server.turn(&server.create(json!({})).await, "tokens=1").await;
    assert_eq!(kinds(&events), ["started", "failed"]);
    assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &["mode that asks"]);
}

#[tokio::test]
async fn a_command_that_does_not_exist_is_named() {
    let server = Greenroom::start("providers.p = { api = \"acp\", command = [\"no-such-agent\"] }").await;
    let events = server.turn(&server.create(json!({})).await, "hi").await;
    assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &["no-such-agent", "`command`"]);
}
