//! Keeping conversations: keys, titles, lists and pages.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// A message that the simulator answers at once.
const INSTANT: &str = "tokens=1 ttft_ms=0";

#[tokio::test]
async fn a_key_gives_one_conversation_even_to_tabs_that_race() {
    let server = Greenroom::start("").await;
    let open = || server.post("/api/conversations", json!({"key": "tab\0 7"}));
    let replies = futures_util::future::join_all((0..12).map(|_| open())).await;
    assert_eq!(replies.iter().filter(|(status, _)| *status == 201).count(), 1);
    assert!(replies.iter().all(|(_, body)| body["id"] == replies[0].1["id"] && body["key"] == "tab\0 7"));
    assert_eq!(open().await.0, 200);
    assert_eq!(server.get("/api/conversations").await["conversations"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_title_is_the_first_line_of_the_first_message_until_it_is_renamed() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    server.turn(&conversation, &format!("\n  First line \r\n{INSTANT}")).await;
    server.turn(&conversation, INSTANT).await;
    assert_eq!(server.get(&conversation).await["title"], "First line");

    let named = server.create(json!({})).await;
    let (status, renamed) =
        reply(server.request(Method::PATCH, &named).json(&json!({"title": "Mine"}))).await;
    assert_eq!((status, &renamed["title"]), (200, &json!("Mine")));
    server.turn(&named, INSTANT).await;
    assert_eq!(server.get("/api/conversations").await["conversations"][0]["title"], "Mine");
}

#[tokio::test]
async fn the_list_pages_through_every_conversation_once() {
    let server = Greenroom::start("").await;
    let mut created = futures_util::future::join_all((0..25).map(|_| server.create(json!({})))).await;
    let mut listed = Vec::new();
    let mut cursor = json!("");
    while let Some(next) = cursor.as_str() {
        let page = server.get(&format!("/api/conversations?q=&limit=10&cursor={next}")).await;
        let path = |summary: &Value| format!("/api/conversations/{}", summary["id"].as_str().unwrap());
        listed.extend(page["conversations"].as_array().unwrap().iter().map(path));
        cursor = page["next"].clone();
    }
    created.sort_by(|a, b| b.cmp(a));
    assert_eq!(listed, created);
}

#[tokio::test]
async fn a_long_conversation_is_read_in_pages_and_sent_whole() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let texts: Vec<_> = (0..210).map(|number| number.to_string()).collect();
    for pair in texts.chunks(2) {
        let mut events = server.stream(&conversation, &pair[0]).await;
        upstream.begin(&pair[1]).await.finish("stop").await;
        events.rest().await;
    }
    server.restart().await;

    let text_of = |page: &Value| {
        page["messages"].as_array().unwrap().iter().map(|m| m["text"].clone()).collect::<Vec<_>>()
    };
    let newest = server.get(&conversation).await;
    assert_eq!(text_of(&newest), texts[10..]);
    let oldest = server.get(&format!("{conversation}?before={}", newest["earlier"].as_str().unwrap())).await;
    assert_eq!(text_of(&oldest), texts[..10]);
    assert_eq!(oldest["earlier"], Value::Null);

    server.send(&conversation, "210").await;
    assert_eq!(upstream.next().await.history()[..210], texts);
}

#[tokio::test]
async fn any_unicode_comes_back_as_it_was_sent() {
    let odd = " a\0b \u{feff}\u{2028}\r\n\ndata: x\n\n\u{1b}[2J \\u0000 '\"; 🦀 e\u{301} 你好 \u{10ffff} ";
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, odd).await;
    let mut exchange = upstream.begin(odd).await;
    assert_eq!(exchange.history(), [odd]);
    exchange.finish("stop").await;
    assert_eq!(joined(&events.rest().await, "delta"), odd);
    reply(server.request(Method::PATCH, &conversation).json(&json!({"title": odd}))).await;

    server.restart().await;
    let read = server.get(&conversation).await;
    assert_eq!([&read["title"], &read["messages"][0]["text"], &read["messages"][1]["text"]], [odd; 3]);
}

#[tokio::test]
async fn a_conversation_whose_provider_is_gone_says_so_and_can_move() {
    let mut server = Greenroom::start("providers.old.api = \"sim\"").await;
    let conversation = server.create(json!({})).await;
    std::fs::write(server.path("greenroom.toml"), "providers.new.api = \"sim\"").unwrap();
    server.restart().await;
    let events = server.turn(&conversation, INSTANT).await;
    assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &["\"old\"", "new"]);

    reply(server.request(Method::PATCH, &conversation).json(&json!({"provider": "new"}))).await;
    let events = server.turn(&conversation, INSTANT).await;
    assert_eq!((&answer(&events)["status"], &answer(&events)["provider"]), (&json!("done"), &json!("new")));
}
