//! Any node serves any request, whichever node hosts the conversation.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::services::Services;
use crate::support::*;

#[tokio::test]
async fn a_stream_resumes_exactly_on_another_node_and_a_third_cancels_it() {
    let (_services, [host, second, third], upstream, conversation) = Services::with_upstream("").await;
    let mut first = second.stream(&conversation, "one").await;
    let mut exchange = upstream.begin("a").await;
    let cursor = last(&first.through("delta").await)["cursor"].clone();
    exchange.say("b").await;
    first.through("delta").await;

    let mut resumed = third.follow(&conversation, Some(&cursor)).await;
    assert_eq!(resumed.next().await["text"], "b");
    assert!(third.post(&format!("{conversation}/cancel"), json!({})).await.1["turn"].is_string());
    exchange.until_closed().await;
    assert_eq!(first.rest().await, [resumed.next().await]);
    assert_eq!(host.transcript(&conversation).await, ["done: one", "cancelled: ab"]);
}

#[tokio::test]
async fn a_viewer_misses_nothing_as_an_idle_conversation_moves_from_node_to_node() {
    let (_services, nodes) = Services::with_three_nodes("idle_seconds = 1").await;
    let conversation = nodes[0].create(json!({})).await;
    let mut subscribers = join_all(nodes.iter().map(|node| node.follow(&conversation, None))).await;
    join_all(subscribers.iter_mut().map(|subscriber| subscriber.through("snapshot"))).await;
    for node in nodes.iter().rev() {
        join_all(nodes.iter().map(|node| node.until_hosting(0))).await;
        let turn = node.turn(&conversation, "tokens=20 ttft_ms=0 itl_ms=1").await;
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.through("done").await, turn);
        }
    }
    join_all(nodes.iter().map(|node| node.until_hosting(0))).await;
    assert_eq!(nodes[1].call_as(TOKEN, Method::DELETE, &conversation, json!({})).await.0, 204);
    for subscriber in &mut subscribers {
        assert_eq!(kinds(&subscriber.rest().await), ["deleted"]);
    }
}

#[tokio::test]
async fn events_cross_the_bus_once_for_each_node_that_has_viewers() {
    const SIZE: u64 = 100_000;
    let (services, [host, second, third], upstream, conversation) = Services::with_upstream("").await;
    let mut own_events = host.stream(&conversation, "one").await;
    let mut exchange = upstream.begin("a").await;
    own_events.through("delta").await;
    let mut copies_on_bus = async |subscribers: &mut [Events]| {
        let before = services.nats.traffic().await;
        exchange.say(&"x".repeat(SIZE as usize)).await;
        join_all(
            subscribers.iter_mut().chain([&mut own_events]).map(|subscriber| subscriber.through("delta")),
        )
        .await;
        // A reply from the host comes after any event on the same link, so no event is still in flight after
        // these.
        for node in [&second, &third] {
            node.post(&format!("{conversation}/cancel"), json!({"turn": "0".repeat(26)})).await;
        }
        (services.nats.traffic().await - before) / SIZE
    };
    assert_eq!(copies_on_bus(&mut []).await, 0);
    let mut subscribers = Vec::new();
    for (node, expected) in [(&second, 1), (&second, 1), (&third, 2)] {
        subscribers.push_mut(node.follow(&conversation, None).await).through("snapshot").await;
        assert_eq!(copies_on_bus(&mut subscribers).await, expected);
    }
    drop(subscribers);
    for node in [&second, &third] {
        eventually(async || (node.get("/api/load").await["viewers"] == 0).then_some(())).await;
    }
    copies_on_bus(&mut []).await;
    assert_eq!(copies_on_bus(&mut []).await, 0);
}

#[tokio::test]
async fn bodies_far_above_the_payload_limit_of_nats_arrive_whole() {
    let (_services, [_host, second, third], upstream, conversation) = Services::with_upstream("").await;
    let page = "é\"\n\0".repeat(400_000);
    let text = "答".repeat(1_000_000);
    let message = json!({"text": "read ".repeat(200_000), "images": [PNG], "context": [{"title": "Page", "text": page}]});
    let mut events = Events::open(second.message(&conversation, message)).await;
    let exchange = upstream.answer(&text).await;
    let sent = exchange.body.to_string();
    assert!(sent.contains(PNG) && sent.matches('é').count() == 400_000);
    let events = events.rest().await;
    assert!(kinds(&events) == ["started", "delta", "done"] && done_text(&events) == text);
    assert!(third.get(&conversation).await["messages"][1]["text"] == text);
}

#[tokio::test]
async fn one_idempotency_key_gives_one_turn_and_one_key_one_conversation_on_all_nodes() {
    let (_services, nodes) = Services::with_three_nodes("").await;
    let everywhere = || nodes.iter().cycle().take(12);
    let created =
        join_all(everywhere().map(|node| node.post("/api/conversations", json!({"key": "tab"})))).await;
    assert!(created.iter().all(|(_, body)| body["id"] == created[0].1["id"]), "{created:?}");
    let conversation = format!("/api/conversations/{}", created[0].1["id"].as_str().unwrap());
    let send = async |node: &Greenroom| {
        let request =
            node.message(&conversation, json!({"text": "tokens=2"})).header("idempotency-key", "once");
        Events::open(request).await.rest().await
    };
    let turns = join_all(everywhere().map(send)).await;
    assert!(turns.iter().all(|turn| *turn == turns[0]));
    assert_eq!(nodes[2].transcript(&conversation).await, ["done: tokens=2", "done: t1 t2."]);
}
