//! Leaving an event stream and coming back.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::*;

/// Follows one answer, dropping the connection after a random few events, and returns its text and how many
/// snapshots it took.
async fn read_with_drops(server: &Greenroom, conversation: &str, seed: u64) -> (String, usize) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut text = String::new();
    let mut cursor: Option<Value> = None;
    let mut snapshots = 0;
    loop {
        let mut events = server.follow(conversation, cursor.as_ref()).await;
        for _ in 0..random.random_range(0..6) {
            let event = events.next().await;
            cursor = Some(event["cursor"].clone());
            match event["type"].as_str().unwrap() {
                "snapshot" => {
                    let answer = &event["conversation"]["messages"][1];
                    text = answer["text"].as_str().unwrap().to_owned();
                    snapshots += 1;
                    if answer["status"] == "done" {
                        return (text, snapshots);
                    }
                }
                "delta" => text += event["text"].as_str().unwrap(),
                "done" => return (text, snapshots),
                other => panic!("unexpected {other}"),
            }
        }
    }
}

#[tokio::test]
async fn a_client_that_drops_at_random_points_gets_each_token_once() {
    let server = &Greenroom::start("").await;
    // Together they keep the workers busy, so that merged deltas are resumed too.
    let client = async |seed| {
        let conversation = server.create(json!({})).await;
        server.send(&conversation, "tokens=400 itl_ms=3").await;
        assert_eq!(read_with_drops(server, &conversation, seed).await, (numbered(400), 1), "seed {seed}");
    };
    futures_util::future::join_all((0..16).map(client)).await;
}

#[tokio::test]
async fn a_cursor_that_is_not_held_gets_a_snapshot() {
    let mut server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let early = server.turn(&conversation, "tokens=1").await[0]["cursor"].clone();
    let latest = last(&server.turn(&conversation, "tokens=100000 itl_ms=0").await)["cursor"].clone();
    server.turn(&conversation, &"tokens=1 ".repeat(70_000)).await;
    for cursor in [&early, &json!(1_u64 << 52), &json!("nonsense")] {
        assert_eq!(server.follow(&conversation, Some(cursor)).await.next().await["type"], "snapshot");
    }

    server.restart().await;
    let snapshot = server.follow(&conversation, Some(&latest)).await.next().await;
    assert_eq!(snapshot["conversation"], server.get(&conversation).await);
    assert!(snapshot["cursor"].as_u64() > latest.as_u64());
}

#[tokio::test]
async fn a_watched_conversation_is_unloaded_when_idle_and_its_subscriber_misses_nothing() {
    let server = Greenroom::start("idle_seconds = 1").await;
    let conversation = server.create(json!({})).await;
    let mut events = server.follow(&conversation, None).await;
    events.next().await;
    for _ in 0..2 {
        eventually(async || {
            server.metrics().await.contains("greenroom_conversations_loaded 0").then_some(())
        })
        .await;
        server.send(&conversation, "tokens=3").await;
        assert_eq!(kinds(&events.through("done").await), ["started", "delta", "done"]);
    }
}

#[tokio::test]
async fn a_subscriber_that_never_reads_slows_no_one() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let _stuck = server.follow(&conversation, None).await;
    let mut events = server.stream(&conversation, "flood").await;
    let mut exchange = upstream.begin("").await;
    let piece = "x".repeat(1 << 20);
    for _ in 0..12 {
        exchange.say(&piece).await;
        assert_eq!(joined(&events.through("delta").await, "delta").len(), piece.len());
    }
    exchange.finish("stop").await;
    assert_eq!(kinds(&events.rest().await), ["done"]);
}
