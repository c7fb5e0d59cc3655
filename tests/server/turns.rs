//! The order of turns, and how each ends.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_turn_outlives_its_subscriber_and_the_next_one_sees_it() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut tab = server.stream(&conversation, "one").await;
    let mut exchange = upstream.begin("Hel").await;
    assert_eq!(kinds(&tab.through("delta").await), ["started", "delta"]);
    drop(tab);
    eventually(async || server.metrics().await.contains("greenroom_viewers 0").then_some(())).await;

    exchange.say("lo").await;
    exchange.finish("stop").await;
    server.send(&conversation, "two").await;
    assert_eq!(upstream.next().await.history(), ["one", "Hello", "two"]);
}

#[tokio::test]
async fn a_message_sent_while_busy_queues_or_is_rejected_or_interrupts() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let send = async |text, when_busy| {
        reply(server.message(&conversation, json!({"text": text, "when_busy": when_busy}))).await
    };
    let mut first = server.stream(&conversation, "first").await;
    let exchange = upstream.begin("par").await;
    first.through("delta").await;

    let mut queued = server.stream(&conversation, "queued").await;
    let (status, rejection) = send("rejected", "reject").await;
    assert_eq!((status, &rejection["error"]["kind"]), (409, &json!("busy")));
    assert_eq!(server.transcript(&conversation).await, ["done: first", "streaming: par", "queued: queued"]);

    assert_eq!(send("urgent", "interrupt").await.0, 202);
    exchange.until_closed().await;
    assert_eq!(kinds(&first.rest().await), ["cancelled"]);
    upstream.begin("A").await.finish("stop").await;
    upstream.begin("B").await.finish("stop").await;
    assert_eq!(kinds(&queued.rest().await), ["queued", "started", "delta", "done"]);
    let expected = ["done: first", "cancelled: par", "done: urgent", "done: A", "done: queued", "done: B"];
    assert_eq!(server.transcript(&conversation).await, expected);
}

#[tokio::test]
async fn cancel_reaches_the_provider_before_its_first_byte_and_during_a_retry() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let cancel = async || server.post(&format!("{conversation}/cancel"), json!({})).await;
    let turn = server.send(&conversation, "one").await;
    let exchange = upstream.next().await;
    assert_eq!(cancel().await, (200, json!({"turn": turn})));
    exchange.until_closed().await;
    assert_eq!(cancel().await, (200, json!({"turn": null})));

    let mut events = server.stream(&conversation, "two").await;
    let mut exchange = upstream.next().await;
    exchange.head(429, [("retry-after", "100")]).await;
    exchange.write(b"").await;
    events.through("retrying").await;
    cancel().await;
    assert_eq!(kinds(&events.rest().await), ["cancelled"]);
}

#[tokio::test]
async fn cancelling_a_queued_turn_spares_the_running_one_and_is_never_sent() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    server.send(&conversation, "running").await;
    let mut exchange = upstream.begin("fine").await;
    let mut withdrawn = server.stream(&conversation, "withdrawn").await;
    let turn = withdrawn.next().await["turn"].clone();
    server.post(&format!("{conversation}/cancel"), json!({"turn": turn})).await;
    assert_eq!(kinds(&withdrawn.rest().await), ["cancelled"]);

    exchange.finish("stop").await;
    server.send(&conversation, "next").await;
    assert_eq!(upstream.next().await.history(), ["running", "fine", "next"]);
}

#[tokio::test]
async fn the_queue_of_one_conversation_is_bounded() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    for _ in 0..=128 {
        server.send(&conversation, "fail=stall").await;
    }
    let response = server.message(&conversation, json!({"text": "one too many"})).send().await.unwrap();
    assert_eq!(response.status(), 429);
    assert!(response.headers().contains_key("retry-after"));
}

#[tokio::test]
async fn an_idempotency_key_gives_the_same_turn_at_once_later_and_after_a_restart() {
    let mut server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let keyed = |server: &Greenroom, text| {
        server.message(&conversation, json!({"text": text})).header("idempotency-key", "k")
    };
    let replies = futures_util::future::join_all((0..8).map(|_| reply(keyed(&server, "tokens=5")))).await;
    assert!(replies.iter().all(|other| *other == replies[0] && other.0 == 202), "{replies:?}");

    for _ in 0..2 {
        let events = Events::open(keyed(&server, "tokens=5")).await.rest().await;
        assert_eq!(
            (kinds(&events), joined(&events, "delta")),
            (vec!["started", "delta", "done"], numbered(5))
        );
    }
    server.restart().await;
    let events = Events::open(keyed(&server, "tokens=5")).await.rest().await;
    assert_eq!(
        (&last(&events)["turn"], &answer(&events)["text"]),
        (&replies[0].1["turn"], &json!(numbered(5)))
    );
    assert_eq!(reply(keyed(&server, "something else")).await.0, 409);
    assert_eq!(server.transcript(&conversation).await.len(), 2);
}

#[tokio::test]
async fn a_cut_answer_is_continued_once_in_silence_with_usage_summed() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "go").await;
    upstream.begin("half a wo").await.finish("length").await;
    let mut second = upstream.begin("rd, and").await;
    assert_eq!(second.history()[..2], ["go", "half a wo"]);
    assert_eq!(second.body["messages"][3]["role"], "user");
    second.finish("length").await;

    let events = events.rest().await;
    assert_eq!(kinds(&events), ["started", "delta", "notice", "done"]);
    assert_eq!(joined(&events, "delta"), "half a wo");
    let Value::Object(message) = answer(&events) else { panic!() };
    assert_eq!((&message["text"], &message["truncated"]), (&json!("half a word, and"), &json!(true)));
    assert_eq!(message["usage"], json!({"input_tokens": 20, "output_tokens": 10}));
}

#[tokio::test]
async fn if_the_continuation_fails_the_first_part_stands_as_truncated() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "go").await;
    upstream.begin("first").await.finish("length").await;
    upstream.begin(" lost").await.finish("error").await;
    let events = events.rest().await;
    let message = answer(&events);
    assert_eq!(
        json!([message["status"], message["text"], message["truncated"]]),
        json!(["done", "first", true])
    );
}

#[tokio::test]
async fn reasoning_comes_apart_or_in_one_block_and_never_goes_back_as_history() {
    let (upstream, server, apart) = Upstream::start_with_server("").await;
    let inline = server.create(json!({"thinking": "inline"})).await;
    for (conversation, text, reasoning) in
        [(apart, "Yes", "hm, so"), (inline, "<thinking>hm, so</thinking>Yes", "")]
    {
        let mut events = server.stream(&conversation, "one").await;
        let mut exchange = upstream.begin("<think>hm").await;
        exchange.say(", so</think>Yes").await;
        exchange.finish("stop").await;
        let events = events.rest().await;
        assert_eq!((&*joined(&events, "delta"), &*joined(&events, "reasoning")), (text, reasoning));
        assert_eq!(
            (answer(&events)["text"].as_str(), answer(&events)["reasoning"].as_str().unwrap_or("")),
            (Some(text), reasoning)
        );

        server.send(&conversation, "two").await;
        let mut exchange = upstream.begin("ok").await;
        assert_eq!(exchange.history(), ["one", "Yes", "two"]);
        exchange.finish("stop").await;
    }
}

#[tokio::test]
async fn a_thinking_block_is_closed_even_if_no_answer_follows() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({"thinking": "inline"})).await;
    let events = server.turn(&conversation, "reasoning=2 fail=cut").await;
    assert_eq!(joined(&events, "delta"), "<thinking>r1 r2 </thinking>");
    assert_eq!(answer(&events)["text"], joined(&events, "delta"));
}

#[tokio::test]
async fn deleting_a_conversation_ends_its_turns_and_streams_and_reaches_the_provider() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.follow(&conversation, None).await;
    server.send(&conversation, "running").await;
    let exchange = upstream.begin("par").await;
    server.send(&conversation, "queued").await;
    assert_eq!(reply(server.request(Method::DELETE, &conversation)).await.0, 204);
    exchange.until_closed().await;
    assert!(kinds(&events.rest().await).ends_with(&["cancelled", "cancelled", "deleted"]));

    assert_eq!(reply(server.message(&conversation, json!({"text": "late"}))).await.0, 404);
    server.restart().await;
    assert_eq!(reply(server.request(Method::GET, &conversation)).await.0, 404);
    assert_eq!(server.get("/api/conversations").await["conversations"], json!([]));
}
