//! Budgets, limits, the queue for a provider, and the record of usage.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn fifty_parallel_turns_keep_to_one_budget_which_outlasts_a_restart() {
    let mut server =
        Greenroom::start("[limits]\ntokens = 30000\n[[limits.except]]\nwho = [\"ana\"]\ntokens = 90000")
            .await;

    let spent = async |server: &Greenroom| {
        let usage = server.get("/api/usage").await["usage"][0].take();
        usage["input_tokens"].as_u64().unwrap() + usage["output_tokens"].as_u64().unwrap()
    };
    let turn = async |conversation: &str| {
        let request = server
            .message(conversation, json!({"text": "tokens=4000 itl_ms=0"}))
            .header("accept", "text/event-stream");
        request.send().await.unwrap().bytes().await.unwrap()
    };
    for _ in 0..10 {
        let conversations = join_all((0..50).map(|_| server.create(json!({})))).await;
        join_all(conversations.iter().map(|conversation| turn(conversation))).await;
    }
    // The last turn to be admitted may finish, and each takes under 4,500.
    assert!((30_000..34_500).contains(&spent(&server).await), "{}", spent(&server).await);

    server.restart().await;
    let refused =
        server.message(&server.create(json!({})).await, json!({"text": "more"})).send().await.unwrap();
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    assert_mentions(&refused.text().await.unwrap(), &["30000 tokens", "renews on"]);
    assert_eq!(server.post("/api/providers/sim/ping", json!({})).await.0, 429);
    let ana = server.add_user("ana").await;
    let call = json!({"model": "sim", "messages": [{"role": "user", "content": "tokens=1"}]});
    for (token, status) in [(TOKEN, 429), (&ana, 200)] {
        assert_eq!(server.call_as(token, Method::POST, "/v1/chat/completions", call.clone()).await.0, status);
    }
}

#[tokio::test]
async fn turns_at_once_and_turns_a_minute_are_limited_and_a_queued_turn_is_checked_when_it_starts() {
    let (upstream, server, first) =
        Upstream::start_with_server("limits = { concurrent_turns = 1, turns_per_minute = 2 }").await;
    let mut events = server.follow(&first, None).await;
    for text in ["one", "two", "three"] {
        server.send(&first, text).await;
    }
    let (status, refused) =
        reply(server.message(&server.create(json!({})).await, json!({"text": "aside"}))).await;
    assert!(status == 429 && refused.to_string().contains("at once"));
    upstream.answer("1").await;
    upstream.answer("2").await;
    assert_mentions(
        &answer(&events.through("failed").await)["error"].to_string(),
        &["rate_limit", "2 turns a minute"],
    );
}

#[tokio::test]
async fn people_take_turns_at_a_full_provider_and_see_their_place() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&(provider("chat", &upstream.url) + "max_concurrency = 1")).await;
    let ana = server.add_user("ana").await;
    server.send(&server.create(json!({})).await, "running").await;
    let mut running = upstream.begin("a").await;
    for (token, text, place) in [(TOKEN, "a", 1), (TOKEN, "b", 2), (TOKEN, "c", 3), (&ana, "hers", 2)] {
        let id = server.call_as(token, Method::POST, "/api/conversations", json!({})).await.1["id"].take();
        let path = format!("/api/conversations/{}/messages", id.as_str().unwrap());
        let mut events =
            Events::open(server.request_as(token, Method::POST, &path).json(&json!({"text": text}))).await;
        assert_mentions(
            &joined(&events.through("queued").await, "queued"),
            &[&format!("number {place} in line")],
        );
    }
    running.finish("stop").await;
    for text in ["a", "hers", "b", "c"] {
        assert_eq!(upstream.answer("ok").await.history(), [text]);
    }
}

#[tokio::test]
async fn usage_is_priced_estimated_where_unreported_and_kept_after_a_delete() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(
        &(provider("chat", &upstream.url) + "prices.m = { input = 1000000, output = 2000000 }"),
    )
    .await;
    let conversation = server.create(json!({})).await;
    upstream.serve(server.message(&conversation, json!({"text": "one"})), "1").await;
    let row = server.get("/api/usage").await["usage"][0].take();
    assert_eq!(
        [&row["user"], &row["model"], &row["estimated_tokens"], &row["cost"]],
        [&json!("owner"), &json!("m"), &json!(0), &json!(20.0)]
    );

    let mut events = server.stream(&conversation, "two").await;
    let _unfinished = upstream.begin(&"x".repeat(400)).await;
    events.through("delta").await;
    reply(server.request(Method::DELETE, &conversation)).await;
    let row = eventually(async || {
        Some(server.get("/api/usage").await["usage"][0].take()).filter(|row| row["turns"] == 2)
    })
    .await;
    assert!(row["output_tokens"] == 105 && row["estimated_tokens"].as_u64() > Some(100), "{row}");
    let csv =
        server.request(Method::GET, "/api/usage?format=csv").send().await.unwrap().text().await.unwrap();
    assert_mentions(&csv, &["day,user,", r#""owner","p","m",2,"#]);
    assert_eq!(
        server.call_as(&server.add_user("ana").await, Method::GET, "/api/usage", Value::Null).await.1["usage"],
        json!([])
    );
}

#[tokio::test]
async fn a_call_holds_as_much_of_the_budget_as_it_asks_for() {
    let (upstream, server, conversation) = Upstream::start_with_server("limits.tokens = 100000").await;
    let call = json!({"model": "p", "max_tokens": 50000, "n": 2, "messages": []});
    let _caller = tokio::spawn(server.request(Method::POST, "/v1/chat/completions").json(&call).send());
    let _running = upstream.next().await;
    assert_eq!(reply(server.message(&conversation, json!({"text": "more"}))).await.0, 429);
}

#[tokio::test]
async fn a_turn_holds_all_that_it_may_write_and_another_is_admitted_while_any_budget_is_left() {
    // By default a turn may write 32,768 tokens.
    for (extra_body, admitted_turns) in [("{}", 2), ("{ max_tokens = 12000 }", 4)] {
        let upstream = Upstream::start().await;
        let config =
            format!("limits.tokens = 40000\n{}extra_body = {extra_body}", provider("chat", &upstream.url));
        let server = Greenroom::start(&config).await;
        let send =
            async || reply(server.message(&server.create(json!({})).await, json!({"text": "hi"}))).await;
        for _ in 0..admitted_turns {
            assert_eq!(send().await.0, 202);
        }
        assert_mentions(&send().await.1.to_string(), &["held for your running turns"]);
    }
}

#[tokio::test]
async fn a_call_that_is_cancelled_before_it_is_sent_counts_for_nothing() {
    let upstream = Upstream::start().await;
    let config =
        format!("limits.turns_per_minute = 2\n{}max_concurrency = 1", provider("chat", &upstream.url));
    let server = Greenroom::start(&config).await;
    let conversation = server.create(json!({})).await;
    let mut events = server.stream(&conversation, "running").await;
    let mut running = upstream.begin("a").await;

    let until_waiting = async |count: u64| {
        let waiting = async || server.get("/api/load").await["providers"][0]["waiting"].take();
        eventually(async || (waiting().await == count).then_some(())).await;
    };
    let call = json!({"model": "p", "messages": [{"role": "user", "content": "never sent"}]});
    let caller = tokio::spawn(server.request(Method::POST, "/v1/chat/completions").json(&call).send());
    until_waiting(1).await;
    caller.abort();
    until_waiting(0).await;

    running.finish("stop").await;
    events.rest().await;
    upstream.serve(server.message(&conversation, json!({"text": "second"})), "b").await;
    let usage = server.get("/api/usage").await["usage"][0].take();
    assert_eq!([&usage["turns"], &usage["estimated_tokens"]], [2, 0]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_full_disk_the_gateway_keeps_to_budgets_and_stores_its_usage_later() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let server = Greenroom::start("limits.tokens = 150").await;
    let limit_file_size = |bytes| {
        let pid = Pid::from_raw(server.child.id().unwrap() as i32);
        prlimit(pid, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    };
    limit_file_size(Some(1));
    let call = json!({"model": "sim", "messages": [{"role": "user", "content": "tokens=100 itl_ms=0"}]});
    for status in [200, 200, 429] {
        assert_eq!(server.post("/v1/chat/completions", call.clone()).await.0, status);
        // Reading the report makes the server try to store what it owes.
        reply(server.request(Method::GET, "/api/usage")).await;
    }
    limit_file_size(None);
    eventually(async || (server.get("/api/usage").await["usage"][0]["turns"] == 2).then_some(())).await;
}
