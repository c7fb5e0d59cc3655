//! Acknowledged means stored: through crashes, shutdowns and a failing store.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Makes the store refuse every message, with no sign beforehand that it will.
async fn refuse_messages(server: &Greenroom) {
    let mut database = server.database().await;
    let sql = match database.backend_name() {
        "SQLite" => {
            "CREATE TRIGGER full BEFORE INSERT ON messages BEGIN SELECT RAISE(ABORT, 'disk is full'); END"
        }
        _ => r#"ALTER TABLE messages ADD CONSTRAINT "disk is full" CHECK (false) NOT VALID"#,
    };
    sqlx::raw_sql(sql).execute(&mut database).await.unwrap();
}

async fn accept_messages(server: &Greenroom) {
    let mut database = server.database().await;
    let sql = match database.backend_name() {
        "SQLite" => "DROP TRIGGER full",
        _ => r#"ALTER TABLE messages DROP CONSTRAINT "disk is full""#,
    };
    sqlx::raw_sql(sql).execute(&mut database).await.unwrap();
}

#[tokio::test]
async fn after_kill_9_the_answer_so_far_is_interrupted_and_queued_messages_run_in_order() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "one").await;
    let mut exchange = upstream.begin("saved").await;
    server.until_checkpoints(1).await;
    exchange.say(" twice\0").await;
    server.until_checkpoints(2).await;
    server.send(&conversation, "two").await;
    server.send(&conversation, "three").await;
    let before = last(&events.through("delta").await)["cursor"].clone();

    server.restart().await;
    let mut exchange = upstream.begin("2").await;
    assert_eq!(exchange.history(), ["one", "saved twice\0", "two"]);
    let mut events = server.follow(&conversation, Some(&before)).await;
    assert!(events.next().await["cursor"].as_u64() > before.as_u64());
    exchange.finish("stop").await;
    upstream.begin("3").await.finish("stop").await;
    events.through("done").await;
    events.through("done").await;
    let expected =
        ["done: one", "interrupted: saved twice\0", "done: two", "done: 2", "done: three", "done: 3"];
    assert_eq!(server.transcript(&conversation).await, expected);
    server.until_checkpoints(0).await;
    let usage = &server.get("/api/usage").await["usage"][0];
    assert_eq!([&usage["turns"], &usage["estimated_tokens"]], [3, 4]);
}

#[tokio::test]
async fn kill_9_right_after_an_acknowledgement_loses_nothing() {
    let mut server = Greenroom::start("").await;
    for _ in 0..5 {
        let client = async |number| {
            let conversation = server.create(json!({})).await;
            server.turn(&conversation, "tokens=3 ttft_ms=0 itl_ms=0").await;
            server.send(&conversation, &format!("{number} fail=stall")).await;
            conversation
        };
        let conversations = futures_util::future::join_all((0..40).map(client)).await;
        server.restart().await;
        for (number, conversation) in conversations.iter().enumerate() {
            let expected = ["done: t1 t2 t3.", &format!("done: {number} fail=stall"), "interrupted: "];
            assert_eq!(server.transcript(conversation).await[1..], expected);
        }
    }
}

#[tokio::test]
async fn sigterm_lets_a_running_turn_finish_and_keeps_the_queue_for_the_next_start() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.follow(&conversation, None).await;
    server.send(&conversation, "one").await;
    let mut exchange = upstream.begin("whole").await;
    server.send(&conversation, "two").await;
    signal(&server.child, Signal::TERM);
    let rejected = json!({"text": "late", "when_busy": "reject"});
    eventually(async || {
        (reply(server.message(&conversation, rejected.clone())).await.0 == 503).then_some(())
    })
    .await;

    exchange.finish("stop").await;
    assert_eq!(answer(&events.rest().await)["status"], "done");
    assert!(server.exited().await.success());
    assert!(!server.path("data/greenroom.db-wal").exists(), "the store is one file again");
    server.restart().await;
    assert_eq!(upstream.next().await.history(), ["one", "whole", "two"]);
}

#[tokio::test]
async fn a_turn_that_outlasts_the_grace_period_ends_as_interrupted_with_all_its_text() {
    let (upstream, mut server, conversation) =
        Upstream::start_with_server("shutdown_grace_seconds = 0").await;
    let mut events = server.stream(&conversation, "one").await;
    let _stalled = upstream.begin("so far").await;
    events.through("delta").await;
    signal(&server.child, Signal::TERM);
    assert_eq!(kinds(&events.rest().await), ["failed"]);
    assert!(server.exited().await.success());
    server.restart().await;
    assert_eq!(server.transcript(&conversation).await, ["done: one", "interrupted: so far"]);
}

#[tokio::test]
async fn a_failing_store_acknowledges_nothing_and_the_turn_ends_once_it_is_back() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "one").await;
    let mut exchange = upstream.begin("kept").await;
    refuse_messages(&server).await;

    exchange.finish("stop").await;
    assert_eq!(kinds(&events.through("notice").await), ["started", "delta", "notice"]);
    let (status, error) = reply(server.message(&conversation, json!({"text": "two"}))).await;
    assert_eq!(status, 503);
    assert_mentions(&error.to_string(), &["disk is full"]);

    accept_messages(&server).await;
    assert_eq!(kinds(&events.rest().await), ["done"]);
    assert_eq!(server.transcript(&conversation).await, ["done: one", "done: kept"]);
}

#[tokio::test]
async fn a_send_that_the_store_refuses_costs_no_budget() {
    let server = Greenroom::start("limits.tokens = 20000").await;
    let conversation = server.create(json!({})).await;
    refuse_messages(&server).await;
    let large = json!({"text": format!("ttft_ms=0 {}", "word ".repeat(4000))});
    for _ in 0..16 {
        assert_eq!(reply(server.message(&conversation, large.clone())).await.0, 503);
    }
    accept_messages(&server).await;
    assert_eq!(server.get("/api/budgets").await["budgets"][0]["spent"], 0);
    assert_eq!(done_text(&server.turn(&conversation, "tokens=1").await), "t1.");
    assert_eq!(server.get("/api/usage").await["usage"][0]["turns"], 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_store_that_is_known_to_be_failing_lets_no_send_reach_the_provider() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let upstream = Upstream::start().await;
    // Only a SQLite store is in files of the server's own.
    let server = Greenroom::start_with(&provider("chat", &upstream.url), EnvVars::new()).await;
    let conversation = server.create(json!({})).await;
    let pid = Pid::from_raw(server.child.id().unwrap() as i32);
    let limit_file_size = |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();

    limit_file_size(Some(1));
    assert_eq!(server.post("/api/conversations", json!({})).await.0, 503);
    for _ in 0..16 {
        assert_eq!(reply(server.message(&conversation, json!({"text": "refused"}))).await.0, 503);
    }
    limit_file_size(None);
    server.send(&conversation, "accepted").await;
    assert_eq!(upstream.next().await.history(), ["accepted"]);
}
